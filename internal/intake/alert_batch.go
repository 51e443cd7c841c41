package intake

import (
	"time"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

const (
	// maxAlertTurnsPerMinute is how many turns one source gets before its alerts are batched.
	maxAlertTurnsPerMinute = 5
	maxAlertBatchSize      = 100
	alertBatchDelay        = 10 * time.Second
)

// batchAlert appends message to its source's pending batch, if there is one.
// Otherwise it returns the enqueue delay: alertBatchDelay above
// maxAlertTurnsPerMinute, and zero below it.
func batchAlert(u *txn.UnitOfWork, message state.InboxMessage) (delay time.Duration, isAppended bool) {
	key := message.Address.Channel + "/" + message.Address.User
	burst, _ := state.AlertBursts.Get(u.Tx, key)
	if item, ok := u.Inbox().Get(burst.BatchTurn); ok && item.State == outbox.Pending && burst.BatchSize < maxAlertBatchSize {
		burst.BatchSize, isAppended = burst.BatchSize+1, true
		state.BatchedAlerts.Set(u.Tx, burst.BatchTurn+"/"+message.TS, message.Text, state.KeyRetention)
		state.Handled.Set(u.Tx, message.Address.Turn, true, state.KeyRetention)
	} else {
		if u.Now().Sub(burst.Since) > time.Minute {
			burst = state.AlertBurst{Since: u.Now()}
		}
		if burst.TurnCount++; burst.TurnCount > maxAlertTurnsPerMinute {
			burst.BatchTurn, burst.BatchSize, delay = message.Address.Turn, 1, alertBatchDelay
		}
	}
	state.AlertBursts.Set(u.Tx, key, burst, time.Hour)
	return delay, isAppended
}
