package authflow

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/policy"
)

// maxDetailsBytes is the longest result of FormatAction that anyone is asked to approve.
const maxDetailsBytes = 200 << 10

// CheckDetailsSize returns why details, a result of FormatAction, cannot be shown to an approver, or "".
func CheckDetailsSize(details string) (reason string) {
	if len(details) <= maxDetailsBytes {
		return ""
	}
	return fmt.Sprintf("it needs a person, and is over the %d KiB that one can be shown", maxDetailsBytes>>10)
}

// NewDecisionData returns the journal's record of decision d on the action with that digest.
func NewDecisionData(action policy.Action, digest string, d policy.Decision) audit.Data {
	return audit.Data{Name: action.Tool, Outcome: string(d.Effect), Reason: d.Reason, Rule: d.Rule,
		Tier: string(d.Tier), Policy: d.Policy, Digest: digest, Action: EncodeAction(action)}
}

// ComputeDigest returns the digest that binds an approval to action, or why action cannot be authorized.
func ComputeDigest(action policy.Action) (string, error) {
	if action.Tool == "" {
		return "", errors.New("the action names no tool")
	}
	return action.Digest()
}

// EncodeAction returns the action as the journal keeps it: whole up to audit.MaxAction, else without its arguments.
func EncodeAction(a policy.Action) json.RawMessage {
	data, err := json.Marshal(a)
	if err != nil || len(data) > audit.MaxAction {
		a.Args, a.Paths, a.Files, a.Text, a.Partial = nil, nil, nil, "", true
		data, _ = json.Marshal(a) // only strings are left
	}
	return data
}

// FormatAction returns all that an action would do, for a person to read: a
// command or a plan as it was typed, then the other arguments, the paths, the files and the text.
func FormatAction(a policy.Action) string {
	var sections []string
	args := maps.Clone(a.Args)
	if command, ok := args["command"].(string); ok && a.Tool == policy.ToolBash {
		sections = append(sections, command)
		delete(args, "command")
	}
	if plan, ok := args["plan"].(string); ok && a.Tool == "ExitPlanMode" {
		sections = append(sections, plan)
		delete(args, "plan")
	}
	if len(args) > 0 {
		var text strings.Builder
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(args) // the action has a digest, so it encodes
		sections = append(sections, strings.TrimSpace(text.String()))
	}
	for _, path := range a.Paths {
		sections = append(sections, "path: "+path)
	}
	for _, file := range a.Files {
		sections = append(sections, "file with SHA-256 "+file)
	}
	if a.Text != "" {
		sections = append(sections, a.Text)
	}
	return strings.Join(sections, "\n")
}
