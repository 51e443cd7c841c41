package slacksync

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/record"
)

// channelReader compares one channel in Slack with the base generation, and writes the differences.
type channelReader struct {
	*Job
	catalog *catalog.Catalog
	channel *catalog.Conversation
	result  *Result
	report  func()

	windowStart int64                      // in microseconds
	missing     map[string]archivedMessage // by ts: archived within Window, and not yet returned by Slack
	threads     map[string]bool            // the threads to read; true if the history shows that they have replies
	written     map[string]bool            // the roots and broadcasts written, which two methods return
	pending     map[string][]byte          // by day: records not yet appended to its file
	days        map[string]bool            // the days that have a file
	recordCount int
}

type archivedMessage struct {
	threadTS, authorID string
	isReply            bool // conversations.history does not return it
}

func (r *channelReader) syncChannel(ctx context.Context) error {
	r.windowStart = r.result.StartedAt.Add(-r.Window).UnixMicro()
	r.missing, r.threads, r.written = map[string]archivedMessage{}, map[string]bool{}, map[string]bool{}
	r.pending, r.days = map[string][]byte{}, map[string]bool{}
	r.queryBase(`SELECT ts, thread, author FROM messages WHERE channel = ? AND time >= ? AND revision != ?`, func(row database.Row) {
		ts, thread := row.ColumnText(0), row.ColumnText(1)
		m := archivedMessage{thread, r.catalog.People[row.ColumnInt(2)].ID, thread != "" && thread != ts}
		if r.missing[ts] = m; m.isReply {
			r.threads[thread] = false
		}
	}, r.channel.Index, r.windowStart, int64(record.DeletedRevision))

	args := url.Values{"channel": {r.channel.ID}, "limit": {pageSize}}
	if newest, ok := record.ParseTS(r.channel.Last); ok {
		oldest := min(min(newest, r.result.StartedAt.UnixMicro())-r.ThreadWindow.Microseconds(), r.windowStart)
		args.Set("oldest", strconv.FormatInt(max(oldest/1e6-1, 0), 10))
	}
	isLimited := false
	err := fetchPages(ctx, r.callOnce, "conversations.history", args, func(page *response) error {
		isLimited = isLimited || page.Limited
		return r.readPage(page, true)
	})
	if hasErrorCode(err, "channel_not_found", "not_in_channel") {
		r.result.Problems = append(r.result.Problems, fmt.Sprintf("#%s was not read: %v", r.channel.Name, err))
		return r.closeFiles()
	} else if err != nil {
		return err
	}
	unread, err := r.readThreads(ctx)
	if err != nil {
		return err
	}
	for _, ts := range slices.Sorted(maps.Keys(r.missing)) {
		// A plan that hides old messages makes them absent without their being deleted.
		t, _ := record.ParseTS(ts)
		isHidden := isLimited && t < r.result.StartedAt.Add(-minVisibleAge).UnixMicro()
		if m := r.missing[ts]; !isHidden && (!m.isReply || !unread[m.threadTS]) {
			if err := r.writeDeletion(ts, t, m); err != nil {
				return err
			}
		}
	}
	return r.closeFiles()
}

// minVisibleAge is less than the 90 days of history that Slack's free plan shows.
const minVisibleAge = 89 * 24 * time.Hour

// readThreads returns the threads that Slack refused to list, whose missing replies may still exist.
func (r *channelReader) readThreads(ctx context.Context) (unread map[string]bool, err error) {
	unread = map[string]bool{}
	var refusal error
	for _, ts := range slices.Sorted(maps.Keys(r.threads)) {
		err := fetchPages(ctx, r.callOnce, "conversations.replies", url.Values{"channel": {r.channel.ID}, "ts": {ts}, "limit": {pageSize}},
			func(page *response) error { return r.readPage(page, false) })
		switch {
		case hasErrorCode(err, "thread_not_found") && !r.threads[ts]: // Slack keeps a root for as long as it has a reply
		case hasErrorCode(err, "thread_not_found", "not_allowed_token_type", "missing_scope", "channel_not_found", "not_in_channel"):
			unread[ts], refusal = true, err
		case err != nil:
			return nil, err
		}
	}
	if refusal != nil {
		r.result.Problems = append(r.result.Problems, fmt.Sprintf("#%s: the replies of %d threads were not read: %v", r.channel.Name, len(unread), refusal))
	}
	return unread, nil
}

func (r *channelReader) queryBase(sql string, f func(database.Row), args ...any) {
	if r.Base != nil {
		r.Base.Query(sql, f, args...)
	}
}

// findArchived returns the revision, rendering hash and text of a message's preferred version.
func (r *channelReader) findArchived(ts string) (revision, rendering int64, text string, exists bool) {
	t, _ := record.ParseTS(ts)
	r.queryBase(`SELECT revision, rendering, text FROM messages WHERE channel = ? AND time = ? AND ts = ?`, func(row database.Row) {
		revision, rendering, text, exists = row.ColumnInt64(0), row.ColumnInt64(1), row.ColumnText(2), true
	}, r.channel.Index, t, ts)
	return revision, rendering, text, exists
}

func (r *channelReader) readPage(page *response, isHistory bool) error {
	for _, raw := range page.Messages {
		raw = bytes.ToValidUTF8(raw, []byte("\ufffd"))
		m, err := record.Parse(raw, r.catalog)
		if err != nil {
			return err
		}
		delete(r.missing, m.TS)
		if isHistory {
			r.selectThread(&m, raw)
		}
		revision, rendering, text, exists := r.findArchived(m.TS)
		switch {
		case m.RejectReason != "":
			r.result.Problems = append(r.result.Problems, fmt.Sprintf("#%s: a record was not read: %s", r.channel.Name, m.RejectReason))
			continue
		case r.written[m.TS] || exists && (revision == record.DeletedRevision || m.Revision < revision || m.Revision == revision && rendering == m.HashRendering()):
			continue
		case !exists:
			r.result.Added++
		case m.Revision == record.DeletedRevision:
			r.result.Deleted++
		case m.Text != text: // a root also changes when it gains its first reply
			r.result.Edited++
		}
		if isHistory && m.ThreadTS != "" || m.ThreadTS == m.TS {
			r.written[m.TS] = true
		}
		r.addRecord(m.Time, raw)
	}
	r.report()
	return r.flushRecords()
}

// selectThread adds m's thread to r.threads if it has a reply that is recent or not archived.
func (r *channelReader) selectThread(m *record.Record, raw []byte) {
	var root struct {
		LatestReply string `json:"latest_reply"`
	}
	_ = json.Unmarshal(raw, &root, export.Lenient) // another type counts as absent
	latest := root.LatestReply
	if m.ThreadTS != "" && m.ThreadTS != m.TS { // a reply that was also sent to the channel
		latest = m.TS
	}
	if t, ok := record.ParseTS(latest); ok {
		if _, _, _, exists := r.findArchived(latest); !exists || t >= r.windowStart {
			r.threads[cmp.Or(m.ThreadTS, m.TS)] = true
		}
	}
}

// writeDeletion writes a record in the form of Slack's event, marked as inferred.
func (r *channelReader) writeDeletion(ts string, t int64, m archivedMessage) error {
	raw, err := json.Marshal(map[string]any{
		"type": "message", "subtype": "message_deleted", "ts": ts, "deleted_ts": ts, "inferred_by": "sync",
		"previous_message": map[string]string{"ts": ts, "thread_ts": m.threadTS, "user": m.authorID},
	}, json.Deterministic(true), export.Lenient)
	r.result.Deleted++
	r.addRecord(t, raw)
	return err
}

func (r *channelReader) addRecord(t int64, raw []byte) {
	day, separator := time.UnixMicro(t).UTC().Format(time.DateOnly), ",\n"
	if !r.days[day] {
		r.days[day], separator = true, "[\n"
	}
	r.pending[day] = append(append(r.pending[day], separator...), raw...)
	r.recordCount++
	r.result.Changed = true
}

// flushRecords appends the pending records to their files, so that memory use does not grow with the channel.
func (r *channelReader) flushRecords() error {
	if r.Base != nil && r.Base.Err != nil {
		return r.Base.Err
	}
	dir := filepath.Join(r.OutputDir, r.channel.ID)
	for day, data := range r.pending {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		f, err := os.OpenFile(filepath.Join(dir, day+".json"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		_, err = f.Write(data)
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	clear(r.pending)
	return nil
}

func (r *channelReader) closeFiles() error {
	for day := range r.days {
		r.pending[day] = append(r.pending[day], "\n]\n"...)
	}
	return r.flushRecords()
}
