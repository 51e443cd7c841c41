// Package chaos runs real processes on the simulated Slack, kills them at random while injecting Slack faults, and
// then counts lost, duplicated and reordered replies.
package chaos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// Config describes one run.
type Config struct {
	// Command starts a process that repeats each message in its reply.
	Command []string
	// Env is added to its environment, which names the fixture's home.
	Env []string
	// Kills and Messages give the run's length, and Uptime the longest life of a process.
	Kills, Messages int
	Uptime          time.Duration
	// Threads are spread evenly over Channels.
	Threads, Channels int
	Seed              uint64
	// Settings and Policy are members of settings.json, each followed by a comma, and the rules of access.json.
	Settings, Policy string
	// Verify, if not nil, makes further checks once every message is answered.
	Verify func(s *posterntest.Fixture, sent []slacksim.Message)
}

// A Result is what a run counted. A turn that was quarantined and retried is
// answered after later ones by design, so it does not count as out of order.
type Result struct {
	Lost, Doubled, OutOfOrder     int
	Rerun, Quarantined, Uncertain int
}

// Run fails the test unless nothing is lost, doubled or out of order.
func Run(t *testing.T, cfg Config) Result {
	s := posterntest.NewWith(t, slacksim.Config{RateLimits: true, Retries: []time.Duration{0, time.Second, 5 * time.Second}})
	channels, access := make([]string, cfg.Channels), make([]string, cfg.Channels)
	for i := range channels {
		channels[i] = s.AddChannel(slacksim.Channel{ID: fmt.Sprint("C0CHAOS", i)})
		access[i] = fmt.Sprintf(`%q: {"requireMention": true, "allowFrom": [%q]}`, channels[i], posterntest.Member)
	}
	s.WriteAccess(`"policy": ` + cmp.Or(cfg.Policy, "[]") + `, "channels": {` + strings.Join(access, ",") + `}`)
	s.WriteFile(home.Settings, `{`+cfg.Settings+`"settleMs": 1000}`)
	logs, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer logs.Close()
	start := func() (kill func()) {
		cmd := exec.Command(cfg.Command[0], cfg.Command[1:]...)
		cmd.Env, cmd.Dir, cmd.Stderr = append([]string{"POSTERN_HOME=" + s.Home}, cfg.Env...), filepath.Dir(logs.Name()), logs
		require.NoError(t, cmd.Start())
		return sync.OnceFunc(func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
			assert.False(t, cmd.ProcessState.Exited(), "the process ended by itself: %s", readTail(logs.Name()))
		})
	}
	kill := start()
	defer func() { kill() }()
	s.Ctx = newTimeoutContext(t, time.Minute)
	require.NoError(t, s.WaitConnected(s.Ctx), readTail(logs.Name()))
	s.Hook(Faults(cfg.Seed))

	random := rand.New(rand.NewPCG(cfg.Seed, 1))
	talk := NewWorkload(s, random, channels...)
	for round := range cfg.Kills {
		n := cfg.Messages*(round+1)/cfg.Kills - len(talk.Sent)
		uptime := time.Duration(random.Int64N(int64(cfg.Uptime)))
		for range n {
			time.Sleep(uptime / time.Duration(n))
			talk.SendMessage(random.IntN(cfg.Threads))
		}
		time.Sleep(time.Duration(random.Int64N(int64(4 * time.Millisecond))))
		kill()
		kill = start()
	}

	s.Heal()
	s.Ctx = newTimeoutContext(t, 5*time.Minute+time.Duration(cfg.Messages)*time.Second/2)
	operator := s.Open(nil)
	talk.Drain(operator)
	kill()
	result := talk.Count(s.ReadJournal(""))
	assert.Zero(t, result.Lost+result.Doubled+result.OutOfOrder, "%+v with seed %d\n%s", result, cfg.Seed, readTail(logs.Name()))

	if cfg.Verify != nil {
		cfg.Verify(s, talk.Sent)
	}

	// Opening the journal moves to a tail file what the last kill may have torn.
	require.NoError(t, s.Open(nil).Close())
	_, err = journal.Verify(s.Ctx, filepath.Join(s.Home, home.Journal), journal.VerifyOptions{})
	require.NoError(t, err)
	return result
}

func readTail(path string) string {
	data, _ := os.ReadFile(path)
	return string(data[max(0, len(data)-2000):])
}

// Faults makes about one call in twelve go wrong.
func Faults(seed uint64) func(slacksim.Call) slacksim.Fault {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 2))
	faults := []slacksim.Fault{slacksim.LostAnswer(), slacksim.LostAnswer().NoEcho(), slacksim.LostAnswer().LateEcho(300 * time.Millisecond),
		slacksim.LateEffect(300 * time.Millisecond), slacksim.ServerError(503), {Hangup: true}, {Delay: 50 * time.Millisecond}}
	return func(c slacksim.Call) slacksim.Fault {
		mu.Lock()
		defer mu.Unlock()
		switch n := random.IntN(1000); {
		case !strings.HasPrefix(c.Method, "chat.") && c.Method != "conversations.replies":
		case n < 1:
			return slacksim.RateLimit(time.Second)
		case n < 80 && (c.Method != "conversations.replies" || n < 10):
			return faults[random.IntN(len(faults))]
		}
		return slacksim.Fault{}
	}
}

// A Workload generates the users' messages of a run.
type Workload struct {
	// Sent holds the messages, by their number.
	Sent     []slacksim.Message
	s        *posterntest.Fixture
	random   *rand.Rand
	roots    map[int]slacksim.Message
	channels []string
}

// NewWorkload returns a Workload that has sent nothing.
func NewWorkload(s *posterntest.Fixture, random *rand.Rand, channels ...string) *Workload {
	return &Workload{s: s, channels: channels, random: random, roots: map[int]slacksim.Message{}}
}

// SendMessage writes the next message in a thread. It begins and ends with a mark, and
// one in ten is so long that the marks of its echo land in two messages.
func (k *Workload) SendMessage(thread int) {
	n, filler := len(k.Sent), ""
	if k.random.IntN(10) == 0 {
		filler = strings.Repeat("and so on ", 500)
	}
	text := fmt.Sprintf("mark%d. %smark%d.", 2*n, filler, 2*n+1)
	root, ok := k.roots[thread]
	if !ok {
		k.roots[thread] = k.s.Say(k.channels[thread%len(k.channels)], posterntest.Member, slacksim.Mention+" "+text)
		k.Sent = append(k.Sent, k.roots[thread])
		return
	}
	k.Sent = append(k.Sent, k.s.Reply(root, posterntest.Member, text))
}

var marks = regexp.MustCompile(`mark(\d+)\.`)

// readMarks returns the marks in a thread's replies, in display order.
func (k *Workload) readMarks(root slacksim.Message) (numbers []int) {
	for _, reply := range k.s.Replies(root) {
		for _, match := range marks.FindAllStringSubmatch(reply.Body(), -1) {
			n, _ := strconv.Atoi(match[1])
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Drain sends !retry for each quarantined turn, until the bridge is idle and every mark has a reply, or the
// fixture's context ends.
func (k *Workload) Drain(operator *postern.Bridge) {
	for ; k.s.Ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		turns, err := admin.Of(operator).ListInbox(k.s.Ctx)
		messages, _ := admin.Of(operator).ListOutbox(k.s.Ctx)
		for _, turn := range turns {
			if turn.State == outbox.Dead && k.s.Sockets() > 0 {
				thread := state.ParsePartition(turn.Lane)
				k.s.Say(thread.Channel, posterntest.Member, "!retry", slacksim.InThread(thread.Root))
			}
		}
		// A text that is to be written once more has been delivered.
		messages = slices.DeleteFunc(messages, func(m outbox.Item) bool { return strings.HasPrefix(m.Reason, "delivered") })
		if err == nil && len(turns)+len(messages) == 0 && k.Count(nil).Lost == 0 {
			return
		}
	}
}

// findQuarantined returns the set of the ids of the turns that were quarantined.
func findQuarantined(entries []posterntest.Entry) map[string]bool {
	quarantined := map[string]bool{}
	for _, e := range entries {
		if e.Kind == audit.TurnEnd && e.Outcome != "answered" && e.Outcome != "interrupted" || e.Kind == audit.Recover && e.Outcome == "quarantined" {
			quarantined[e.ID] = true
		}
	}
	return quarantined
}

// Count compares what shows in Slack with what was sent.
func (k *Workload) Count(entries []posterntest.Entry) (r Result) {
	quarantined, uncertain := findQuarantined(entries), map[string]bool{}
	for _, e := range entries {
		switch {
		case e.Kind == audit.Recover && e.Outcome == "rerun":
			r.Rerun++
		case e.Kind == audit.Delivery && e.Outcome == "uncertain":
			uncertain[e.Key] = true
		}
	}
	r.Quarantined, r.Uncertain = len(quarantined), len(uncertain)
	times := make([]int, 2*len(k.Sent))
	for root := range maps.Values(k.roots) {
		last := -1
		for _, n := range k.readMarks(root) {
			times[n]++
			if m := k.Sent[n/2]; quarantined[m.Channel+":"+m.TS] {
				continue
			}
			if n < last && entries != nil {
				r.OutOfOrder++
				k.s.T.Logf("mark %d of %s shows after mark %d", n, k.Sent[n/2].TS, last)
			}
			last = max(last, n)
		}
	}
	for n := range k.Sent {
		if min(times[2*n], times[2*n+1]) == 0 {
			r.Lost++
		} else if max(times[2*n], times[2*n+1]) > 1 {
			r.Doubled++
		}
	}
	return r
}

func newTimeoutContext(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}
