package intake

import (
	"time"

	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

const (
	// ackInterval is the sustained rate of reactions.add that Slack allows.
	ackInterval = time.Minute / 50
	// maxAckBacklog bounds how long the queued reactions take to send at that rate.
	maxAckBacklog = 2 * time.Minute
)

// sendAckReaction queues emoji for the message at ts, unless the backlog is full. It writes only in the admission's own commit.
func (s *Service) sendAckReaction(u *txn.UnitOfWork, to state.Address, ts, emoji string) {
	drainedAt, _ := state.AckBacklogs.Get(u.Tx, "")
	if backlog := max(drainedAt.Sub(u.Now()), 0) + ackInterval; backlog <= maxAckBacklog {
		state.AckBacklogs.Set(u.Tx, "", u.Now().Add(backlog), backlog)
		s.Delivery.Send(u, state.KindNotice, to, "ack/"+to.Turn, slackio.Part{Reaction: emoji, Target: ts})
	}
}
