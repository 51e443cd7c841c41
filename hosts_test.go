package postern_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/store/postgres"
	"github.com/postern/postern/store/sqlite"
)

// withDatabase gives a bridge a connection of its own to a PostgreSQL or an SQLite file.
func (s fixture) withDatabase(database string) postern.Option {
	open := sqlite.Open
	if strings.HasPrefix(database, "postgres:") {
		open = postgres.Open
	}
	db, err := open(s.Ctx, database)
	require.NoError(s.T, err)
	s.T.Cleanup(func() { _ = db.Close() })
	return postern.WithStore(db)
}

func (s fixture) getHostProblems(b *postern.Bridge) string {
	problems, err := admin.Of(b).ListHostProblems(s.Ctx)
	require.NoError(s.T, err)
	return strings.Join(problems, "\n")
}

func TestHostsWhoseRulesDifferAreReported(t *testing.T) {
	s := newFixture(t)
	other, file := fixture{s.NewHost()}, filepath.Join(t.TempDir(), "db")
	same, err := os.ReadFile(filepath.Join(s.Home, home.Access))
	require.NoError(t, err)
	other.WriteFile(home.Access, "\uFEFF// the same, as Notepad saves it\r\n"+strings.ReplaceAll(string(same), "\n", "\r\n"))
	_, b, _ := s.runBot(s.withDatabase(file))
	_, _, stop := other.runBot(s.withDatabase(file))
	s.WaitUntil("both are listed", func() bool { all, _ := admin.Of(b).ListHosts(s.Ctx); return len(all) == 2 })
	assert.Empty(t, s.getHostProblems(b))

	for _, change := range []string{`"allowFrom": ["U0STRANGER"]`, `"policy": [{"id": "all", "effect": "auto_approve", "match": {"tool": "Bash"}}]`} {
		s.WriteAccess(change)
		status, err := b.Status(s.Ctx)
		require.NoError(t, err)
		require.Len(t, status.Problems, 1)
		assert.Contains(t, status.Problems[0], other.Home+" differs")
	}
	stop()
	assert.Empty(t, s.getHostProblems(b))
}

func TestAHostKeepsTheEvidenceOfAShortenedJournal(t *testing.T) {
	s := newFixture(t)
	file, path := filepath.Join(t.TempDir(), "db"), filepath.Join(s.Home, home.Journal)
	run := func(messages int) (problems string) {
		_, b, stop := s.runBot(s.withDatabase(file))
		for range messages {
			s.WaitForReply(s.Ask(member, "hello"), "echo")
		}
		stop()
		defer b.Close()
		return s.getHostProblems(b)
	}
	require.Empty(t, run(0))
	short, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Empty(t, run(1))
	s.WriteFile(home.Journal, string(short))
	b := s.Open(new(scriptedBot), s.withDatabase(file))
	require.ErrorIs(t, b.Run(s.Ctx), journal.ErrLost)

	// A database of format version 1 may hold only the host's checkpoint.
	require.NoError(t, admin.Of(b).Txn.DB.Update(s.Ctx, func(tx *sqlstore.Tx) error { state.JournalHeads.Delete(tx, cluster.HostName(s.Home)); return nil }))
	require.NoError(t, os.Remove(filepath.Join(s.Home, "store.shared-revision")))
	require.Contains(t, run(3), "truncated")
	require.Contains(t, run(0), "truncated")

	b = s.Open(nil, s.withDatabase(file))
	all, err := admin.Of(b).ListHosts(s.Ctx)
	require.NoError(t, err)
	require.Error(t, admin.Of(b).ForgetHost(s.Ctx, all[0].Name, ""))
	require.ErrorContains(t, admin.Of(b).ForgetHost(s.Ctx, "nobody", "ana"), "no host")
	require.NoError(t, admin.Of(b).ForgetHost(s.Ctx, all[0].Name, "ana"))
	assert.Empty(t, s.getHostProblems(b))
	kept := s.ReadJournal(audit.Config)
	assert.Equal(t, all[0].Lost[0].Note, kept[len(kept)-2].Reason)
}

func TestHostsBeyondSlacksSocketsWorkWithoutOne(t *testing.T) {
	s := newFixture(t)
	var stops []func()
	for range 9 {
		b, stop := s.Run(new(scriptedBot))
		admin.Of(b).SetStandby(true)
		stops = append(stops, stop)
	}
	last, done := s.Open(new(scriptedBot)), make(chan error, 1)
	go func() { done <- last.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	root := s.Ask(member, "hello")
	s.WaitForReply(root, "echo hello")
	s.WaitForReply(s.Reply(root, member, "again"), "echo again")
	assert.Equal(t, 9, s.Sockets())
	s.WaitUntil("it says that it is spare", func() bool { status, _ := last.Status(s.Ctx); return status.SocketLimitReached })
	stops[0]()
	s.WaitUntil("it takes the free one", func() bool { status, _ := last.Status(s.Ctx); return status.Connected && !status.SocketLimitReached })
}

func TestAThreadKeepsItsOrderOverTwoSocketsOfWhichOneMayBeDead(t *testing.T) {
	s := newFixture(t)
	s.runBot()
	s.Silence()
	s.runBot()
	root := s.Ask(member, "0")
	expected := []string{"echo 0"}
	for i := 1; i < 5; i++ {
		s.Reply(root, member, fmt.Sprint(i))
		expected = append(expected, fmt.Sprint("echo ", i))
	}
	s.WaitUntil("all are answered", func() bool { s.Redeliver(); return len(s.Replies(root)) == len(expected) })
	assert.Equal(t, expected, s.getReplyTexts(root))
}

func TestAPrivateAnswerCrossesHostsAndIsNowhereOnTheDatabasesDisk(t *testing.T) {
	s := newFixture(t)
	server, answers := pgtest.New(t), make(chan string, 1)
	url := server.Pooled(t)
	s.Run(newAskingAgent(answers), s.withDatabase(url))
	other, _ := s.NewHost().Run(newAskingAgent(answers), s.withDatabase(url))
	admin.Of(other).SetStandby(true)
	for range 2 {
		card := s.WaitForCard(s.Ask(member, "a stored message"), "Respond privately")
		s.ClickButton(card, member, "Respond privately")
		view, err := s.WaitView(s.Ctx, member)
		require.NoError(t, err)
		for range 2 { // one on each socket
			fieldErrors, err := s.Submit(s.Ctx, view, map[string][]string{"Region": {"private-mars"}})
			require.NoError(t, err)
			assert.Equal(t, map[string]string{"region": "a private hint"}, fieldErrors)
		}
		_, err = s.Submit(s.Ctx, view, map[string][]string{"Region": {"eu-private"}})
		require.NoError(t, err)
		assert.Equal(t, "[eu-private] false <nil>", <-answers)
	}
	written := server.Written(t)
	for text, expected := range map[string]bool{"a stored message": true, `"Kind":"answer"`: true,
		"private region": false, "private-mars": false, "eu-private": false, "private hint": false} {
		assert.Equal(t, expected, strings.Contains(written, text), text)
	}
}

func TestNothingIsAcknowledgedWhileTheDatabaseIsAway(t *testing.T) {
	s := newFixture(t)
	server := pgtest.New(t)
	_, b, _ := s.runBot(s.withDatabase(server.URL()))
	root := s.Ask(member, "before")
	s.WaitForReply(root, "echo before")
	s.waitUntilIdle(b)
	server.Crash()
	s.Reply(root, member, "during")
	s.WaitUntil("it has tried", func() bool { _, err := b.Status(s.Ctx); return err != nil })
	assert.Positive(t, s.Unacked())
	s.DropSockets()
	require.NoError(t, server.Resume())
	s.WaitForReply(s.Reply(root, member, "after"), "echo after")
	assert.Equal(t, []string{"echo before", "echo during", "echo after"}, s.getReplyTexts(root))
}
