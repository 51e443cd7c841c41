package main

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/postern/postern/journal"
)

func init() { suites["journal"] = benchJournal }

// journalData has its fields in the order that a program would give them, not in canonical order.
type journalData struct {
	Outcome string `json:"outcome"`
	Rule    string `json:"rule"`
	Digest  string `json:"digest"`
	Policy  string `json:"policy"`
	Count   int    `json:"count"`
}

// journalEntries returns entries of about 300 bytes of JSON, before chaining.
func journalEntries(b *Bench) []journal.Entry {
	r := b.Rand()
	digest := func() string {
		sum := make([]byte, 32)
		for i := range sum {
			sum[i] = byte(r.Uint32())
		}
		return hex.EncodeToString(sum)
	}
	entries := make([]journal.Entry, 1024)
	for i := range entries {
		channel := fmt.Sprintf("C%04d", r.IntN(50))
		entries[i] = journal.Entry{
			Kind: "decision", ID: fmt.Sprintf("%s:1736071200.%06d", channel, i), Channel: channel, User: fmt.Sprintf("U%04d", r.IntN(500)),
			Data: journalData{"deny", "no-etc", digest(), digest(), r.IntN(10)},
		}
	}
	return entries
}

func benchJournal(b *Bench) error {
	entries := journalEntries(b)
	encoded := make([][]byte, len(entries)) // the peers are not charged for encoding
	for i, e := range entries {
		encoded[i] = append(must(json.Marshal(e)), '\n')
	}
	ours := func(writers, each int) Side {
		return Side{"postern", func() (Figures, error) {
			path := filepath.Join(b.Dir(), "journal.jsonl")
			w := must(journal.Open(path, journal.Options{}))
			figures := timeAppends(writers, each, func(i int) error { return w.Append(context.Background(), entries[i%len(entries)]) })
			panicIfError(w.Close())
			return figures, verifyJournal(path, writers*each)
		}}
	}

	const writers = 64
	each := b.Size(500)
	err := b.Compare("Journal: durable appends, 64 writers", "2x Tessera awaiting publication", ours(writers, each),
		tesseraSide(b, encoded, writers, max(1, each/25), true), tesseraSide(b, encoded, writers, each/5+1, false))
	if err != nil {
		return err
	}

	each = b.Size(3000)
	bare := Side{"write and fsync", func() (Figures, error) {
		f := must(os.Create(filepath.Join(b.Dir(), "bare")))
		defer f.Close()
		return timeAppends(1, each, func(i int) error {
			must(f.Write(encoded[i%len(encoded)]))
			return f.Sync()
		}), nil
	}}
	if err := b.Compare("Journal: one writer", "at most 1.3x its time: a ratio of 0.77 or more", ours(1, each), bare); err != nil {
		return err
	}
	return benchJournalReads(b, entries)
}

func timeAppends(writers, each int, add func(i int) error) Figures {
	var wg sync.WaitGroup
	start := time.Now()
	for writer := range writers {
		wg.Go(func() {
			for i := range each {
				panicIfError(add(writer*each + i))
			}
		})
	}
	wg.Wait()
	return Figures{"append, µs": time.Since(start).Seconds() * 1e6 / float64(writers*each)}
}

func verifyJournal(path string, entries int) error {
	report, err := journal.Verify(context.Background(), path, journal.VerifyOptions{})
	if err == nil && report.Entries != uint64(entries) {
		err = fmt.Errorf("the journal holds %d entries, not %d", report.Entries, entries)
	}
	return err
}

func benchJournalReads(b *Bench, entries []journal.Entry) error {
	const perSeal = 8
	ctx, dir := context.Background(), b.Dir()
	path := filepath.Join(dir, "journal.jsonl")
	w := must(journal.Open(path, journal.Options{}))
	n := 0
	for ; n < b.Size(1_000_000); n += perSeal {
		panicIfError(w.Append(ctx, entries[n%len(entries):][:perSeal]...))
	}
	panicIfError(w.Close())

	timed := func(f func()) float64 {
		start := time.Now()
		f()
		return time.Since(start).Seconds() * 1e3
	}
	read := func(q journal.Query) func() {
		return func() {
			for _, err := range journal.Read(ctx, path, q) {
				panicIfError(err)
			}
		}
	}
	ours := Side{"postern", func() (Figures, error) {
		debug.FreeOSMemory()
		var peak uint64
		opts := journal.VerifyOptions{Progress: func(int64, int64) { peak = max(peak, readRetainedMemory()) }}
		figures := Figures{"verify, ms": timed(func() { must(journal.Verify(ctx, path, opts)) })}
		figures["verify, MB held by this process"] = float64(peak) / 1e6
		figures["open, ms"] = timed(func() { panicIfError(must(journal.Open(path, journal.Options{})).Close()) })
		figures["page from the middle, ms"] = timed(read(journal.Query{Backward: true, Before: uint64(n / 2), Limit: 100}))
		figures["search all for an id, ms"] = timed(read(journal.Query{ID: "C0001:1736071299.000001"}))
		return figures, nil
	}}
	sum := Side{"sha256sum", func() (figures Figures, err error) {
		cmd := exec.Command("sha256sum", must(filepath.Glob(filepath.Join(dir, "journal*.jsonl")))...)
		return Figures{"verify, ms": timed(func() { panicIfError(cmd.Run()) })}, nil
	}}
	if err := verifyJournal(path, n); err != nil {
		return err
	}
	work := fmt.Sprintf("Journal: verify %d entries, %d a seal, on %d cores", n, perSeal, runtime.GOMAXPROCS(0))
	return b.Compare(work, "at most 4x its time: a ratio of 0.25 or more; in 50 MB", ours, sum)
}

// readRetainedMemory is what the Go runtime has taken from the system and not given back.
func readRetainedMemory() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
