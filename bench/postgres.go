package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/store/postgres"
)

func init() {
	suites["postgres"], suites["postgres-claim"], suites["postgres-turn"] = withPostgres(postgresOutbox), withPostgres(postgresClaim), withPostgres(postgresTurn)
}

// withPostgres starts one PostgreSQL, with its default durability, on the benchmark's disk.
func withPostgres(suite func(*Bench, *pgtest.Server) error) func(*Bench) error {
	return func(b *Bench) error {
		panicIfError(os.Chmod(b.dir, 0o711)) //nolint:gosec // under root, the server runs as another user
		server, err := pgtest.Start(must(filepath.Abs(b.dir)), "shared_buffers=512MB")
		if err != nil {
			return err
		}
		defer server.Close()
		return suite(b, server)
	}
}

func postgresOutbox(b *Bench, server *pgtest.Server) (err error) {
	ctx := context.Background()
	for name, l := range buildLoads(b) {
		err = errors.Join(err, b.Compare("Outbox on PostgreSQL, enqueued "+name, "2x",
			Side{"Postern", func() (Figures, error) { return l.onPostern(must(postgres.Open(ctx, must(server.Fresh())))) }},
			Side{"River", func() (Figures, error) {
				pool := must(pgxpool.New(ctx, must(server.Fresh())+"&pool_max_conns=20"))
				defer pool.Close()
				return onRiver(l, riverpgxv5.New(pool))
			}}))
	}
	return err
}

// postgresClaim has two hosts claim in turn, so that neither can use its cache.
func postgresClaim(b *Bench, server *pgtest.Server) error {
	ctx := context.Background()
	side := func(lanes, perLane int) Side {
		url := must(server.Fresh())
		db := must(postgres.Open(ctx, url))
		defer db.Close()
		var messages []outbox.Message
		for i := range lanes * perLane {
			messages = append(messages, outbox.Message{Lane: fmt.Sprint("C0OPS:", i/perLane), Key: fmt.Sprint(i), Body: make([]byte, 200)})
			if len(messages) == 2000 || i == lanes*perLane-1 {
				must(db.Queue("out").Put(ctx, "", messages...))
				messages = nil
			}
		}
		return Side{fmt.Sprintf("%d rows in %d threads", lanes*perLane, lanes), func() (Figures, error) {
			var hosts [2]outbox.Store
			for i := range hosts {
				db := must(postgres.Open(ctx, url))
				defer db.Close()
				panicIfError(db.Join(ctx, fmt.Sprint(i), time.Hour))
				hosts[i] = db.Queue("out")
			}
			times := make([]float64, 200)
			for i := range times {
				start := time.Now()
				claims, _, err := hosts[i%2].Claim(ctx, fmt.Sprint(i%2), 1)
				if times[i] = float64(time.Since(start).Microseconds()); len(claims) != 1 {
					return nil, errors.Join(errors.New("nothing was claimed"), err)
				}
				if _, _, err = hosts[i%2].Finish(ctx, claims[0], outbox.Outcome{State: outbox.Pending}); err != nil {
					return nil, err
				}
			}
			return Figures{"a claim, µs": computeMedian(times)}, nil
		}}
	}
	return b.Compare("Claim on PostgreSQL, with rows waiting", "flat", side(100, 10), side(1000, b.Size(1000)), side(b.Size(100_000), 10))
}

// postgresTurn runs the echo bot on hosts that share one database.
func postgresTurn(b *Bench, server *pgtest.Server) error {
	ctx, hostbot := context.Background(), goBuild(b, ".", "./hostbot")
	admin := must(pgx.Connect(ctx, server.URL()))
	defer admin.Close(ctx)
	written := func() (bytes float64) {
		panicIfError(admin.QueryRow(ctx, `SELECT pg_current_wal_lsn() - '0/0'`).Scan(&bytes))
		return bytes
	}
	readServerCPUTime := func() (total float64) {
		for _, pid := range must(pgx.CollectRows(must(admin.Query(ctx, `SELECT pid FROM pg_stat_activity`)), pgx.RowTo[int])) {
			total += readCPUTime(pid)
		}
		return total
	}
	countTransactions := func() (count float64) {
		panicIfError(admin.QueryRow(ctx, `SELECT pg_snapshot_xmax(pg_current_snapshot())::text::float8`).Scan(&count))
		return count
	}
	text := func(i int) string { return fmt.Sprintf("Is deploy %d through yet, and did the checks pass?", i) }
	side := func(hosts int) Side {
		return Side{fmt.Sprint(hosts, " host(s)"), func() (Figures, error) {
			url := must(server.Fresh())
			command := []string{hostbot, url, fmt.Sprint(hosts)}
			return withBotProcess(b, command, "{}", func(r *botProcess) (Figures, error) {
				for r.sim.Sockets() < hosts {
					time.Sleep(10 * time.Millisecond)
				}
				time.Sleep(2 * time.Second) // the first scans are over
				n, log := b.Size(300), written()
				trips, err := r.measureRoundTrips(n, text)
				if err != nil {
					return nil, err
				}
				figures := Figures{"alone: round trip, µs": computeMedian(trips), "alone: bytes of WAL": (written() - log) / float64(n)}
				n, cpu, serverCPU, transactionCount, start := b.Size(10), r.readCPUTime(), readServerCPUTime(), countTransactions(), time.Now()
				err = r.runConcurrentThreads(200, n, text)
				each := float64(200 * n)
				figures["200 threads: a turn, µs"], figures["200 threads: µs of the hosts' CPU"] = float64(time.Since(start).Microseconds())/each, (r.readCPUTime()-cpu)/each
				figures["200 threads: µs of PostgreSQL's CPU"], figures["200 threads: commits a turn"] = (readServerCPUTime()-serverCPU)/each, (countTransactions()-transactionCount)/each
				var stored float64
				_, schema, _ := strings.Cut(url, "search_path=")
				panicIfError(admin.QueryRow(ctx, `SELECT pg_total_relation_size($1::text::regclass)`, schema+".postern_items").Scan(&stored))
				figures["bytes stored, before a vacuum"] = stored / (each + float64(len(trips)))
				return figures, err
			})
		}}
	}
	return b.Compare("A turn on PostgreSQL", "none", side(1), side(3))
}
