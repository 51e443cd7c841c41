package intake

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

const (
	// maxDropEntries bounds the journal entries for the drops of one dropFlushInterval.
	maxDropEntries    = 32
	dropFlushInterval = time.Minute
	// dropRetention exceeds the window in which a scan could find a dropped message again.
	dropRetention = state.CatchUpWindow + time.Hour
)

// A dropCounter counts dropped messages between two flushes to the journal.
type dropCounter struct {
	mu        sync.Mutex
	counts    map[dropKey]int
	lastTS    map[string]string // for state.LastDropped
	flushedAt time.Time
}

type dropKey struct {
	channel, user string
	reason        gate.Reason
}

// getLastDroppedKey returns the key in state.LastDropped for m. A missing
// mention says nothing about the sender, so it has one key for the channel.
func getLastDroppedKey(m *slackio.Message, reason gate.Reason) string {
	if reason == gate.ReasonNoMention {
		return m.Channel + "/"
	}
	return m.Channel + "/" + cmp.Or(m.User, m.Bot)
}

func (s *Service) countDrop(m *slackio.Message, reason gate.Reason, scan *channelScan) {
	if scan.wasDroppedForNoMention(m) && reason == gate.ReasonNoMention {
		return // counted when it arrived
	}
	drops, lastKey := &s.drops, getLastDroppedKey(m, reason)
	drops.mu.Lock()
	defer drops.mu.Unlock()
	if drops.counts == nil {
		drops.counts, drops.lastTS = map[dropKey]int{}, map[string]string{}
	}
	if drops.lastTS[lastKey] == m.TS {
		return // a mention arrives as two events
	}
	drops.lastTS[lastKey] = max(drops.lastTS[lastKey], m.TS)
	key := dropKey{m.Channel, cmp.Or(m.User, m.Bot), reason}
	if drops.counts[key] == 0 && len(drops.counts) >= maxDropEntries {
		key = dropKey{reason: reason}
	} else if drops.counts[key] == 0 && reason != gate.ReasonNoMention && (m.Mention || m.DM) {
		s.Log.Info("dropped a message", "user", key.user, "channel", m.Channel, "reason", reason,
			"remediation", strings.NewReplacer("USER_ID", key.user, "CHANNEL_ID", m.Channel).Replace(reason.Remediation()))
	}
	drops.counts[key]++
}

// FlushDropsIfDue calls FlushDrops at most once in dropFlushInterval.
func (s *Service) FlushDropsIfDue(ctx context.Context) {
	s.drops.mu.Lock()
	isDue := time.Since(s.drops.flushedAt) > dropFlushInterval
	s.drops.mu.Unlock()
	if isDue {
		s.FlushDrops(ctx)
	}
}

// FlushDrops journals the counts of dropped messages.
func (s *Service) FlushDrops(ctx context.Context) {
	drops := &s.drops
	drops.mu.Lock()
	counts, lastTS := drops.counts, drops.lastTS
	if drops.counts, drops.lastTS = nil, nil; len(counts) > 0 {
		drops.flushedAt = time.Now()
	}
	drops.mu.Unlock()
	if len(counts) == 0 {
		return
	}
	s.Txn.RunOrLog(context.WithoutCancel(ctx), "cannot record dropped messages", func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		for key, count := range counts {
			u.Record(txn.NewEntry(audit.Drop, state.Address{Channel: key.channel, User: key.user}, audit.Data{Reason: string(key.reason), Count: count}))
		}
		for key, ts := range lastTS {
			stored, _ := state.LastDropped.Get(u.Tx, key)
			state.LastDropped.Set(u.Tx, key, max(stored, ts), dropRetention)
		}
		return nil
	})
}
