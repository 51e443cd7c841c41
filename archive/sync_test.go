package archive_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/slackio/slacksim"
)

type syncFixture struct {
	*testing.T
	sim  *slacksim.Server
	dir  string
	opts archive.SyncOptions
}

func newSyncFixture(t *testing.T) *syncFixture {
	sim, err := slacksim.Start(slacksim.Config{PageSize: 2})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	sim.AddChannel(slacksim.Channel{ID: "C1", Name: "general"})
	return &syncFixture{t, sim, t.TempDir(), archive.SyncOptions{BotToken: slacksim.BotToken, APIURL: sim.APIURL(), Workspace: "acme", Logger: slog.New(slog.DiscardHandler)}}
}

// runSync returns the result, and its counts as "added edited deleted".
func (f *syncFixture) runSync() (*archive.SyncResult, string) {
	result, err := archive.Sync(ctx, f.dir, f.opts)
	require.NoError(f, err)
	_, err = archive.Verify(ctx, f.dir)
	require.NoError(f, err)
	return result, fmt.Sprint(result.Added, result.Edited, result.Deleted)
}

func (f *syncFixture) assertSync(expectedCounts string) *archive.SyncResult {
	f.Helper()
	result, counts := f.runSync()
	assert.Equal(f, expectedCounts, counts)
	return result
}

func (f *syncFixture) listTexts(audience archive.Audience) string {
	results, err := openArchive(f.T, f.dir).List(ctx, archive.ListQuery{Sort: archive.Oldest, Audience: audience})
	require.NoError(f, err)
	return strings.Join(getTexts(results.Results), " ")
}

// newExport returns an export of the simulated workspace with the given records in #general.
func (f *syncFixture) newExport(name string, records ...string) archive.Source {
	return newExport(records...).withFiles(exportFiles{"users.json": `[{"id":"U1","team_id":"T0SIM"}]`}).writeZIP(f, name)
}

func TestSyncAppliesRepliesEditsDeletionsAndMemberships(t *testing.T) {
	f := newSyncFixture(t)
	f.sim.AddChannel(slacksim.Channel{ID: "G1", Name: "secret", Private: true, Members: []string{"U1", "U2"}})
	f.sim.AddChannel(slacksim.Channel{ID: "C9", Name: "uninvited", WithoutBot: true})
	f.sim.Say("C9", "U2", "unread")
	f.sim.Say("G1", "U1", "private")
	root, other, single := f.sim.Say("C1", "U1", "root"), f.sim.Say("C1", "U1", "other"), f.sim.Say("C1", "U1", "single")
	reply, onlyReply := f.sim.Reply(root, "U2", "reply"), f.sim.Reply(other, "U2", "only")
	f.sim.Reply(root, "U2", "broadcast", slacksim.Broadcast())
	first := f.assertSync("7 0 0")
	member := archive.Audience{Person: "U2", Private: true}
	assert.Equal(t, "private root other single reply only broadcast", f.listTexts(member))
	assert.Equal(t, "root other single reply only broadcast", f.listTexts(archive.Audience{}))

	unchanged := f.assertSync("0 0 0")
	assert.Equal(t, []any{false, first.Generation}, []any{unchanged.Changed, unchanged.Generation})

	require.NoError(t, f.sim.Edit(reply, "edited"))
	for _, m := range []slacksim.Message{single, onlyReply, root} {
		require.NoError(t, f.sim.Delete(m))
	}
	f.sim.Reply(root, "U1", "late")
	f.assertSync("1 1 3")
	assert.Equal(t, "private other edited broadcast late", f.listTexts(member))
	assert.Equal(t, other.TS, *getVersions(t, openArchive(t, f.dir), onlyReply.TS).Message.ThreadTS)

	f.sim.Kick("G1", "U2")
	assert.True(t, f.assertSync("0 0 0").Changed)
	assert.Equal(t, "other edited broadcast late", f.listTexts(member))
}

func TestSyncWindowLimitsDeletionsButNotNewReplies(t *testing.T) {
	f := newSyncFixture(t)
	root, old, quiet := f.sim.Say("C1", "U1", "root"), f.sim.Say("C1", "U1", "old"), f.sim.Say("C1", "U1", "quiet")
	f.sim.Reply(quiet, "U1", "answered")
	f.assertSync("4 0 0")
	f.opts.Window = time.Microsecond
	require.NoError(t, f.sim.Delete(old))
	f.sim.Reply(root, "U1", "late")
	callCount := f.sim.Calls("conversations.replies")
	f.assertSync("1 0 0")
	assert.Equal(t, 1, f.sim.Calls("conversations.replies")-callCount, "an unchanged old thread is not read")
}

func TestSyncReconcilesWithExports(t *testing.T) {
	f := newSyncFixture(t)
	older := f.newExport("older.zip", messageJSON("1.000000", "ancient"))
	ingested := ingestExports(t, f.dir, older)
	kept, deleted := f.sim.Say("C1", "U1", "before"), f.sim.Say("C1", "U1", "deleted")
	f.assertSync("2 0 0")
	require.NoError(t, f.sim.Edit(kept, "after"))
	require.NoError(t, f.sim.Delete(deleted))
	f.assertSync("0 1 1")
	for i := range archive.MaxStatusSyncs {
		f.sim.Say("C1", "U1", "")
		assert.Len(t, f.assertSync("1 0 0").Removed, 1, i)
	}
	all, err := archive.Generations(f.dir)
	require.NoError(t, err)
	require.Len(t, all, 1+archive.DefaultSyncKeep)
	assert.Equal(t, ingested.Generation, all[0].Generation)
	assert.True(t, ingestExports(t, f.dir, older).Reused)

	result := ingestExports(t, f.dir, older, f.newExport("later.zip", messageJSON(kept.TS, "before"), messageJSON(deleted.TS, "deleted")))
	assert.Equal(t, []any{1, 13, 0}, []any{result.Read, result.Counts.Messages, len(result.Dropped)})
	assert.Equal(t, "ancient after", strings.TrimSpace(f.listTexts(archive.Audience{})))
	status, err := openArchive(t, f.dir).Status(ctx, archive.Audience{})
	require.NoError(t, err)
	assert.Equal(t, []int{14, 12, 3}, []int{status.Counts.Exports, len(status.Sources), status.Sources[1].Ordinal})

	f.opts.Keep = 1
	assert.Len(t, f.assertSync("0 0 0").Removed, 3)
}

func TestSyncInfersNoDeletionFromARefusedRead(t *testing.T) {
	f := newSyncFixture(t)
	f.sim.Reply(f.sim.Say("C1", "U1", "root"), "U1", "reply")
	f.assertSync("2 0 0")
	for _, c := range [][2]string{
		{"conversations.replies", "not_allowed_token_type"}, {"conversations.replies", "thread_not_found"},
		{"conversations.history", "not_in_channel"}, {"conversations.members", "channel_not_found"},
	} {
		f.sim.Inject(c[0], 1, slacksim.Refuse(c[1]))
		assert.Contains(t, strings.Join(f.assertSync("0 0 0").Problems, ""), c[1])
	}
}

func TestSyncResumesWithoutRepeatingRequests(t *testing.T) {
	f := newSyncFixture(t)
	for i := range 6 {
		f.sim.Say("C1", "U1", fmt.Sprint(i))
	}
	interrupt := func() {
		cancelled, cancel := context.WithCancel(ctx)
		opts := f.opts
		opts.Progress = func(archive.SyncProgress) { cancel() }
		_, err := archive.Sync(cancelled, f.dir, opts)
		require.ErrorIs(t, err, context.Canceled)
	}
	interrupt()
	assert.True(t, f.assertSync("6 0 0").Resumed)
	assert.Equal(t, 3, f.sim.Calls("conversations.history"))

	interrupt()
	f.sim.Inject("conversations.history", 1, slacksim.Refuse("invalid_cursor"))
	assert.False(t, f.assertSync("0 0 0").Resumed)

	// The saved page predates this export's message, so it must not be used to infer a deletion.
	interrupt()
	ingestExports(t, f.dir, f.newExport("later.zip", messageJSON(f.sim.Say("C1", "U1", "new").TS, "new")))
	f.assertSync("0 0 0")
}

func TestSyncDoesNotWidenAccessInAnOrganization(t *testing.T) {
	f := newSyncFixture(t)
	ingestExports(t, f.dir, exportFiles{
		"channels.json": `[{"id":"C0","name":"all"}]`, "teams/eng/users.json": `[{"id":"U1","team_id":"T0SIM"}]`,
		"teams/eng/channels.json": `[{"id":"C1","name":"general"},{"id":"C3","name":"builds"}]`,
	}.withDays("all", "teams/eng/builds").writeZIP(t, "grid.zip"))
	f.sim.AddChannel(slacksim.Channel{ID: "C3", Name: "builds", WithoutBot: true})
	f.sim.Say("C1", "U1", "synced")
	f.assertSync("1 0 0")
	assert.Equal(t, "in builds synced", f.listTexts(archive.Audience{Person: "U1"}))
	assert.Equal(t, "in builds in all synced", f.listTexts(archive.Audience{}), "the token does not list another workspace's channels")
}

func TestSyncRejectsInvalidSettings(t *testing.T) {
	f := newSyncFixture(t)
	for expected, change := range map[string]func(*archive.SyncOptions){
		"expected a bot token":  func(o *archive.SyncOptions) { o.BotToken = slacksim.AppToken },
		"check SLACK_BOT_TOKEN": func(o *archive.SyncOptions) { o.BotToken += "x" },
		"invalid SLACK_API_URL": func(o *archive.SyncOptions) { o.APIURL = "ftp" + strings.TrimPrefix(o.APIURL, "http") },
		"invalid Keep":          func(o *archive.SyncOptions) { o.Keep = -1 },
		"invalid Window":        func(o *archive.SyncOptions) { o.Window = -1 },
	} {
		opts := f.opts
		change(&opts)
		_, err := archive.Sync(ctx, f.dir, opts)
		assert.ErrorContains(t, err, expected)
	}
	f.sim.SetScopes("channels:read")
	_, err := archive.Sync(ctx, f.dir, f.opts)
	assert.ErrorContains(t, err, "add the scope users:read")
	ingestExports(t, f.dir, newExport().writeZIP(t, "a.zip"))
	_, err = archive.Sync(ctx, f.dir, f.opts)
	assert.ErrorContains(t, err, "another workspace (T0SIM, not T1)")
}

// roundTripFunc is an in-process transport, so its requests open no connection.
type roundTripFunc func(*http.Request) (status int, retryAfter, body string)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) {
	status, retryAfter, body := f(r)
	return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}, "Location": {"/moved"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func TestSyncWaitsAndRetries(t *testing.T) {
	for _, c := range []struct {
		status           int
		retryAfter, body string
		failures         int
		delay            time.Duration
		expectedError    string
	}{
		{429, "45", "", 7, 315 * time.Second, ""}, {200, "", `{"error":"ratelimited"}`, 1, 30 * time.Second, ""},
		{503, "", "", 2, 3 * time.Second, ""}, {200, "", "<html>", 9, 15 * time.Second, "failed 5 times"},
		{307, "", "", 9, 15 * time.Second, "HTTP status 307"}, {200, "", `{"ok":true,"has_more":true}`, 1, 0, "no new cursor"},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			client := &http.Client{Transport: roundTripFunc(func(r *http.Request) (int, string, string) {
				if path.Base(r.URL.Path) == "users.list" && c.failures > 0 {
					c.failures--
					return c.status, c.retryAfter, c.body
				}
				return 200, "", `{"ok":true,"team_id":"T1"}`
			})}
			_, err := archive.Sync(ctx, t.TempDir(), archive.SyncOptions{BotToken: slacksim.BotToken, APIURL: "http://127.0.0.1", HTTPClient: client, Logger: slog.New(slog.DiscardHandler)})
			assert.Contains(t, fmt.Sprint(err), cmp.Or(c.expectedError, "<nil>"))
			assert.Equal(t, c.delay, time.Since(start))
		})
	}
}
