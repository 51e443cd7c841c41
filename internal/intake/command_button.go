package intake

import (
	"context"
	"errors"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/slackio"
)

// ActionCommand is the id of a button whose value is a chat command.
const ActionCommand = actionPrefix + "_command"

// runClickedCommand runs the button's command as if the user who clicked had typed it in that conversation.
func (s *Service) runClickedCommand(ctx context.Context, click *slackio.Click) error {
	lookupCtx, cancel := context.WithTimeout(ctx, interactionTimeout)
	defer cancel()
	rules, r := s.Rules.Current(), &interactionRequest{Channel: click.Channel, Root: click.Thread, user: click.User, id: click.Trigger}
	if r.Root == "" && !slackio.IsDM(r.Channel) {
		r.Root = click.TS
	}
	m, _, err := s.checkInteraction(lookupCtx, rules, r)
	if err != nil {
		return err
	}
	m.TS, m.Typed = click.TS, click.Value
	call, ok := s.Commands.Parse(rules, m)
	if !ok {
		return errors.New("the agent no longer has that command")
	}
	call.Address.Turn = state.TurnID(r.Channel, "interaction."+state.Digest([]byte(r.id))[:20])
	_, err = s.Commands.Handle(ctx, rules, m, call)
	return err
}
