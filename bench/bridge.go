package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/postern/postern/slackio/slacksim"
)

func init() {
	suites["bridge"], suites["bridge-trip"], suites["footprint"] = throughputSuite, tripSuite, footprintSuite
}

// A botProcess is one echo bot, in a process of its own, on a fresh simulator.
type botProcess struct {
	sim     *slacksim.Server
	cmd     *exec.Cmd
	started time.Duration
	answers sync.Map // by root: chan string
}

func withBotProcess(b *Bench, command []string, settings string, measure func(*botProcess) (Figures, error)) (Figures, error) {
	r := &botProcess{sim: must(slacksim.Start(slacksim.Config{AckTimeout: time.Minute})), cmd: exec.Command(command[0], command[1:]...)}
	defer r.sim.Close()
	r.sim.AddChannel(slacksim.Channel{ID: "C0OPS"})
	defer r.sim.Subscribe(func(c slacksim.Change) {
		if answers, ok := r.answers.Load(c.Message.Thread); ok && c.Kind == slacksim.Posted && c.Message.FromBot() {
			answers.(chan string) <- c.Message.Body()
		}
	})()
	home := must(filepath.Abs(b.Dir()))
	panicIfError(os.WriteFile(filepath.Join(home, "access.json"), []byte(`{"allowFrom": ["U0ONE"], "channels": {"C0OPS": {"requireMention": false}}}`), 0o600))
	panicIfError(os.WriteFile(filepath.Join(home, "settings.json"), []byte(settings), 0o600))
	r.cmd.Env = append(r.sim.Env(), "POSTERN_HOME="+home, "PATH="+os.Getenv("PATH"), "POSTERN_LOG_LEVEL=warn", "NODE_PATH="+must(filepath.Abs("../.ci/node/node_modules")),
		"ECHOBOT_PROFILE="+os.Getenv("ECHOBOT_PROFILE"))
	r.cmd.Stderr = os.Stderr
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	// The first start makes keys and a database. The second is the one that is timed.
	for range 2 {
		if r.cmd.Process != nil {
			r.stopProcess()
			r.cmd = &exec.Cmd{Path: r.cmd.Path, Args: r.cmd.Args, Env: r.cmd.Env, Stderr: os.Stderr}
		}
		start := time.Now()
		panicIfError(r.cmd.Start())
		if err := r.sim.WaitConnected(ctx); err != nil {
			r.stopProcess()
			return nil, err
		}
		r.started = time.Since(start)
	}
	defer r.stopProcess()
	return measure(r)
}

func (r *botProcess) stopProcess() {
	_ = r.cmd.Process.Signal(os.Interrupt)
	_ = r.cmd.Wait() // Node ends by the signal
	for r.sim.Sockets() > 0 {
		time.Sleep(time.Millisecond)
	}
}

// measureRoundTrips sends n messages in one thread, each after the answer to the last, and returns the round trips in µs.
func (r *botProcess) measureRoundTrips(n int, text func(int) string) (trips []float64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	root := r.sim.Say("C0OPS", "U0ONE", text(0))
	if _, err := r.sim.WaitReply(ctx, root, nil); err != nil {
		return nil, err
	}
	answers := make(chan string, 8)
	r.answers.Store(root.TS, answers)
	for i := 1; i < n; i++ {
		start, sent := time.Now(), text(i)
		r.sim.Reply(root, "U0ONE", sent)
		for received := ""; received != sent; {
			select {
			case received = <-answers:
			case <-ctx.Done():
				return nil, fmt.Errorf("no echo of %q", sent)
			}
		}
		trips = append(trips, float64(time.Since(start).Microseconds()))
	}
	return trips, nil
}

func (r *botProcess) runConcurrentThreads(threads, n int, text func(int) string) (err error) {
	var all sync.WaitGroup
	errs := make([]error, threads)
	for i := range errs {
		all.Go(func() { _, errs[i] = r.measureRoundTrips(n, text) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// readMegabytes returns a figure of the process from /proc: VmRSS or VmHWM.
func (r *botProcess) readMegabytes(name string) float64 {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.cmd.Process.Pid)))
	return must(strconv.ParseFloat(string(regexp.MustCompile(name + `:\s+(\d+)`).FindSubmatch(status)[1]), 64)) / 1000
}

func (r *botProcess) readCPUTime() float64 { return readCPUTime(r.cmd.Process.Pid) }

// readCPUTime returns the processor time that the process pid has used, in µs.
func readCPUTime(pid int) (total float64) {
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		var ns float64
		if data, err := os.ReadFile(path); err == nil {
			must(fmt.Sscan(string(data), &ns))
		}
		total += ns / 1000
	}
	return total
}

func goBuild(b *Bench, dir, pkg string) string {
	path := must(filepath.Abs(filepath.Join(b.Dir(), filepath.Base(pkg))))
	cmd := exec.Command("go", "build", "-o", path, pkg)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, os.Stderr, append(os.Environ(), "CGO_ENABLED=0")
	panicIfError(cmd.Run())
	return path
}

func newBotSide(b *Bench, name string, command []string, settings string, measure func(*botProcess) (Figures, error)) Side {
	return Side{name, func() (Figures, error) { return withBotProcess(b, command, settings, measure) }}
}

func (b *Bench) compareWithBolt(work, target string, command []string, settings string, measure func(*botProcess) (Figures, error), more ...Side) error {
	bolt := newBotSide(b, "Bolt", []string{must(exec.LookPath("node")), "bridge_bolt.cjs"}, "", measure)
	return b.Compare(work, target, newBotSide(b, "Postern", command, settings, measure), append([]Side{bolt}, more...)...)
}

// compareEchoBots compares the echo bots on one measure. The bare one shows what the wire costs.
func (b *Bench) compareEchoBots(work, target, settings string, measure func(*botProcess, func(int) string) (Figures, error)) error {
	salt := b.Rand().Uint64()
	on := func(r *botProcess) (Figures, error) {
		return measure(r, func(i int) string {
			return fmt.Sprintf("Is deploy %d of build %x through yet, and did the checks pass?", i, salt)
		})
	}
	return b.compareWithBolt(work, target, []string{goBuild(b, ".", "./echobot")}, settings, on, newBotSide(b, "slackio alone", []string{goBuild(b, ".", "./barebot")}, "", on))
}

// countPauses returns how often in one second a busy loop is paused for over 2 ms, while the other core syncs a
// file. A virtual machine with a processor quota is paused in this way, which decides the p99 of a round trip.
func countPauses(b *Bench) (pauseCount int) {
	var syncer sync.WaitGroup
	defer syncer.Wait()
	end := time.Now().Add(time.Second)
	syncer.Go(func() {
		for time.Now().Before(end) {
			b.Fsync()
		}
	})
	for previous := time.Now(); previous.Before(end); {
		now := time.Now()
		if now.Sub(previous) > 2*time.Millisecond {
			pauseCount++
		}
		previous = now
	}
	return pauseCount
}

func tripSuite(b *Bench) error {
	fmt.Println("pauses of the machine in one second:", countPauses(b))
	return b.compareEchoBots("Bridge: round trip", "Bolt's time plus four fsyncs", "{}", func(r *botProcess, text func(int) string) (Figures, error) {
		trips, err := r.measureRoundTrips(b.Size(3000), text)
		if err != nil {
			return nil, err
		}
		trips = trips[len(trips)/3:] // Node's compiler has warmed up
		return Figures{"round trip p50, µs": computeMedian(trips), "round trip p90, µs": computeQuantile(trips, 0.9), "round trip p99, µs": computeQuantile(trips, 0.99)}, nil
	})
}

func throughputSuite(b *Bench) error {
	crowd := func(r *botProcess, text func(int) string) (Figures, error) {
		n, warm := b.Size(50), r.runConcurrentThreads(200, 5, text)
		start, cpu := time.Now(), r.readCPUTime()
		err := r.runConcurrentThreads(200, n, text)
		each := float64(200 * n)
		return Figures{"a message, µs": float64(time.Since(start).Microseconds()) / each, "a message, µs of the bot's CPU": (r.readCPUTime() - cpu) / each}, errors.Join(warm, err)
	}
	return errors.Join(b.compareEchoBots("Bridge: 200 threads, 64 turns at once as by default", "2x", "{}", crowd),
		b.compareEchoBots("Bridge: 200 threads, all at once as in Bolt", "2x", `{"maxConcurrentSessions": 200}`, crowd))
}

func footprintSuite(b *Bench) error {
	echobot, binary := []string{goBuild(b, ".", "./echobot")}, goBuild(b, "..", "./cmd/postern")
	idle := func(r *botProcess) (Figures, error) {
		time.Sleep(time.Second)
		return Figures{"start, ms": r.started.Seconds() * 1000, "idle, MB": r.readMegabytes("VmRSS")}, nil
	}
	acp := []string{binary, "acp", "--cwd", os.TempDir(), "--", binary, "demo-agent"}
	openThreads := func(name string, command []string, settings string, threadCount int, text string) Side {
		return newBotSide(b, name, command, settings, func(r *botProcess) (Figures, error) {
			for n := b.Size(threadCount); n > 0; n -= 200 {
				if err := r.runConcurrentThreads(min(n, 200), 1, func(int) string { return text }); err != nil {
					return nil, err
				}
			}
			time.Sleep(3 * time.Second)
			return Figures{"peak, MB": r.readMegabytes("VmHWM")}, nil
		})
	}
	const unlimited = `{"maxConcurrentSessions": 100000, "shutdownGraceMs": 1}`
	return errors.Join(b.compareWithBolt("Bridge: at rest, as a library", "half the memory and at most 30 MB; a fifth of the time", echobot, "{}", idle),
		b.compareWithBolt("Bridge: at rest, as postern acp with its console", "at most 30 MB", acp, "{}", idle),
		b.Compare("Bridge: 10,000 open threads", "150 MB", openThreads("answered", echobot, unlimited, 10_000, "hello"),
			openThreads("each with a turn running", echobot, unlimited, 10_000, "hold")),
		b.Compare("postern acp: after short threads", "flat", openThreads("5,000", acp, "{}", 5_000, "hello"), openThreads("50,000", acp, "{}", 50_000, "hello")))
}
