package intake

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/slackio"
)

const (
	// scanInterval finds what went to the sockets of dead processes, and keeps the scan after a restart short.
	scanInterval = 15 * time.Minute
	// minScanInterval keeps events that fail from causing a busy loop.
	minScanInterval = time.Second
	maxScanBackoff  = 5 * time.Minute
	// missedEventsTTL is how long status reports messages that no event delivered.
	missedEventsTTL = time.Hour
)

// A channelFailure is a channel whose last scan failed. It is retried alone.
type channelFailure struct {
	channel slackio.Channel
	backoff time.Duration
	retryAt time.Time
}

// A scanner is the state of RunCatchUp.
type scanner struct {
	*Service
	failures   map[string]*channelFailure // by channel
	nextScanAt time.Time
	backoff    time.Duration // after a failure to list the channels
}

// RunCatchUp scans the workspace on each request and every scanInterval, and
// single channels that the bot joins or that failed, until ctx ends.
func (s *Service) RunCatchUp(ctx context.Context) {
	ctx = ratelimit.WithPriority(ctx, ratelimit.CatchUp)
	sc := &scanner{Service: s, failures: map[string]*channelFailure{}, nextScanAt: time.Now().Add(scanInterval)}
	for {
		dueAt := sc.nextScanAt
		for _, failure := range sc.failures {
			if failure.retryAt.Before(dueAt) {
				dueAt = failure.retryAt
			}
		}
		var err error
		select {
		case <-ctx.Done():
			return
		case <-s.Gap.scanRequests:
			err = sc.scanWorkspace(ctx)
		case id := <-s.Gap.joinedChannels:
			sc.scanJoinedChannel(ctx, id)
		case <-time.After(time.Until(dueAt)):
			if dueAt.Equal(sc.nextScanAt) {
				err = sc.scanWorkspace(ctx)
			} else {
				sc.retryFailedChannels(ctx)
			}
		}
		if err != nil {
			background.LogIfError(ctx, s.Log, "cannot catch up on missed messages; trying again", err)
			sc.backoff = min(max(2*sc.backoff, minScanInterval), time.Minute)
			sc.nextScanAt = time.Now().Add(sc.backoff)
			_ = background.WaitOrPoll(ctx, nil)
		}
	}
}

// OpenCursor returns the scan cursor. At the first start it creates one, so that nothing earlier is fetched.
func (s *Service) OpenCursor(tx *sqlstore.Tx) state.ScanCursor {
	cursor, ok := state.ScanCursors.Get(tx, state.ScanCursorKey)
	if !ok {
		cursor = state.ScanCursor{FirstStart: s.Slack.Now(), ScannedAt: s.Slack.Now()}
		state.ScanCursors.Set(tx, state.ScanCursorKey, cursor, 0)
	}
	return cursor
}

// scanWorkspace scans every allowed channel, and then advances the common
// cursor. A channel that failed keeps a cursor of its own.
func (s *scanner) scanWorkspace(ctx context.Context) error {
	hasGap, closeGaps := s.Gap.HasGap(), s.Gap.beginScan()
	if err := s.Slack.SyncClock(ctx); err != nil { // the local clock may have been corrected
		return err
	}
	startedAt := s.Slack.Now()
	s.FlushDrops(ctx)
	channels, err := s.Slack.Conversations(ctx)
	if err != nil {
		return err
	}
	rules := s.Rules.Current()
	channels = slices.DeleteFunc(channels, func(c slackio.Channel) bool { return !rules.CanReply(c.ID, c.User, c.DM) })
	for id := range s.failures {
		if !slices.ContainsFunc(channels, func(c slackio.Channel) bool { return c.ID == id }) {
			delete(s.failures, id)
			s.Gap.setChannelFailed(id, false)
		}
	}
	missedCount, err := s.scanChannels(ctx, channels, hasGap)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	isUnexplained := missedCount > 0 && !hasGap && !s.Gap.HasGap()
	if isUnexplained {
		s.Log.Warn("a scan found messages that no event delivered; see: postern status", "count", missedCount)
	}
	err = s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		cursor := s.OpenCursor(tx)
		for _, record := range state.ChannelCursors.List(tx, "") {
			if s.failures[record.Key] == nil {
				state.ChannelCursors.Delete(tx, record.Key)
			}
		}
		cursor.ScannedAt = startedAt
		state.ScanCursors.Set(tx, state.ScanCursorKey, cursor, 0)
		if isUnexplained {
			state.MissedEvents.Set(tx, "", missedCount, missedEventsTTL)
		}
		return nil
	})
	if err == nil {
		closeGaps()
		s.nextScanAt, s.backoff = time.Now().Add(scanInterval), 0
	}
	return err
}

func (s *scanner) scanJoinedChannel(ctx context.Context, id string) {
	if _, isListed := s.Rules.Current().Channel(id); !isListed {
		return
	}
	channel, err := s.Slack.Channel(ctx, id)
	if err == nil {
		_, err = s.scanChannels(ctx, []slackio.Channel{channel}, false)
	}
	if err != nil {
		s.Gap.ReportGap()
	}
}

func (s *scanner) retryFailedChannels(ctx context.Context) {
	var due []slackio.Channel
	for _, failure := range s.failures {
		if !time.Now().Before(failure.retryAt) {
			due, failure.retryAt = append(due, failure.channel), time.Now().Add(failure.backoff)
		}
	}
	_, err := s.scanChannels(ctx, due, true)
	background.LogIfError(ctx, s.Log, "cannot catch up on missed messages; trying again", err)
}

// scanChannels reads the top level of every channel, most recently active first,
// and then their threads. It returns how many messages it admitted. Its error is
// the database's: a channel that Slack cannot show is recorded in failures.
func (s *scanner) scanChannels(ctx context.Context, channels []slackio.Channel, hasGap bool) (missedCount int, err error) {
	var scans []*channelScan
	for _, channel := range channels {
		scan, err := s.newChannelScan(ctx, channel)
		if err == nil {
			err = s.loadTrackedThreads(ctx, scan, hasGap || s.failures[channel.ID] != nil)
		}
		if err != nil {
			return 0, err
		}
		scans = append(scans, scan)
	}
	slices.SortStableFunc(scans, func(a, b *channelScan) int { return b.activeAt.Compare(a.activeAt) })
	scanErrs := make([]error, len(scans))
	for i, scan := range scans {
		scanErrs[i] = s.scanTopLevel(ctx, scan)
	}
	for i, scan := range scans {
		if scanErrs[i] == nil {
			scanErrs[i] = s.scanThreads(ctx, scan)
		}
		if scanErrs[i] == nil {
			scanErrs[i] = s.reportSkipped(ctx, scan)
		}
		if err := cmp.Or(ctx.Err(), s.saveProgress(ctx, scan, scanErrs[i])); err != nil {
			return 0, err
		}
		missedCount += scan.missedCount
	}
	return missedCount, nil
}

// saveProgress advances a channel's cursor or, after scanErr, keeps it and schedules a retry.
func (s *scanner) saveProgress(ctx context.Context, scan *channelScan, scanErr error) error {
	id, cursor := scan.channel.ID, state.ChannelCursor{ScannedAt: scan.startedAt}
	s.Gap.setChannelFailed(id, scanErr != nil)
	if scanErr == nil {
		delete(s.failures, id)
	} else {
		failure := cmp.Or(s.failures[id], &channelFailure{channel: scan.channel})
		failure.backoff = min(max(2*failure.backoff, minScanInterval), maxScanBackoff)
		failure.retryAt, s.failures[id] = time.Now().Add(failure.backoff), failure
		cursor = state.ChannelCursor{ScannedAt: scan.scannedAt, Error: s.Txn.Journal.Sanitize(scanErr.Error())}
		background.LogIfError(ctx, s.Log, "cannot read the missed messages of "+id+"; trying again", scanErr)
	}
	return s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error { state.ChannelCursors.Set(tx, id, cursor, state.KeyRetention); return nil })
}

// ListProblems describes the channels that cannot be scanned, and events that Slack does not deliver.
func ListProblems(tx *sqlstore.Tx) (problems []string) {
	for _, record := range state.ChannelCursors.List(tx, "") {
		if record.Value.Error != "" {
			problems = append(problems, fmt.Sprintf("missed messages in %s cannot be read: %s", record.Key, record.Value.Error))
		}
	}
	if count, ok := state.MissedEvents.Get(tx, ""); ok {
		remediation := `check that "Event Subscriptions" is on in the app's settings, and run postern doctor to look for another program's sockets`
		if cluster.CountStaleSockets(tx) > 0 {
			remediation = "a Postern process that was killed or is frozen has left a stale socket; end it if it still runs"
		}
		problems = append(problems, fmt.Sprintf("in the last hour a scan found %d message(s) that no event delivered, so answers come up to %s late; %s",
			count, format.Duration(scanInterval), remediation))
	}
	return problems
}
