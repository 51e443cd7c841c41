package postern

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/slackio"
)

// A Handler serves one of the program's own buttons, selects, slash commands or message shortcuts.
// Set exactly one of Action, Command and Shortcut.
//
// Each use passes the gate as a mention in that conversation would, is stored before it is
// acknowledged, and becomes a turn with the guarantees of the agent's turns, under the same [Profile].
// The turn of a slash command in a channel replies at the top level.
type Handler struct {
	// Action is the action_id of a button or a select in a reply's blocks.
	Action string
	// Command is a slash command, such as "/page".
	Command string
	// Shortcut is the callback id of a message shortcut. Its turn has the message in [Turn.Quotes], if the author passes the gate.
	Shortcut string
	// Description is what Slack shows for a Command, or as the name of a Shortcut, which has at most 24 characters.
	Description string
	// Form, if not nil, returns a modal to show first. Serve is then called only if the user submits it.
	// Form must return at once, and have no side effect. The modal's Callback and Private are overwritten.
	Form func(Interaction) slackio.Modal
	// Serve handles the turn as [Agent.Serve] does. [Turn.Interaction] is set.
	Serve AgentFunc
}

// An Interaction is what a user gave to a [Handler]. Its values are untrusted input.
type Interaction struct {
	// Value is the value of a button or a single select, or the text after a slash command.
	Value string
	// Selected holds the values that are chosen in a select.
	Selected []string
	// Fields holds the values of the handler's form, by field id.
	Fields map[string][]string
	// MessageTS is the ts of the message that has the button, or on which the shortcut was run.
	MessageTS string
}

// WithHandlers registers handlers. Open fails for one that is invalid or repeated.
// Add their commands and shortcuts to the Slack app with [ExtendManifest].
func WithHandlers(handlers ...Handler) Option {
	return func(o *options) { o.handlers = append(o.handlers, handlers...) }
}

func (h *Handler) getKey() string {
	switch {
	case h.Action != "":
		return "action:" + h.Action
	case h.Command != "":
		return "command:" + h.Command
	}
	return "shortcut:" + h.Shortcut
}

var slashCommandName = regexp.MustCompile(`^/[a-z0-9_-]{1,31}$`)

func validateHandlers(handlers []Handler) error {
	for i, h := range handlers {
		var problem string
		switch id := h.Action + h.Command + h.Shortcut; {
		case id == "" || id != cmp.Or(h.Action, h.Command, h.Shortcut):
			problem = "set exactly one of Action, Command and Shortcut"
		case h.Serve == nil:
			problem = "Serve is nil"
		case strings.HasPrefix(strings.ToLower(id), "postern"):
			problem = `the prefix "postern" is reserved`
		case h.Command != "" && !slashCommandName.MatchString(id):
			problem = "Command must be a slash and up to 31 lower-case letters, digits, hyphens or underscores"
		case slices.ContainsFunc(handlers[:i], func(earlier Handler) bool { return earlier.getKey() == h.getKey() }):
			problem = "it is registered twice"
		default:
			continue
		}
		return fmt.Errorf("handler %q: %s", h.getKey(), problem)
	}
	return nil
}

func collectForms(handlers []Handler) map[string]func(state.Interaction) slackio.Modal {
	forms := map[string]func(state.Interaction) slackio.Modal{}
	for _, h := range handlers {
		if forms[h.getKey()] = nil; h.Form != nil {
			forms[h.getKey()] = func(i state.Interaction) slackio.Modal { return h.Form(*convertInteraction(&i)) }
		}
	}
	return forms
}

func convertInteraction(i *state.Interaction) *Interaction {
	if i == nil {
		return nil
	}
	return &Interaction{Value: i.Value, Selected: i.Selected, Fields: i.Fields, MessageTS: i.MessageTS}
}

// findAgent returns the handler of an interaction or, for nil, the bridge's agent.
func (b *Bridge) findAgent(interaction *state.Interaction) Agent {
	if interaction == nil {
		return b.agent
	}
	if i := slices.IndexFunc(b.options.handlers, func(h Handler) bool { return h.getKey() == interaction.Handler }); i >= 0 {
		return b.options.handlers[i].Serve
	}
	return AgentFunc(func(context.Context, *Turn) error {
		return fmt.Errorf("this process has no handler %q", interaction.Handler)
	})
}
