package executor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

// maxPauseCheckInterval bounds how long a turn that waits for a person goes unchecked.
const maxPauseCheckInterval = 15 * time.Second

// applyRateLimits returns how to delay a turn that exceeds TurnsPerHour, or
// that follows BotRounds turns without a person. It returns nil if the turn may run.
func (e *Executor) applyRateLimits(ctx context.Context, message state.InboxMessage) (delay *outbox.Outcome, err error) {
	address, limits := message.Address, e.Limits
	isAutomatic := message.Sender.Bot != "" && !message.IsAlert || message.IsFollowUp()
	if !isAutomatic && limits.TurnsPerHour == 0 {
		return nil, nil
	}
	err = e.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		delay = nil
		thread := e.loadBotRounds(u, address)
		if isAutomatic && thread.BotRounds >= limits.BotRounds {
			e.Delivery.Notify(u, address, fmt.Sprint("rounds/", address.Partition(), thread.BotTurnAt.UnixMicro()),
				"I have taken %d turns here without a person, so I am pausing. A message from a person lets me go on.", thread.BotRounds)
			delay = &outbox.Outcome{Reason: "waiting for a person", After: min(cmp.Or(limits.BotCooldown, maxPauseCheckInterval), maxPauseCheckInterval), Behind: true}
			return nil
		}
		if limits.TurnsPerHour > 0 {
			if wait := state.TakeQuota(u.Tx, "turns", limits.TurnsPerHour); wait > 0 {
				e.Delivery.Notify(u, address, "budget/"+address.Turn, "This hour's %d turns are used up. Your message is kept, and I will get to it in %s.",
					limits.TurnsPerHour, format.Duration(wait))
				delay = &outbox.Outcome{Reason: "over turnsPerHour", After: wait}
				return nil
			}
		}
		if isAutomatic {
			thread.BotRounds, thread.BotTurnAt = thread.BotRounds+1, u.Now()
			state.Threads.Set(u.Tx, address.Partition(), thread, state.ThreadRetention)
		}
		return nil
	})
	return delay, err
}

// loadBotRounds returns the stored thread, with BotRounds reset if BotCooldown has elapsed.
func (e *Executor) loadBotRounds(u *txn.UnitOfWork, address state.Address) state.Thread {
	thread, _ := state.Threads.Get(u.Tx, address.Partition())
	if e.Limits.BotCooldown > 0 && u.Now().Sub(thread.BotTurnAt) >= e.Limits.BotCooldown {
		thread.BotRounds = 0
	}
	return thread
}

// CountUnpromptedMessage counts a message outside a turn towards BotRounds. Over that limit it notifies the
// thread and returns an error.
func (t *Thread) CountUnpromptedMessage(ctx context.Context) error {
	var isOverLimit bool
	e := t.executor
	err := t.Write(ctx, func(u *txn.UnitOfWork) error {
		thread := e.loadBotRounds(u, t.address)
		if isOverLimit = thread.BotRounds >= e.Limits.BotRounds; isOverLimit {
			e.Delivery.Notify(u, t.address, fmt.Sprint("unprompted/", t.address.Partition(), thread.BotTurnAt.UnixMicro()),
				"The agent wrote more, which I did not post: it has had %d turns here without a person. Ask it to repeat that.", thread.BotRounds)
			return nil
		}
		thread.BotRounds, thread.BotTurnAt = thread.BotRounds+1, u.Now()
		state.Threads.Set(u.Tx, t.address.Partition(), thread, state.ThreadRetention)
		return nil
	})
	if err == nil && isOverLimit {
		err = fmt.Errorf("the thread has reached its limit of %d turns without a person", e.Limits.BotRounds)
	}
	return err
}
