package continuity_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"flag"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/backup"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/store/postgres"
	"github.com/postern/postern/store/sqlite"
)

const owner, member, channel = posterntest.Owner, posterntest.Member, posterntest.Channel

var approverKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32))

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.checks", "3"), flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

// A fixture is a home with an agent that counts its turns. It authorizes the text after "run ".
type fixture struct {
	*posterntest.Fixture
	server      *pgtest.Server // nil for SQLite
	databaseURL string
	bridge      *postern.Bridge
	stop        func() error // returns the error of Run

	mu         sync.Mutex
	turnCounts map[string]int // by text
}

func newFixture(t *testing.T, server *pgtest.Server) *fixture {
	f := &fixture{Fixture: posterntest.NewUnlimited(t), server: server, turnCounts: map[string]int{}}
	f.WriteAccess(`"postTo": ["` + channel + `"], "approverKeys": {"ana": "` + approval.FormatPublicKey(approverKey.Public().(ed25519.PublicKey)) + `"}`)
	if server != nil {
		f.replaceDatabase()
	}
	return f
}

func (f *fixture) Serve(ctx context.Context, turn *postern.Turn) error {
	f.mu.Lock()
	f.turnCounts[turn.Text]++
	f.mu.Unlock()
	if command, ok := strings.CutPrefix(turn.Text, "run "); ok {
		if err := turn.Authorize(ctx, policy.Action{Tool: "Bash", Args: map[string]any{"command": command}}); err != nil {
			return err
		}
	}
	return turn.Reply(ctx, "done "+turn.Text)
}

func (f *fixture) getTurnCount(text string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.turnCounts[text]
}

func (f *fixture) getPath(name string) string { return filepath.Join(f.Home, name) }

func (f *fixture) openBridge() (b *postern.Bridge, closeBridge func()) {
	opts := []postern.Option{postern.WithLogger(slog.New(slog.DiscardHandler)), postern.WithProfile(postern.Profile{AsksFirst: true}), postern.WithSettings(postern.Settings{ShutdownGraceMs: 1})}
	if f.server == nil {
		b = f.Open(f, opts...)
		return b, func() { _ = b.Close() }
	}
	db, err := postgres.Open(f.Ctx, f.databaseURL)
	require.NoError(f.T, err)
	f.T.Cleanup(func() { _ = db.Close() })
	b = f.Open(f, append(opts, postern.WithStore(db))...)
	return b, func() { _, _ = b.Close(), db.Close() }
}

func (f *fixture) startBridge() {
	b, closeBridge := f.openBridge()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- b.Run(ctx) }()
	stop := sync.OnceValue(func() error { cancel(); defer closeBridge(); return <-done })
	f.bridge, f.stop = b, stop
	f.T.Cleanup(func() { _ = stop() })
	_, err := b.Ready(f.Ctx)
	require.NoError(f.T, err)
	f.WaitUntil("a socket is open", func() bool { return f.getStatus().Connected })
}

func (f *fixture) getStatus() postern.Status {
	status, err := f.bridge.Status(f.Ctx)
	require.NoError(f.T, err)
	return status
}

func (f *fixture) waitUntilIdle() {
	f.WaitUntil("no event, turn or message is pending", func() bool {
		unacked, s := f.Unacked(), f.getStatus()
		return unacked+s.Inbox["pending"]+s.Inbox["active"]+s.Outbox["pending"]+s.Outbox["active"] == 0
	})
}

func (f *fixture) newGrantedPost(text string) postern.Post {
	post := postern.Post{Channel: channel, Text: text}
	digest, err := post.Digest()
	require.NoError(f.T, err)
	post.Grants = []string{approval.Sign(approverKey, "ana", digest, time.Now().Add(time.Hour)).String()}
	return post
}

// replaceDatabase gives the home an empty database.
func (f *fixture) replaceDatabase() {
	if f.server == nil {
		require.NoError(f.T, os.Remove(f.getPath(home.Database)))
		return
	}
	name := "d" + strings.ToLower(rand.Text())
	require.NoError(f.T, pgtest.Exec(f.server.URL(), "CREATE DATABASE "+name))
	f.databaseURL = strings.Replace(f.server.URL(), "/postgres?", "/"+name+"?", 1)
}

// saveState copies the running state, and returns two ways to restore it once the
// bridge has stopped: the database alone, and the whole home.
func (f *fixture) saveState() (restoreDatabase, restoreHome func()) {
	if f.server != nil {
		command := exec.CommandContext(f.Ctx, "pg_dump", f.databaseURL)
		command.Stderr = f.T.Output()
		dump, err := command.Output()
		require.NoError(f.T, err)
		restoreDatabase = func() {
			f.replaceDatabase()
			psql := exec.CommandContext(f.Ctx, "psql", "-q", "-v", "ON_ERROR_STOP=1", f.databaseURL)
			psql.Stdin = bytes.NewReader(dump)
			output, err := psql.CombinedOutput()
			require.NoError(f.T, err, "%s", output)
		}
		return restoreDatabase, restoreDatabase
	}
	dir, err := home.Find(f.Home)
	require.NoError(f.T, err)
	result, err := backup.Make(f.Ctx, dir, filepath.Join(f.T.TempDir(), "backup"), false)
	require.NoError(f.T, err)
	rawCopy := filepath.Join(f.T.TempDir(), home.Database)
	require.NoError(f.T, sqlite.Backup(f.getPath(home.Database), rawCopy))
	return func() {
			data, err := os.ReadFile(rawCopy)
			require.NoError(f.T, err)
			f.WriteFile(home.Database, string(data))
		}, func() {
			require.NoError(f.T, os.RemoveAll(f.Home))
			require.NoError(f.T, os.CopyFS(f.Home, os.DirFS(result.Path)))
		}
}
