package posterntest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio/slacksim"
)

// A Spec describes an agent for [Check].
type Spec struct {
	// NewAgent is called at each start of the simulated process. The agent reports its side effects to p. It is required.
	NewAgent func(p *Process) (postern.Agent, []postern.Option)
	// Access is passed to [Fixture.WriteAccess].
	Access string
	// Messages are the texts that users send or edit to. One that begins with "/" is a slash command. One is required.
	Messages []string
	// Secrets must never reach Slack or the journal.
	Secrets []string
	// Invariant, if not nil, is called after each history. Its error fails the history.
	Invariant func(Result) error
	// Histories is how many to run. Zero means 10.
	Histories int
	// Seed selects the histories.
	Seed int
}

// A Result is all that happened in one history.
type Result struct {
	// Messages are those in Channel and its threads.
	Messages []slacksim.Message
	Journal  []Entry
	// Effects are the actions that were passed to [Process.Perform].
	Effects []policy.Action
}

// A Failure is a history that violates a guarantee or the invariant.
type Failure struct {
	// Script has one line for each step. No single step can be removed from it without the violation disappearing.
	Script []string
	Err    error
	// Transcript is what people saw in Slack.
	Transcript string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("%v\nscript:\n  %s\ntranscript:\n%s", f.Err, strings.Join(f.Script, "\n  "), f.Transcript)
}

// Check fails t if [Find] finds a failure.
func Check(t testing.TB, spec Spec) {
	t.Helper()
	if failure := Find(t, spec); failure != nil {
		t.Fatal(failure)
	}
}

// Find runs random histories of messages, edits, clicks, Slack faults and crashes, and returns the first that fails, shrunk, or nil.
// Besides spec.Invariant it checks that
//   - each message of an allowed user is given to the agent, and none of an unknown user;
//   - each effect was authorized in its turn beforehand, and none is repeated;
//   - no message is delivered twice, and the queues drain;
//   - no secret is in a call to Slack or in the journal, and the journal verifies.
//
// A history takes about a second, in real time and with Slack's rate limits off.
func Find(t testing.TB, spec Spec) *Failure {
	t.Helper()
	if spec.NewAgent == nil || len(spec.Messages) == 0 {
		t.Fatal("posterntest: Spec.NewAgent and Spec.Messages are required")
	}
	for i := range cmp.Or(spec.Histories, 10) {
		steps := newHistoryGenerator(spec.Messages).Example(spec.Seed + i)
		failure := runHistory(t, &spec, steps)
		if failure == nil {
			continue
		}
		for index := len(steps) - 1; index >= 0; index-- {
			shorter := slices.Delete(slices.Clone(steps), index, index+1)
			if smaller := runHistory(t, &spec, shorter); smaller != nil {
				steps, failure, index = shorter, smaller, len(shorter)
			}
		}
		return failure
	}
	return nil
}
