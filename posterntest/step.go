package posterntest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/slackio/slacksim"
)

type stepKind int

const (
	stepMessage stepKind = iota
	stepReply
	stepEdit
	stepClick
	stepFault
	stepCrash
	stepCrashAtEffect
)

// A step is one event of a history. index selects among the messages, buttons or faults that exist when it runs.
type step struct {
	kind       stepKind
	user, text string
	index      int
}

func newHistoryGenerator(texts []string) *rapid.Generator[[]step] {
	kinds := []stepKind{stepClick, stepMessage, stepClick, stepCrashAtEffect, stepMessage, stepReply, stepClick, stepFault, stepEdit, stepCrash}
	users := []string{Owner, CoOwner, Member, UnknownUser}
	return rapid.Custom(func(t *rapid.T) []step {
		// rapid prefers small values, which would leave most histories without a fault or a crash.
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), rapid.Uint64().Draw(t, "stream"))) //nolint:gosec // not for security
		steps := make([]step, rapid.IntRange(10, 20).Draw(t, "length"))
		for i := range steps {
			steps[i] = step{kinds[random.IntN(len(kinds))], users[random.IntN(7)%len(users)], texts[random.IntN(len(texts))], random.IntN(1 << 10)}
		}
		return steps
	})
}

// applyStep returns the step's line in the script, or "" if there was nothing to apply it to.
func (r *run) applyStep(s step) string {
	switch isCommand := strings.HasPrefix(s.text, "/"); {
	case s.kind <= stepEdit && isCommand:
		command, text, _ := strings.Cut(s.text, " ")
		_, _ = r.RunCommand(r.Ctx, Channel, s.user, command, text) // Slack does not resend one that is not acknowledged
		return fmt.Sprintf("%s runs %q", s.user, s.text)
	case s.kind == stepMessage, s.kind == stepReply && len(r.sent) == 0:
		r.sent = append(r.sent, r.Ask(s.user, s.text))
		return fmt.Sprintf("%s sends message %d: %q", s.user, len(r.sent), s.text)
	case s.kind == stepReply:
		index := s.index % len(r.sent)
		r.sent = append(r.sent, r.Reply(r.sent[index], s.user, slacksim.Mention+" "+s.text))
		return fmt.Sprintf("%s sends message %d in the thread of message %d: %q", s.user, len(r.sent), index+1, s.text)
	case s.kind == stepEdit && len(r.sent) > 0:
		index := s.index % len(r.sent)
		require.NoError(r.T, r.Edit(r.sent[index], slacksim.Mention+" "+s.text))
		return fmt.Sprintf("message %d is edited to %q", index+1, s.text)
	case s.kind == stepClick:
		return r.clickAnyButton(s)
	case s.kind == stepFault:
		names := []string{"loses its response", "fails with status 503", "loses its response and its event"}
		faults := []slacksim.Fault{slacksim.LostAnswer(), slacksim.ServerError(503), slacksim.LostAnswer().NoEcho()}
		r.Inject("chat.postMessage", 1, faults[s.index%len(faults)])
		return "the next post " + names[s.index%len(faults)]
	case s.kind == stepCrash:
		r.process.simulateCrash()
		return "the process crashes, and restarts"
	case s.kind == stepCrashAtEffect:
		r.crashesAtEffect.Store(true)
		return "the process will crash right after its next effect, and restart"
	}
	return ""
}

// clickAnyButton clicks on an open card if there is one, mostly to allow it, and otherwise any button.
func (r *run) clickAnyButton(s step) string {
	messages := slices.DeleteFunc(r.listMessages(), func(m slacksim.Message) bool { return len(m.Buttons()) == 0 || m.Buttons()[0].Label == "Details" })
	if i := slices.IndexFunc(messages, slacksim.HasButton("Allow")); i >= 0 && s.index%8 > 0 {
		messages = messages[i : i+1]
	}
	if len(messages) == 0 {
		return ""
	}
	m := messages[s.index%len(messages)]
	button := m.Buttons()[0]
	if s.index%5 == 0 {
		button = m.Buttons()[s.index/5%len(m.Buttons())]
	}
	_ = r.Click(r.Ctx, m, s.user, button.Label) // Slack does not resend one that is not acknowledged
	_ = r.dismissDenialDialog(s.user)
	title, _, _ := strings.Cut(m.Body(), "\n")
	return fmt.Sprintf("%s clicks %q on %q", s.user, button.Label, title)
}
