package intake

import (
	"context"
	"time"

	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

// findMissedStopTargets returns the keys of the turns that m applies to, if m is a !stop that was not received live:
// the turn that had begun when m was sent, or else the earlier messages that were missed too. It never returns a
// message that only waited then, since the turn that m was meant for may have ended since.
func (s *Service) findMissedStopTargets(ctx context.Context, rules *config.Rules, m *slackio.Message) []string {
	call, isCommand := s.Commands.Parse(rules, m)
	if !isCommand || call.Name != "stop" || m.EditTS != "" || m.Edited || rules.IsSuspended(s.GetRestore(), m.User) {
		return nil
	}
	age := s.Slack.Now().Sub(state.ParseSlackTS(m.TS))
	targets, _ := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) (missedKeys []string) { // after an error the caller's own write fails
		inbox := tx.Queue(state.InboxQueue)
		for _, listed := range inbox.ListPartition(rules.FindSession(tx, call.Address)) {
			if listed.State == outbox.Dead || listed.Key >= call.Address.Turn {
				continue
			}
			item, _ := inbox.Get(listed.Key)
			if hasBegunBefore(item, tx.Now().Add(-age)) {
				return []string{item.Key}
			}
			if message, err := state.DecodeInboxMessage(item.Body); err == nil && message.FromCatchUp {
				missedKeys = append(missedKeys, item.Key)
			}
		}
		return missedKeys
	})
	return targets
}

// hasBegunBefore reports whether an inbox item was claimed before cutoff, or has a run that was interrupted or ended.
func hasBegunBefore(item outbox.Item, cutoff time.Time) bool {
	checkpoint, _ := state.DecodeTurnCheckpoint(item.Note) // an invalid one shows no run
	return item.State == outbox.Active && item.Changed.Before(cutoff) || !item.Tried.IsZero() || checkpoint.RunCount > 0 || checkpoint.WasInterrupted
}
