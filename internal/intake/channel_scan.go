package intake

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/slackio"
)

const (
	// clockDriftMargin allows for drift since the clock was compared with Slack's.
	clockDriftMargin = time.Minute
	// minPageSize is the number of messages below which a short page of conversations.history is
	// extended by another call. A full page has 999.
	minPageSize = 200
	// eventDelayMargin is how old a scanned message must be for its event to count as missing.
	eventDelayMargin = 10 * time.Second
)

// A channelScan is one channel's part of a scan.
type channelScan struct {
	channel              slackio.Channel
	startedAt, scannedAt time.Time         // of this scan and of the last complete one, by Slack's clock
	windowTS             string            // the start of state.CatchUpWindow
	sinceTS              string            // up to which every message has been read
	skippedTS            string            // the messages from it to sinceTS are reported and not run; empty if there are none
	lastDropped          map[string]string // the channel's rows of state.LastDropped
	activeAt             time.Time         // when a message was last admitted
	missedCount          int               // of the messages that the scan admitted

	// isAfterGap extends the first page to any age, which finds new replies in old threads at no extra call.
	isAfterGap bool
	topLevel   map[string]*slackio.Message // by ts; filled only if skippedTS is set

	oldRoots     []string        // of tracked threads that are older than the pages read so far, in order
	changedRoots map[string]bool // whose latest_reply is after sinceTS
	oldestReadTS string          // where the next page ends; empty once no older page is needed
	pageSpan     time.Duration   // the time that the last page covered
}

// wasDroppedForNoMention reports whether m was dropped for lack of a mention when it arrived. c may be nil.
func (c *channelScan) wasDroppedForNoMention(m *slackio.Message) bool {
	return c != nil && !m.Mention && !m.DM && m.TS <= c.lastDropped[getLastDroppedKey(m, gate.ReasonNoMention)]
}

func (s *Service) newChannelScan(ctx context.Context, channel slackio.Channel) (*channelScan, error) {
	scan := &channelScan{channel: channel, startedAt: s.Slack.Now(), lastDropped: map[string]string{}, changedRoots: map[string]bool{}}
	return scan, s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		cursor, windowStart := s.OpenCursor(tx), scan.startedAt.Add(-state.CatchUpWindow)
		scan.scannedAt = cursor.ScannedAt
		if own, ok := state.ChannelCursors.Get(tx, channel.ID); ok {
			scan.scannedAt = own.ScannedAt
		}
		scan.windowTS = state.FormatSlackTS(windowStart)
		restore, _ := state.Restores.Get(tx, "")
		readTS := max(state.FormatSlackTS(cursor.FirstStart), state.FormatSlackTS(scan.scannedAt.Add(-clockDriftMargin)))
		if scan.sinceTS = max(readTS, scan.windowTS, restore.CutoffTS); readTS < scan.sinceTS {
			scan.skippedTS, scan.topLevel = readTS, map[string]*slackio.Message{}
		}
		for _, record := range state.LastDropped.List(tx, channel.ID+"/") {
			scan.lastDropped[record.Key] = record.Value
		}
		return nil
	})
}

// loadTrackedThreads finds when the channel was last active and, if
// hasGap, the threads of the week before the last scan whose roots are older than the window.
func (s *Service) loadTrackedThreads(ctx context.Context, scan *channelScan, hasGap bool) error {
	scan.isAfterGap = hasGap || scan.skippedTS != ""
	return s.Txn.DB.View(ctx, func(tx *sqlstore.Tx) error {
		scan.oldRoots = nil
		for _, record := range state.Threads.List(tx, scan.channel.ID+":") {
			thread := record.Value
			if thread.ActiveAt.After(scan.activeAt) {
				scan.activeAt = thread.ActiveAt
			}
			if scan.isAfterGap && thread.Root != "" && thread.Root <= scan.windowTS && scan.scannedAt.Sub(thread.ActiveAt) < state.KeyRetention {
				scan.oldRoots = append(scan.oldRoots, thread.Root)
			}
		}
		return nil
	})
}

// readNextPage reads one page of the top level, back to the window's start, skippedTS or the oldest tracked root.
func (s *Service) readNextPage(ctx context.Context, scan *channelScan) ([]*slackio.Message, error) {
	q := slackio.Query{Oldest: scan.windowTS, Latest: scan.oldestReadTS, MinCount: minPageSize}
	if len(scan.oldRoots) > 0 {
		q.Oldest = state.FormatSlackTS(state.ParseSlackTS(scan.oldRoots[0]).Add(-time.Microsecond))
	}
	if scan.isAfterGap && q.Latest == "" {
		q.Oldest = ""
	} else if scan.skippedTS != "" {
		q.Oldest = min(q.Oldest, scan.skippedTS)
	}
	page, complete, err := s.readHistory(ctx, scan.channel, q)
	if err != nil {
		return nil, err
	}
	for _, m := range page {
		if m.LatestReply > scan.sinceTS {
			scan.changedRoots[m.TS] = true
		}
		if scan.topLevel != nil {
			scan.topLevel[m.TS] = m
		}
	}
	switch {
	case complete:
		scan.oldRoots, scan.oldestReadTS = nil, ""
	case len(page) == 0 || page[0].TS == q.Latest:
		scan.oldestReadTS = "" // paging does not advance, so the remaining threads are read one by one
	default:
		scan.oldestReadTS, scan.pageSpan = page[0].TS, state.ParseSlackTS(page[len(page)-1].TS).Sub(state.ParseSlackTS(page[0].TS))
		count, _ := slices.BinarySearch(scan.oldRoots, page[0].TS)
		scan.oldRoots = scan.oldRoots[:count]
	}
	return page, nil
}

// scanTopLevel admits the top-level messages after the cursor.
func (s *Service) scanTopLevel(ctx context.Context, scan *channelScan) error {
	var messages []*slackio.Message
	for isFirst := true; isFirst || scan.oldestReadTS > scan.sinceTS; isFirst = false {
		page, err := s.readNextPage(ctx, scan)
		if err != nil {
			return err
		}
		messages = append(page, messages...)
	}
	// A reply that was also sent to the channel is handled with its thread, to keep the thread's order.
	return s.handleScanned(ctx, scan, slices.DeleteFunc(messages, func(m *slackio.Message) bool {
		if m.Thread != "" && m.TS > scan.sinceTS {
			scan.changedRoots[m.Thread] = true
		}
		return m.Thread != ""
	}))
}

// isPagingCheaper reports whether paging back to the oldest tracked root takes fewer calls than reading each thread.
func (c *channelScan) isPagingCheaper() bool {
	if len(c.oldRoots) == 0 {
		return false
	}
	remaining := state.ParseSlackTS(c.oldestReadTS).Sub(state.ParseSlackTS(c.oldRoots[0]))
	return int(remaining/max(c.pageSpan, time.Microsecond)) < len(c.oldRoots)
}

// scanThreads finds the threads that changed by their roots' latest_reply, and admits their missed replies.
func (s *Service) scanThreads(ctx context.Context, scan *channelScan) (err error) {
	for scan.oldestReadTS != "" && (scan.oldestReadTS > scan.windowTS || scan.isPagingCheaper()) {
		if _, err := s.readNextPage(ctx, scan); err != nil {
			return err
		}
	}
	for _, root := range scan.oldRoots {
		scan.changedRoots[root] = true
	}
	for _, root := range slices.Sorted(maps.Keys(scan.changedRoots)) {
		_, threadErr := s.scanThread(ctx, scan, root)
		err = cmp.Or(threadErr, err) // one thread's failure delays no other
	}
	return err
}

// scanThread admits what was missed under root, and returns the newest ts that it read.
func (s *Service) scanThread(ctx context.Context, scan *channelScan, root string) (newestTS string, err error) {
	messages, err := s.readThread(ctx, scan.channel, root, scan.sinceTS)
	if err != nil {
		return "", err
	}
	if err := s.handleScanned(ctx, scan, messages); err != nil || len(messages) == 0 {
		return "", err
	}
	return messages[len(messages)-1].TS, nil
}

// readThread returns the messages under root after oldestTS, oldest first.
func (s *Service) readThread(ctx context.Context, channel slackio.Channel, root, oldestTS string) (messages []*slackio.Message, err error) {
	for q := (slackio.Query{Thread: root, Oldest: oldestTS}); ; {
		page, complete, err := s.readHistory(ctx, channel, q)
		if err != nil {
			return nil, err
		}
		if messages = append(page, messages...); complete || len(page) == 0 || q.Latest == page[0].TS {
			return messages, nil
		}
		q.Latest = page[0].TS
	}
}

// readHistory treats a conversation that Slack will never show as empty.
func (s *Service) readHistory(ctx context.Context, channel slackio.Channel, q slackio.Query) (page []*slackio.Message, complete bool, err error) {
	page, complete, err = s.Slack.History(ctx, channel.ID, q)
	if apiErr, ok := errors.AsType[*slackio.APIError](err); ok && (strings.HasSuffix(apiErr.Name, "_not_found") || apiErr.Name == "not_in_channel") {
		return nil, true, nil
	}
	for _, m := range page {
		m.DM, m.Shared = channel.DM, m.Shared || channel.Shared
	}
	return page, complete, err
}

// handleScanned passes messages to the gate, oldest first. Most were received
// live, and one transaction filters those out.
func (s *Service) handleScanned(ctx context.Context, scan *channelScan, messages []*slackio.Message) error {
	messages = slices.DeleteFunc(slices.Clone(messages), func(m *slackio.Message) bool {
		return m.TS <= scan.sinceTS || m.Deleted || m.TS <= scan.lastDropped[getLastDroppedKey(m, gate.ReasonNotMember)]
	})
	unhandled, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) []*slackio.Message { return filterUnhandled(tx, messages) })
	for _, m := range unhandled {
		isAdmitted, err := s.handleMessage(ctx, m, scan)
		if err != nil {
			return err
		}
		// A vote or a command that is ignored is not stored, so each scan finds it again.
		if isAdmitted && !m.Self && scan.startedAt.Sub(state.ParseSlackTS(m.TS)) > eventDelayMargin {
			if isQueued, _ := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) bool { return state.IsHandled(tx, state.TurnID(m.Channel, m.TS)) }); isQueued {
				scan.missedCount++
			}
		}
	}
	return err
}

// filterUnhandled keeps the messages of others that were not handled, and the bot's own whose delivery is not confirmed.
func filterUnhandled(tx *sqlstore.Tx, messages []*slackio.Message) (unhandled []*slackio.Message) {
	var outboxKeys, inboxKeys []string
	for _, m := range messages {
		if m.Self {
			outboxKeys = append(outboxKeys, m.Key)
		} else {
			inboxKeys = append(inboxKeys, state.TurnID(m.Channel, m.TS))
		}
	}
	tx.Queue(state.OutboxQueue).Prefetch(outboxKeys...)
	tx.Queue(state.InboxQueue).Prefetch(inboxKeys...)
	for _, m := range messages {
		if m.Self {
			if item, isOwn := tx.Queue(state.OutboxQueue).Get(m.Key); isOwn && item.Receipt != m.TS {
				unhandled = append(unhandled, m)
			}
		} else if !state.IsHandled(tx, state.TurnID(m.Channel, m.TS)) {
			unhandled = append(unhandled, m)
		}
	}
	return unhandled
}
