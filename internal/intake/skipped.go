package intake

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

// The limits of reportSkipped in one channel.
const (
	maxSkippedMessages = 2000
	maxSkippedThreads  = 100
)

// reasonSkipped is the reason in the journal for a message that was reported and not run.
const reasonSkipped = "skipped"

// reportSkipped notifies the conversations that have an unanswered message
// between scan.skippedTS and scan.sinceTS. Such a message is not run, since it is
// older than state.CatchUpWindow or precedes a restore. Beyond the limits it posts one notice in the channel.
func (s *Service) reportSkipped(ctx context.Context, scan *channelScan) error {
	if scan.skippedTS == "" {
		return nil
	}
	for messageCount := 0; scan.oldestReadTS > scan.skippedTS && messageCount < maxSkippedMessages; {
		page, err := s.readNextPage(ctx, scan)
		if err != nil {
			return err
		}
		messageCount += len(page)
	}
	rules, isComplete := s.Rules.Current(), scan.oldestReadTS <= scan.skippedTS
	roots := scan.listSkippedRoots(rules)
	if len(roots) > maxSkippedThreads {
		roots, isComplete = roots[len(roots)-maxSkippedThreads:], false
	}
	for _, root := range roots {
		var messages []*slackio.Message
		first := scan.topLevel[root]
		if first == nil || first.LatestReply > scan.skippedTS {
			replies, err := s.readThread(ctx, scan.channel, root, scan.skippedTS)
			if err != nil {
				return err
			}
			messages = slices.DeleteFunc(replies, func(m *slackio.Message) bool { return m.TS == root })
		}
		if first != nil && (!scan.channel.DM || first.OpensThread) {
			messages = slices.Insert(messages, 0, first)
		}
		if err := s.notifyConversation(ctx, rules, scan, messages); err != nil {
			return err
		}
		// Its root may be older than the pages that scanThreads read.
		if err := s.handleScanned(ctx, scan, messages); err != nil {
			return err
		}
	}
	if scan.channel.DM {
		var messages []*slackio.Message
		for _, ts := range slices.Sorted(maps.Keys(scan.topLevel)) {
			if m := scan.topLevel[ts]; m.Self || !m.OpensThread {
				messages = append(messages, m)
			}
		}
		if err := s.notifyConversation(ctx, rules, scan, messages); err != nil {
			return err
		}
	}
	if isComplete {
		return nil
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		address := state.Address{Channel: scan.channel.ID, DM: scan.channel.DM}
		s.Delivery.Notify(u, address, "skipped.channel/"+state.TurnID(address.Channel, scan.skippedTS),
			"I missed the messages from %s to %s, and there are too many here to check them all. If I have not answered yours, send it again.",
			formatTS(scan.skippedTS), formatTS(scan.sinceTS))
		return nil
	})
}

// listSkippedRoots returns, in order, the roots of the threads that may hold a skipped message.
func (c *channelScan) listSkippedRoots(rules *config.Rules) []string {
	roots := slices.Clone(c.oldRoots)
	for ts, m := range c.topLevel {
		switch {
		case m.Thread != "" && c.isSkipped(ts):
			roots = append(roots, m.Thread)
		case m.Thread != "" || ts > c.sinceTS:
		case m.LatestReply > c.skippedTS, c.isSkipped(ts) && !m.Self && (!m.DM || m.OpensThread) && rules.Admit(m.From()).Verdict == gate.Admit:
			roots = append(roots, ts)
		}
	}
	slices.Sort(roots)
	return slices.Compact(roots)
}

func (c *channelScan) isSkipped(ts string) bool { return ts > c.skippedTS && ts <= c.sinceTS }

// notifyConversation posts one notice for the skipped messages, oldest first, of one conversation.
func (s *Service) notifyConversation(ctx context.Context, rules *config.Rules, scan *channelScan, messages []*slackio.Message) error {
	if !slices.ContainsFunc(messages, func(m *slackio.Message) bool { return !m.Self && scan.isSkipped(m.TS) }) {
		return nil
	}
	for _, m := range messages {
		if scan.isSkipped(m.TS) && s.findMissedStopTargets(ctx, rules, m) != nil {
			if _, err := s.handleMessage(ctx, m, scan); err != nil {
				return err
			}
		}
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		unanswered := filterUnanswered(u.Tx, rules, scan, messages)
		if len(unanswered) == 0 {
			return nil
		}
		for _, m := range unanswered {
			recordSkipped(u, state.AddressOf(m))
		}
		cause := "I was away for more than a day"
		if restore, _ := state.Restores.Get(u.Tx, ""); unanswered[0].TS <= restore.CutoffTS {
			cause = "I was restored from a backup"
		}
		address := state.AddressOf(unanswered[0])
		s.Delivery.Notify(u, address, "skipped/"+address.Turn, "%s, and have not answered %d message(s) here, the first from %s. I will not act on them now; send again what you still need.",
			cause, len(unanswered), formatTS(unanswered[0].TS))
		return nil
	})
}

// filterUnanswered returns the skipped messages that the gate admits, and that neither the store nor a reply shows as handled.
func filterUnanswered(tx *sqlstore.Tx, rules *config.Rules, scan *channelScan, messages []*slackio.Message) (unanswered []*slackio.Message) {
	var replyKeys strings.Builder // each contains the id of its turn
	for _, m := range messages {
		if m.Self {
			replyKeys.WriteString(m.Key + " ")
		}
	}
	isEngaged := false
	for _, m := range messages {
		if m.Self || m.Deleted {
			continue
		}
		address, sender := state.AddressOf(m), m.From()
		thread, _ := state.Threads.Get(tx, address.Partition())
		if sender.Engaged = isEngaged || rules.IsEngaged(thread, m); rules.Admit(sender).Verdict != gate.Admit {
			continue
		}
		isEngaged = isEngaged || m.Mention && m.Bot == ""
		if scan.isSkipped(m.TS) && !state.IsHandled(tx, address.Turn) && !strings.Contains(replyKeys.String(), address.Turn) {
			unanswered = append(unanswered, m)
		}
	}
	return unanswered
}

// reportSkippedCommand tells the sender of a chat command that it was not run.
func (s *Service) reportSkippedCommand(ctx context.Context, rules *config.Rules, m *slackio.Message, name string, scan *channelScan) error {
	return s.reportNotLive(ctx, m, scan, "!"+name+" was not run", func(tx *sqlstore.Tx) bool {
		thread, _ := state.Threads.Get(tx, state.AddressOf(m).Partition())
		sender := m.From()
		sender.Engaged = rules.IsEngaged(thread, m)
		return rules.Admit(sender).Verdict == gate.Admit
	})
}

// reportSkippedVote tells the sender of a typed vote that it was not counted.
func (s *Service) reportSkippedVote(ctx context.Context, m *slackio.Message, scan *channelScan) error {
	return s.reportNotLive(ctx, m, scan, "Your vote was not counted", func(*sqlstore.Tx) bool { return true })
}

// reportNotLive posts outcome and its cause once, if shouldNotify, for a message that takes effect only when it is
// received live. If its event may still arrive, a later scan does. scan is nil for an edit, and for a sender who
// waits for the confirmation of a restore.
func (s *Service) reportNotLive(ctx context.Context, m *slackio.Message, scan *channelScan, outcome string, shouldNotify func(*sqlstore.Tx) bool) error {
	var cause string
	switch {
	case scan != nil && scan.startedAt.Sub(state.ParseSlackTS(m.TS)) <= eventDelayMargin:
		time.AfterFunc(eventDelayMargin, s.Gap.ReportGap) // a gap, so that its event is not reported as missing
		return nil
	case scan != nil:
		cause = "it did not reach me when it was sent"
	case m.Edited:
		cause = "it is in an edited message"
	default:
		cause = "I was restored from a backup, and the owner has not confirmed who is admitted"
	}
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if address := state.AddressOf(m); shouldNotify(u.Tx) && !state.IsHandled(u.Tx, address.Turn) {
			recordSkipped(u, address)
			s.Delivery.Notify(u, address, state.CommandReplyKey(address.Turn), "%s: %s. Send it again if you still need it.", outcome, cause)
		}
		return nil
	})
}

func recordSkipped(u *txn.UnitOfWork, address state.Address) {
	state.Handled.Set(u.Tx, address.Turn, true, state.KeyRetention)
	u.Record(txn.NewEntry(audit.Drop, address, audit.Data{Reason: reasonSkipped, Count: 1}))
}

func formatTS(ts string) string { return state.ParseSlackTS(ts).UTC().Format("2006-01-02 15:04 MST") }
