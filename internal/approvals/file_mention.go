package approvals

import (
	"errors"
	"regexp"

	"github.com/postern/postern/policy"
)

// ErrFileMention is wrapped, with ErrDenied, by the denial of a call whose prompt may name a file. Its text is for the agent.
var ErrFileMention = errors.New("an @file in this call would be read without the policy; repeat the call with a short text in which no word begins with @, and use Read for the file")

// promptArguments names, by tool, the argument that Claude Code treats as a prompt. It reads each @file of a prompt without a request.
var promptArguments = map[string]string{"Skill": "args", "CronCreate": "prompt", "ScheduleWakeup": "prompt"}

// fileMention also matches after a quote or a backslash, which a skill's positional arguments lose.
var fileMention = regexp.MustCompile(`(^|[^A-Za-z0-9])@`)

// mayMentionFile reports whether action has a prompt with an @file, or one that is truncated.
func mayMentionFile(action policy.Action) bool {
	name, hasPrompt := promptArguments[action.Tool]
	prompt, _ := action.Args[name].(string)
	return hasPrompt && (fileMention.MatchString(prompt) || action.Partial && (prompt != "" || action.Args["input_preview"] != nil))
}
