package chaos_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/e2e/chaos"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/lease"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
	"github.com/postern/postern/store/postgres"
)

var rounds = flag.Int("rounds", 1, "how often three hosts on PostgreSQL go through every fault; above 1, their clocks differ from each other's too")

var hasRateLimits = flag.Bool("rate-limits", false, "whether Slack limits the three hosts; without limits, more turns run during the faults")

// A host is the real binary in a home of its own.
type host struct {
	*posterntest.Fixture
	binary  string
	skew    time.Duration
	process *exec.Cmd
}

// newHosts makes homes that share one Slack and one database, whose clock is a minute ahead.
func newHosts(t *testing.T, n int, binary string, via func(url string) string, server *pgtest.Server) (hosts []*host, url string) {
	url, err := server.Skewed(time.Minute)
	require.NoError(t, err)
	s := posterntest.NewWith(t, slacksim.Config{RateLimits: *hasRateLimits, Retries: []time.Duration{0, time.Minute}})
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(2+3**rounds)*time.Minute)
	t.Cleanup(cancel)
	s.Ctx = ctx
	for i := range n {
		h := &host{Fixture: s.NewHost(), binary: binary, skew: time.Duration(i-1) * time.Minute}
		h.WriteFile(home.Env, strings.Join(append(s.Env(), "POSTERN_SANDBOX=off", "POSTERN_DATABASE_URL="+via(url)), "\n"))
		h.WriteFile(home.Settings, `{"settleMs": 1000}`)
		t.Cleanup(h.killProcess)
		hosts = append(hosts, h)
	}
	return hosts, url
}

func (h *host) newCommand(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(h.Ctx, h.binary, args...)
	cmd.Dir, cmd.Env = os.TempDir(), []string{"POSTERN_HOME=" + h.Home, fmt.Sprint("SKEW=", int(h.skew.Minutes()))}
	return cmd
}

func (h *host) startProcess() {
	log, err := os.OpenFile(filepath.Join(h.Home, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(h.T, err)
	defer log.Close()
	h.process = h.newCommand("acp", "--", h.binary, "demo-agent")
	h.process.Dir, h.process.Stderr = h.T.TempDir(), log
	require.NoError(h.T, h.process.Start())
}

func (h *host) killProcess() {
	if h.process != nil {
		_, _ = h.process.Process.Kill(), h.process.Wait()
		assert.False(h.T, h.process.ProcessState.Exited(), "the process ended by itself: %s", h.readLog()[max(0, len(h.readLog())-2000):])
		h.process = nil
	}
}

func (h *host) readLog() string {
	data, _ := os.ReadFile(filepath.Join(h.Home, "log"))
	return string(data)
}

// buildSkewed builds the binary with a time.Now that is $SKEW minutes off.
func buildSkewed(t *testing.T) string {
	root, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	require.NoError(t, err)
	dir, original := t.TempDir(), filepath.Join(strings.TrimSpace(string(root)), "src", "time", "time.go")
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	const read = "sec, nsec, mono := runtimeNow()\n"
	require.Contains(t, string(source), read)
	patched := strings.NewReplacer(read, read+"sec += skew\n", "import (\n", "import (\n\"syscall\"\n").Replace(string(source)) +
		`var skew = func() int64 { s, _ := syscall.Getenv("SKEW"); n, _ := atoi(s); return 60 * int64(n) }()`
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{original: filepath.Join(dir, "time.go")}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "time.go"), []byte(patched), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	cmd := exec.CommandContext(t.Context(), "go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", dir, "./cmd/postern")
	cmd.Dir = testenv.Root()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return filepath.Join(dir, "postern")
}

func TestThreeHostsLoseDoubleAndReorderNothing(t *testing.T) {
	t.Parallel()
	server := pgtest.New(t)
	var binary string
	if *rounds > 1 {
		binary = buildSkewed(t)
	} else {
		binary = testenv.Build(t, "cmd/postern")
	}
	var cutting atomic.Bool
	var commits, cuts atomic.Int64
	hosts, url := newHosts(t, 3, binary, func(url string) string {
		return server.Cutting(t, url, func() pgtest.Cut {
			if commits.Add(1)%40 != 0 || !cutting.Load() {
				return pgtest.NoCut
			}
			return []pgtest.Cut{pgtest.CutBefore, pgtest.CutAfter}[cuts.Add(1)%2]
		})
	}, server)
	s := hosts[0].Fixture
	// A channel takes one message a second.
	channels, channelRules := make([]string, 10), []string{fmt.Sprintf(`%q: {}`, posterntest.Channel)}
	for i := range channels {
		channels[i] = s.AddChannel(slacksim.Channel{ID: fmt.Sprint("C0CHAOS", i)})
		channelRules = append(channelRules, fmt.Sprintf(`%q: {"requireMention": true, "allowFrom": [%q]}`, channels[i], posterntest.Member))
	}
	grants := newGrants(t, hosts, `"channels": {`+strings.Join(channelRules, ",")+`}`)
	for _, h := range hosts {
		h.startProcess()
	}
	s.WaitUntil("all listen", func() bool { return s.Sockets() == len(hosts) })
	s.Hook(chaos.Faults(*seed))
	cutting.Store(true)

	random := rand.New(rand.NewPCG(*seed, 1))
	talk := chaos.NewWorkload(s, random, channels...)
	// Messages come in pairs, so that two hosts hold a thread's at once.
	chat := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond) {
			thread := random.IntN(20)
			talk.SendMessage(thread)
			talk.SendMessage(thread)
		}
	}
	for round := range *rounds {
		frozen := hosts[round%len(hosts)]
		for range 4 {
			h := hosts[random.IntN(len(hosts))]
			grants.spendConcurrently()
			chat(time.Second)
			talk.SendMessage(random.IntN(20))
			time.Sleep(time.Duration(random.IntN(8000)) * time.Microsecond)
			h.killProcess()
			h.startProcess()
		}
		chat(2 * time.Second)
		s.WaitUntil("all have started", func() bool { return s.Sockets() == len(hosts) })
		require.NoError(t, frozen.process.Process.Signal(syscall.SIGSTOP))
		chat(lease.DefaultTTL + 2*time.Second)
		require.NoError(t, frozen.process.Process.Signal(syscall.SIGCONT))
		grants.spendConcurrently()
		chat(2 * time.Second)
		server.Crash()
		chat(time.Duration(1+round%2*11) * time.Second) // every other time, for longer than a lease
		require.NoError(t, server.Resume())
		chat(2 * time.Second)
	}
	t.Logf("%d of %d messages were answered while the faults went on", len(talk.Sent)-talk.Count(nil).Lost, len(talk.Sent))
	healed := time.Now()
	s.Heal()
	cutting.Store(false)
	grants.racing.Wait()

	db, err := postgres.Open(s.Ctx, url)
	require.NoError(t, err)
	defer db.Close()
	talk.Drain(s.NewHost().Open(nil, postern.WithStore(db)))
	t.Log("settled in", time.Since(healed))
	var entries []posterntest.Entry
	journals := []string{"journal", "verify"}
	for _, h := range hosts {
		h.killProcess()
		require.NoError(t, h.Open(nil, postern.WithStore(db)).Close()) // which moves to a tail file what the kill may have torn
		entries, journals = append(entries, h.ReadJournal("")...), append(journals, filepath.Join(h.Home, home.Journal))
		assert.NotContains(t, h.readLog(), pgtest.Password)
	}
	result, causes := talk.Count(entries), map[string]int{}
	for _, e := range entries {
		if e.Kind == audit.TurnEnd && e.Outcome != "answered" || e.Kind == audit.Recover {
			causes[e.Outcome+": "+e.Reason]++
		}
	}
	t.Log(causes)
	t.Logf("%d messages, %d commits cut, %d of %d grants spent: %+v", len(talk.Sent), cuts.Load(), grants.countSpent(), len(grants.granted), result)
	assert.Zero(t, result.Lost+result.Doubled+result.OutOfOrder, "%+v with seed %d", result, *seed)
	assert.Positive(t, cuts.Load())
	out, err := hosts[0].newCommand(journals...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, len(hosts), strings.Count(string(out), "ok: host"), "%s", out)
}

// grants has every host try to spend each grant at the same moment.
type grants struct {
	hosts   []*host
	sign    func(text string) string
	granted []*atomic.Int64 // how many hosts were told that they had posted
	racing  sync.WaitGroup
}

func newGrants(t *testing.T, hosts []*host, accessMembers string) *grants {
	key := filepath.Join(t.TempDir(), "key")
	run := func(args ...string) []byte {
		out, err := hosts[0].newCommand(args...).Output()
		require.NoError(t, err)
		return out
	}
	var made struct{ PublicKey string }
	require.NoError(t, json.Unmarshal(run("approve", "keygen", "ana", key, "--json"), &made))
	for _, h := range hosts {
		h.WriteAccess(fmt.Sprintf(`"postTo": [%q], "approverKeys": {"ana": %q}, %s`, posterntest.Channel, made.PublicKey, accessMembers))
	}
	return &grants{hosts: hosts, sign: func(text string) string {
		return strings.TrimSpace(string(run("approve", "--key", key, "--channel", posterntest.Channel, "--text", text)))
	}}
}

func (g *grants) spendConcurrently() {
	text, posted := fmt.Sprintf("release %d.", len(g.granted)), new(atomic.Int64)
	grant := g.sign(text)
	g.granted = append(g.granted, posted)
	for _, h := range g.hosts {
		g.racing.Go(func() {
			if h.newCommand("post", "--channel", posterntest.Channel, "--text", text, "--grant", grant).Run() == nil {
				posted.Add(1)
			}
		})
	}
}

func (g *grants) countSpent() (spent int) {
	s := g.hosts[0]
	for i, posted := range g.granted {
		shown := len(slices.DeleteFunc(s.Thread(posterntest.Channel, ""), func(m slacksim.Message) bool { return m.Body() != fmt.Sprintf("release %d.", i) }))
		assert.LessOrEqual(s.T, shown, 1, "grant %d", i)
		assert.LessOrEqual(s.T, int(posted.Load()), shown, "grant %d", i)
		spent += shown
	}
	assert.Positive(s.T, spent)
	return spent
}

func TestAThreadStaysWithItsHostAndMovesWhenThatDies(t *testing.T) {
	t.Parallel()
	hosts, _ := newHosts(t, 2, testenv.Build(t, "cmd/postern"), func(url string) string { return url }, pgtest.New(t))
	first, second := hosts[0], hosts[1]
	first.startProcess()
	require.NoError(t, first.WaitConnected(first.Ctx))
	root := first.Ask(posterntest.Member, "hello")
	first.WaitForReply(root, "hello")
	second.startProcess()
	first.WaitUntil("both listen", func() bool { return first.Sockets() == 2 })
	for range 2 { // Slack spreads the messages, and the clicks, over both sockets
		for _, text := range []string{"one", "two", "three"} {
			first.WaitForReply(first.Reply(root, posterntest.Member, text), text)
		}
		m := first.Reply(root, posterntest.Member, "delete it")
		first.ClickButton(first.WaitForCard(m, "Allow"), posterntest.Owner, "Allow")
		first.WaitForReply(m, "I deleted")
	}
	assert.NotEmpty(t, second.ReadJournal("admit"))
	assert.Empty(t, second.ReadJournal("turn"))

	first.WriteAccess(`"allowFrom": ["U0STRANGER"]`)
	for _, subcommand := range []string{"status", "doctor"} {
		out, _ := first.newCommand(subcommand).CombinedOutput() // which fails, as it should
		assert.Contains(t, string(out), second.Home+" differs", subcommand)
	}

	first.killProcess()
	died := time.Now()
	first.WaitForReply(first.Reply(root, posterntest.Member, "still there?"), "still there?")
	t.Log("served again after", time.Since(died))
	assert.NotEmpty(t, second.ReadJournal("turn"))
}
