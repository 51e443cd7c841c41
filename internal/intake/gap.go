package intake

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const (
	// maxTrackedThreads bounds Gap.readUpTo.
	maxTrackedThreads = 4096
	// maxOrderingDelay is how long turns wait while Slack's history cannot be
	// read. After it, an answer out of order is better than none.
	maxOrderingDelay = time.Minute
)

// A Gap tracks the time in which messages may have been missed. It lasts until
// a scan that began after it has finished.
type Gap struct {
	scanRequests   chan struct{}
	joinedChannels chan string

	mu              sync.Mutex
	openedCount     int
	scannedCount    int               // openedCount when the last successful scan began
	failingSince    time.Time         // when thread reads began to fail
	isThreadRead    map[string]bool   // by partition, during this gap
	isChannelFailed map[string]bool   // the gap stays open in a channel whose scan failed
	readUpTo        map[string]string // a ts by partition; a new gap does not reset it
}

// NewGap returns a Gap that is closed.
func NewGap() *Gap {
	return &Gap{scanRequests: make(chan struct{}, 1), joinedChannels: make(chan string, 64), isThreadRead: map[string]bool{}, isChannelFailed: map[string]bool{}}
}

// requestChannelScan starts a scan of one channel or, if too many are waiting, of all.
func (g *Gap) requestChannelScan(channel string) {
	select {
	case g.joinedChannels <- channel:
	default:
		g.RequestScan()
	}
}

func (g *Gap) setChannelFailed(channel string, isFailed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if delete(g.isChannelFailed, channel); isFailed {
		g.isChannelFailed[channel] = true
	}
}

// MarkGap opens a gap without starting a scan.
func (g *Gap) MarkGap() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.openedCount++
	g.failingSince, g.isThreadRead = time.Time{}, map[string]bool{}
}

// RequestScan starts a scan without opening a gap.
func (g *Gap) RequestScan() { background.TrySend(g.scanRequests) }

// ReportGap opens a gap and starts a scan.
func (g *Gap) ReportGap() {
	g.MarkGap()
	g.RequestScan()
}

// HasGap reports whether a gap is open.
func (g *Gap) HasGap() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.openedCount > g.scannedCount
}

// beginScan returns the function that closes every gap that is open now.
func (g *Gap) beginScan() (closeGaps func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	openedCount := g.openedCount
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.scannedCount = openedCount
	}
}

// getThreadState returns up to which ts a thread was read, and whether an open gap may hide messages in it.
func (g *Gap) getThreadState(partition string) (readUpTo string, isInGap bool, openedCount int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	isOpen := g.openedCount > g.scannedCount || g.isChannelFailed[state.ParsePartition(partition).Channel]
	return g.readUpTo[partition], isOpen && !g.isThreadRead[partition], g.openedCount
}

// recordThreadRead stores a read that began at openedCount. newestTS is empty if the read failed.
func (g *Gap) recordThreadRead(partition, newestTS string, openedCount int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.readUpTo == nil || len(g.readUpTo) > maxTrackedThreads {
		g.readUpTo = map[string]string{}
	}
	g.readUpTo[partition] = max(g.readUpTo[partition], newestTS)
	if g.openedCount == openedCount {
		g.isThreadRead[partition] = true
	}
}

// shouldRetryRead records whether a read failed, and reports whether it did and reads have failed for less than maxOrderingDelay.
func (g *Gap) shouldRetryRead(failed bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !failed {
		g.failingSince = time.Time{}
	} else if g.failingSince.IsZero() {
		g.failingSince = time.Now()
	}
	return failed && time.Since(g.failingSince) < maxOrderingDelay
}

// HasEarlierMessage reports whether another message must be handled before the
// claimed one. During a gap it first reads the one thread from Slack, so a long
// scan delays no turn, and missed messages are still answered in order. An
// error means that the turn should be tried again later. It calls beforeRead if it reads from Slack.
func (s *Service) HasEarlierMessage(ctx context.Context, claim *outbox.Claim, message state.InboxMessage, beforeRead func()) (bool, error) {
	address, hasPeers := message.Address, s.Peers.HasPeers()
	if message.FromCatchUp || message.TS == "" || message.TS == address.Root {
		return false, nil
	}
	partition := address.Partition()
	readUpTo, _, _ := s.Gap.getThreadState(partition)
	isUnconfirmed := hasPeers && message.TS > readUpTo && !s.Peers.WaitForPeerBarrier(ctx, partition)
	_, isInGap, openedCount := s.Gap.getThreadState(partition)
	needsRead := isUnconfirmed || isInGap && message.TS > readUpTo
	if !hasPeers && !needsRead && claim.ClaimedOnEnqueue {
		return false, nil
	}
	if needsRead {
		beforeRead()
		newestTS, err := s.catchUpThread(ctx, message, readUpTo)
		if _, isRejected := errors.AsType[*slackio.APIError](err); err != nil && ctx.Err() != nil || s.Gap.shouldRetryRead(err != nil && !isRejected) {
			return false, fmt.Errorf("reading what was missed: %w", err)
		}
		s.Gap.recordThreadRead(partition, newestTS, openedCount)
	}
	firstKey, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) string { return tx.Queue(state.InboxQueue).FirstKey(claim.Lane) })
	return firstKey != "" && firstKey != claim.Key, err
}

// catchUpThread admits what was missed in message's thread after sinceTS, and returns the newest ts that it read.
// It has no timeout but that of each call: a read that left the rate limit's queue would lose its position, and might never be made.
func (s *Service) catchUpThread(ctx context.Context, message state.InboxMessage, sinceTS string) (newestTS string, err error) {
	scan, err := s.newChannelScan(ctx, slackio.Channel{ID: message.Address.Channel, DM: message.Address.DM, Shared: message.Sender.Shared})
	if err != nil {
		return "", err
	}
	scan.sinceTS = max(scan.sinceTS, sinceTS)
	return s.scanThread(ctx, scan, message.Address.Root)
}
