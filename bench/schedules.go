package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/internal/usage"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/slackio/slacksim"
	"github.com/postern/postern/store/sqlite"
)

func init() { suites["schedules"] = benchSchedules }

const usageDayCount = 365

// runConcurrently calls task with each index below count, so that the calls share commits.
func runConcurrently(count int, task func(index int)) {
	var group sync.WaitGroup
	for index := range count {
		group.Go(func() { task(index) })
	}
	group.Wait()
}

// createScheduledHome returns a home with jobCount jobs, none due for ten hours, and turnsPerDay turns on each day of the last year.
func createScheduledHome(b *Bench, jobCount, turnsPerDay int) home.Dir {
	ctx, dir, random := context.Background(), must(home.Find(b.Dir())), b.Rand()
	panicIfError(os.WriteFile(dir.Path(home.Access), []byte(`{"allowFrom": ["U0ONE"], "channels": {"C0OPS": {}}, "postTo": ["C0OPS"]}`), 0o600))
	panicIfError(os.WriteFile(dir.Path(home.Settings), []byte(`{"budgets": [{"by": "user", "period": "day", "cost": 100}]}`), 0o600))
	bridge := must(postern.Open(ctx, dir.Path(), nil))
	runConcurrently(jobCount, func(index int) {
		must(bridge.Schedules().Add(ctx, postern.Job{Name: fmt.Sprint("job", index), Prompt: "List last night's failed builds, and name their owners.",
			Cron: fmt.Sprintf("%d %d * * *", index%60, (time.Now().UTC().Hour()+12)%24), Zone: "UTC", Channel: "C0OPS", User: "U0ONE"}))
	})
	panicIfError(bridge.Close())

	db := must(sqlite.Open(ctx, dir.Path(home.Database)))
	recorder := must(txn.NewRecorder(func() (txn.Journal, error) {
		writer, err := journal.Open(dir.Path(home.Journal), journal.Options{})
		return txn.FileJournal{Writer: writer}, err
	}, gate.NewFirewall()))
	manager, now := txn.NewManager((*sqlstore.DB)(db), recorder, func() string { return "" }, slog.Default()), time.Now()
	delivery.New(delivery.Config{Txn: manager})
	service := &usage.Service{Txn: manager, Rules: config.NewStaticLoader("", must(config.NewRules(nil, nil))),
		GetProfileName: func() string { return "" }, GetTime: func(*sqlstore.Tx) time.Time { return now }}
	for day := range usageDayCount {
		now = time.Now().UTC().AddDate(0, 0, -day)
		addresses := make([]state.Address, turnsPerDay)
		for index := range addresses {
			addresses[index] = state.Address{Turn: fmt.Sprint(day, "/", index), User: fmt.Sprint("U", random.IntN(turnsPerDay)),
				Channel: fmt.Sprint("C", random.IntN(1+turnsPerDay/10)), Schedule: fmt.Sprint("job", random.IntN(jobCount))}
		}
		runConcurrently(turnsPerDay, func(index int) {
			panicIfError(service.Record(ctx, addresses[index], usage.Report{InputTokens: 900, OutputTokens: 100, Cost: 0.01, Currency: "USD"}))
		})
	}
	panicIfError(errors.Join(recorder.Close(), db.Close()))
	return dir
}

// benchSchedules compares the real binary on a full home with the same on one that has a tenth of its data.
func benchSchedules(b *Bench) error {
	binary, ctx := goBuild(b, "..", "./cmd/postern"), context.Background()
	sim := must(slacksim.Start(slacksim.Config{}))
	defer sim.Close()
	newSide := func(name string, jobCount, turnsPerDay int) Side {
		dir := createScheduledHome(b, jobCount, turnsPerDay)
		return Side{name, func() (Figures, error) {
			process, stop := startConsoleProcess(binary, dir, sim)
			defer stop()
			time.Sleep(3 * time.Second)
			figures, api := Figures{"memory, idle, MB": process.readMegabytes("VmRSS")}, must(endpoint.Find(dir))
			timeRequest := func(figure, path string, response any) {
				began := time.Now()
				body := must(api.Call(ctx, http.MethodGet, "/api/v1/"+path, nil))
				figures[figure+", ms"] = time.Since(began).Seconds() * 1000
				panicIfError(json.Unmarshal(body, response))
			}
			for _, by := range []string{"user", "channel", "agent", "schedule", "day"} {
				var report postern.UsageReport
				timeRequest("a year by "+by, "usage?by="+by+"&since="+time.Now().UTC().AddDate(0, 0, -usageDayCount-1).Format(time.DateOnly), &report)
				if expected := int64(1000 * usageDayCount * turnsPerDay); report.Total.Tokens != expected {
					return nil, fmt.Errorf("the report by %s has %d tokens, expected %d", by, report.Total.Tokens, expected)
				}
			}
			var jobs []postern.JobStatus
			timeRequest("a page of jobs", "schedules?limit=50", &jobs)
			if timeRequest("all jobs", "schedules?limit=1000000", &jobs); len(jobs) != jobCount {
				return nil, fmt.Errorf("%d jobs are listed, expected %d", len(jobs), jobCount)
			}
			return figures, nil
		}}
	}
	jobCount, turnsPerDay := b.Size(10_000), b.Size(1000)
	return b.Compare(fmt.Sprintf("%d jobs, and a year of %d turns a day", jobCount, turnsPerDay), "30 MB idle; at most 10x the time of a tenth: a ratio of 0.1 or more",
		newSide("postern", jobCount, turnsPerDay), newSide("a tenth of the data", max(jobCount/10, 1), max(turnsPerDay/10, 1)))
}
