package intake

import (
	"context"
	"sync"
	"time"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

// queuedNoticeDelay is how long a message waits before its sender is notified.
const queuedNoticeDelay = 2 * time.Second

// A queuedMessage is one whose turn did not start when it was admitted.
type queuedMessage struct {
	address    state.Address
	session    string
	admittedAt time.Time
}

type queuedMessages struct {
	mu       sync.Mutex
	messages []queuedMessage // oldest first
}

func (q *queuedMessages) addMessage(address state.Address, session string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.messages = append(q.messages, queuedMessage{address, session, time.Now()})
}

func (q *queuedMessages) takeDue() (due []queuedMessage) {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := 0
	for count < len(q.messages) && time.Since(q.messages[count].admittedAt) > queuedNoticeDelay {
		count++
	}
	due, q.messages = q.messages[:count], q.messages[count:]
	return due
}

// NotifyQueued notifies the senders of messages that still wait, once for each turn that they wait behind.
func (s *Service) NotifyQueued(ctx context.Context) {
	due := s.queued.takeDue()
	if len(due) == 0 {
		return
	}
	keys := make([]string, len(due))
	for i, m := range due {
		keys[i] = m.address.Turn
	}
	s.Txn.RunOrLog(ctx, "cannot notify the senders of queued messages", func(u *txn.UnitOfWork) error {
		u.Inbox().Prefetch(keys...)
		for _, m := range due {
			if item, _ := u.Inbox().Get(m.address.Turn); item.State != outbox.Pending || item.Reason != "" {
				continue
			}
			if head := state.FindPartitionHead(u.Inbox().ListPartition(m.session)); head.State == outbox.Active {
				s.Delivery.Notify(u, m.address, "queued/"+head.Key, "Queued: I will get to that when this turn ends. `!stop` ends it now.")
			} else {
				s.Delivery.Notify(u, m.address, "waiting/"+head.Key, "I am busy or away. Your message is kept, and I will get to it.")
			}
		}
		return nil
	})
}
