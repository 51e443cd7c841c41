package txn

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/outbox"
)

// maxJournalWait bounds how long the store's goroutine waits for the journal.
// After it the unit is rolled back, waits on its caller's goroutine, and runs again.
const maxJournalWait = 500 * time.Millisecond

var errJournalSlow = errors.New("the journal is slow")

// An ordering says what must wait for an entry. See the Record methods of UnitOfWork.
type ordering int

const (
	sealBeforeCommit ordering = iota
	writeBeforeCommit
	sealBeforeReturn
	sealBeforeClaim
)

type pendingEntry struct {
	entry  Entry
	order  ordering
	result PendingAppend // nil until the entry is submitted
}

// A commit takes one unit of work through every run of its function. It
// implements sqlstore.CommitHook.
type commit struct {
	manager   *Manager
	journal   Journal
	unit      UnitOfWork     // of the latest run
	submitted []pendingEntry // by any run
	hasWrites bool           // the latest run changed the store
}

func (c *commit) runTransaction(ctx context.Context, owner string, fn func(*UnitOfWork, string) (*outbox.Claim, error)) (claim *outbox.Claim, err error) {
	for {
		err = c.manager.DB.Update(ctx, func(tx *sqlstore.Tx) (err error) {
			c.unit, c.hasWrites = UnitOfWork{Tx: tx, manager: c.manager}, false
			if claim, err = fn(&c.unit, owner); err == nil {
				c.unit.putMessages("")
				tx.BeforeCommit(c)
			}
			return err
		})
		if !errors.Is(err, errJournalSlow) {
			break
		}
		for _, e := range c.unit.entries {
			_ = e.result.Wait(ctx) // the next run reports a failure
		}
	}
	if err != nil {
		return nil, err
	}
	if c.unit.allowsJournalFailure {
		c.runCallbacks() // a stop must not wait for the disk
	}
	if err = c.waitUntilSealed(context.WithoutCancel(ctx)); err == nil || errors.Is(err, errClaimNotJournaled) {
		c.runCallbacks()
	}
	return claim, err
}

func (c *commit) runCallbacks() {
	for _, callback := range c.unit.callbacks {
		callback()
	}
	c.unit.callbacks = nil
}

// Start submits the entries that no earlier run has submitted.
func (c *commit) Start() {
	entries, earlier := c.unit.entries, slices.Clone(c.submitted)
	var fresh []Entry
	for i := range entries {
		if match := slices.IndexFunc(earlier, func(e pendingEntry) bool { return reflect.DeepEqual(e.entry, entries[i].entry) }); match >= 0 {
			entries[i].result = earlier[match].result
			earlier = slices.Delete(earlier, match, match+1)
		} else {
			fresh = append(fresh, entries[i].entry)
		}
	}
	if len(fresh) == 0 {
		return
	}
	result := c.journal.Submit(c.manager.Journal.redactEntries(fresh)...)
	for i := range entries {
		if entries[i].result == nil {
			entries[i].result = result
			c.submitted = append(c.submitted, entries[i])
		}
	}
}

// Wait delays the store's commit until the journal holds the unit's entries.
func (c *commit) Wait() error {
	c.hasWrites = true
	if !slices.ContainsFunc(c.unit.entries, func(e pendingEntry) bool { return e.order != sealBeforeClaim }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxJournalWait)
	defer cancel()
	for _, e := range c.unit.entries {
		var err error
		switch e.order {
		case sealBeforeCommit:
			err = e.result.Wait(ctx)
		case writeBeforeCommit, sealBeforeReturn:
			err = e.result.WaitWritten(ctx)
		}
		switch {
		case err == nil, c.unit.allowsJournalFailure:
		case errors.Is(err, context.DeadlineExceeded):
			return errJournalSlow
		default:
			return fmt.Errorf("%w: %w", ErrJournal, err)
		}
	}
	return nil
}

// waitUntilSealed waits for the entries of a committed unit. The entry of a
// stored change is deferred if it fails, since the change cannot be undone.
func (c *commit) waitUntilSealed(ctx context.Context) (result error) {
	for _, e := range c.unit.entries {
		switch err := e.result.Wait(ctx); {
		case err == nil:
		case e.order == sealBeforeClaim:
			result = errClaimNotJournaled
		case c.unit.allowsJournalFailure, c.hasWrites && e.order != sealBeforeReturn:
			c.manager.Journal.deferEntries(e.entry)
		default:
			return fmt.Errorf("%w: %w", ErrJournal, err)
		}
	}
	return result
}
