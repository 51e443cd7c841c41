package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/slackio/slacksim"
)

func init() { suites["console"] = benchConsole }

// journalBusyDay journals so many entries in the last 23 hours, the worst case for the
// plots, and returns the first thread and one from the middle.
func journalBusyDay(dir home.Dir, entries int) (oldest, middle string) {
	const turnsPerBatch = 25
	action := json.RawMessage(`{"args":{"command":"go test ./..."},"dir":"/srv/app","tool":"Bash"}`)
	turn := []struct {
		kind string
		data audit.Data
	}{
		{audit.Admit, audit.Data{Reason: "member"}}, {audit.Turn, audit.Data{Count: 1}},
		{audit.Decision, audit.Data{Name: "Bash", Outcome: "auto_approve", Rule: "checks", Action: action}},
		{audit.Decision, audit.Data{Name: "Bash", Outcome: "require_approval", Action: action}},
		{audit.Tool, audit.Data{Name: "Bash", Outcome: "completed"}}, {audit.Send, audit.Data{Name: "reply"}},
		{audit.Delivery, audit.Data{Outcome: "delivered"}}, {audit.TurnEnd, audit.Data{Outcome: "answered"}},
	}
	batches, at := max(1, entries/len(turn)/turnsPerBatch), time.Now().Add(-23*time.Hour)
	w := must(journal.Open(dir.Path(home.Journal), journal.Options{Now: func() time.Time { return at }}))
	for n := range batches {
		var batch []journal.Entry
		for i := range turnsPerBatch {
			thread := fmt.Sprintf("%d.%06d", at.Unix(), i)
			for _, e := range turn {
				e.data.Digest = fmt.Sprintf("%064x", n)
				batch = append(batch, journal.Entry{Kind: e.kind, ID: "C0BENCH:" + thread, Channel: "C0BENCH", Thread: thread, User: "U0BENCH", Data: e.data})
			}
		}
		panicIfError(w.Append(context.Background(), batch...))
		if at = at.Add(23 * time.Hour / time.Duration(batches)); n == 0 {
			oldest = batch[0].Thread
		}
		if n == batches/2 {
			middle = batch[0].Thread
		}
	}
	panicIfError(w.Close())
	return oldest, middle
}

// startConsoleProcess runs "postern acp" on dir, and returns once its console is ready.
func startConsoleProcess(binary string, dir home.Dir, sim *slacksim.Server) (process *botProcess, stop func()) {
	cmd := exec.Command(binary, "acp", "--home", dir.Path(), "--cwd", os.TempDir(), "--", binary, "demo-agent")
	cmd.Env, cmd.Stderr = append(sim.Env(), "POSTERN_LOG_LEVEL=error", "PATH="+os.Getenv("PATH")), os.Stderr
	panicIfError(cmd.Start())
	stop = func() { panicIfError(errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait())) }
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if _, err := endpoint.Ready(context.Background(), dir); err == nil {
			return &botProcess{cmd: cmd}, stop
		} else if time.Since(began) > time.Minute {
			stop()
			panicIfError(err)
		}
	}
}

// benchConsole starts the real binary for each round, so that every page is its process's first.
func benchConsole(b *Bench) error {
	binary := goBuild(b, "..", "./cmd/postern")
	sim := must(slacksim.Start(slacksim.Config{}))
	defer sim.Close()
	dir, entries, ctx := must(home.Find(b.Dir())), b.Size(1_000_000), context.Background()
	panicIfError(os.WriteFile(dir.Path(home.Access), buildHookRules(1), 0o600))
	oldest, middle := journalBusyDay(dir, entries)

	// Each page with the requests that draw it, which are timed one after another.
	pages := [][]string{
		{"overview", "stats", "approvals", "questions", "activity?limit=8"},
		{"approvals", "approvals", "questions"},
		{"outbox", "outbox"},
		{"activity", "activity"},
		{"activity, far back", fmt.Sprint("activity?before=", entries/3)},
		{"activity, of a quiet channel", "activity?channel=C0QUIET"},
		{"threads", "threads"},
		{"policy", "policy"},
		{"settings", "config", "secrets", "credentials", "updates"},
		{"set-up", "setup"},
	}
	return b.Compare(fmt.Sprintf("the console over %d entries in one day", entries), "100 ms a page; 30 MB idle", Side{"postern", func() (Figures, error) {
		process, stop := startConsoleProcess(binary, dir, sim)
		defer stop()
		time.Sleep(2 * time.Second)
		memory := func() float64 { return process.readMegabytes("VmRSS") }
		figures, api := Figures{"memory, idle, MB": memory()}, must(endpoint.Find(dir))
		get := func(path string) []byte { return must(api.Call(ctx, http.MethodGet, "/api/v1/"+path, nil)) }
		for _, page := range pages {
			began := time.Now()
			get("status")
			for _, path := range page[1:] {
				get(path)
			}
			figures[page[0]+", ms"] = time.Since(began).Seconds() * 1000
		}
		for name, thread := range map[string]string{"the oldest thread": oldest, "a thread at midday": middle} {
			began := time.Now()
			get("status")
			var page struct {
				Events []any
				Next   int
				More   bool
			}
			for shown := 0; shown < 8; shown += len(page.Events) {
				if panicIfError(json.Unmarshal(get(fmt.Sprintf("threads/C0BENCH/%s?after=%d", thread, page.Next)), &page)); !page.More && shown+len(page.Events) < 8 {
					return nil, fmt.Errorf("%s lacks some of its 8 events", name)
				}
			}
			figures[name+", ms"] = time.Since(began).Seconds() * 1000
		}
		began := time.Now()
		var stats struct {
			Complete bool
			Total    struct{ Turns int }
		}
		for !stats.Complete {
			panicIfError(json.Unmarshal(get("stats"), &stats))
		}
		if stats.Total.Turns < entries/8*95/100 {
			return nil, fmt.Errorf("the plots count %d turns", stats.Total.Turns)
		}
		figures["plots filled, once a start, ms"], figures["memory, after all that, MB"] = time.Since(began).Seconds()*1000, memory()
		return figures, nil
	}})
}
