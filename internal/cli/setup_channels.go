package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/policy"
)

// promptIDs asks until the answer is a list of valid ids, which may be empty.
func (w *wizard) promptIDs(ctx context.Context, prompt string, parse func(string) (string, error)) ([]string, error) {
	for {
		line, err := w.terminal.promptLine(ctx, prompt, false)
		if err != nil {
			return nil, err
		}
		ids := strings.Fields(strings.ReplaceAll(line, ",", " "))
		for i := 0; i < len(ids) && err == nil; i++ {
			ids[i], err = parse(ids[i])
		}
		if err == nil {
			return ids, nil
		}
		w.printLine("%v", err)
	}
}

func parseChannelID(text string) (string, error) { return jsonc.ID(jsonc.Channel, text) }

func parseUserID(text string) (string, error) { return jsonc.ID(jsonc.User, text) }

// chooseChannel asks for a first channel, its members, and whether they may approve their own calls.
func (w *wizard) chooseChannel(ctx context.Context) (err error) {
	if !w.shouldPrompt() || w.from != "" || len(w.channels)+len(w.access.Channels) > 0 {
		return nil
	}
	if w.channels, err = w.promptIDs(ctx, "The id of a first channel (Enter for none):", parseChannelID); len(w.channels) == 0 {
		return err
	}
	if w.members, err = w.promptIDs(ctx, "The member ids of others who may use the bot there (Enter for none):", parseUserID); len(w.members) == 0 {
		return err
	}
	choice, err := w.terminal.promptChoice(ctx, "May they approve their own calls? A command such as git push then runs with your credentials.", "No, an owner approves", "Yes")
	w.selfApprove = choice == 1
	return err
}

func (w *wizard) openChannels(ctx context.Context) error {
	for _, id := range w.channels {
		if err := w.saveChannel(id); err != nil {
			return err
		}
		if channel, err := w.slack.Channel(ctx, id); err != nil || !channel.Member {
			_ = w.recordToDo("The bot is not in %s. Check the id, and say there: /invite @%s", id, w.Bot) // the rest can go on
		}
	}
	return nil
}

func (w *wizard) saveChannel(id string) error {
	_, isKnown := w.access.Channel(id)
	if isKnown && len(w.members) == 0 && !w.selfApprove {
		return nil
	}
	file, err := openAccessForEdit(w.env)
	if err != nil {
		return err
	}
	if !isKnown {
		if err := file.AddChannel(id, gate.Channel{RequireMention: true, AllowFrom: w.access.AllowFrom}); err != nil {
			return err
		}
		w.recordDone("The owners may mention the bot in %s.", id)
	}
	for _, member := range w.members {
		if err := file.Allow(member, id); err != nil {
			return err
		}
		w.recordDone("%s may use the bot in %s.", member, id)
	}
	if !w.selfApprove {
		return nil
	}
	// The rule comes last, so credential files and settings still need an owner. So do new hosts, which it does not name.
	added, err := installRules(file, []policy.Rule{{ID: "self-approve-" + id, Effect: policy.RequireApproval, Reason: "no earlier rule approves it",
		ApproveBy: append(slices.Clone(w.access.AllowFrom), policy.Requester), Match: policy.Match{Tool: "{Bash,Edit,MultiEdit,Write,NotebookEdit}", Channel: id}}})
	if len(added) > 0 && err == nil {
		w.recordDone("Requesters may approve their own commands and edits in %s.", id)
	}
	return err
}
