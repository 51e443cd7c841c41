package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/archive"
)

func init() { suites["archive"] = benchArchive }

//go:embed archive_baseline.py
var archiveBaseline string

// An archiveQuery is a search as both sides read it.
type archiveQuery struct {
	Text, Mode, Sort, Channel, Author string
	Prefix                            bool
	From, To                          int64
}

type archiveHit struct {
	ID    string
	Score float64
}

type archiveResponse struct {
	Seconds float64
	Hits    []archiveHit
}

// runJSON runs a program, and returns its time in seconds and its peak memory in MB.
func runJSON(cmd *exec.Cmd, into any) (seconds, megabytes float64) {
	var out, log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &log
	start := time.Now()
	panicIfError(cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				panic(fmt.Sprint(cmd.Path, ": ", err, "\n", &log))
			}
			panicIfError(json.Unmarshal(out.Bytes(), into))
			return time.Since(start).Seconds(), megabytes
		case <-time.After(20 * time.Millisecond):
			// The child's rusage would start from this process's own peak.
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if _, peak, ok := strings.Cut(string(status), "VmHWM:"); ok {
				must(fmt.Sscan(peak, &megabytes))
				megabytes /= 1024
			}
		}
	}
}

func newBaselineCommand(args ...string) *exec.Cmd {
	return exec.Command("python3", append([]string{"-c", archiveBaseline}, args...)...)
}

func benchArchive(b *Bench) error {
	dir := b.Dir()
	program, archiveDir, baselinePath := goBuild(b, "..", "./cmd/postern-archive"), filepath.Join(dir, "archive"), filepath.Join(dir, "baseline.sqlite")
	h := newSlackHistory(b, b.Size(100_000))
	exports := []string{h.writeExport(dir, 0, 0, 60), h.writeExport(dir, 1, 20, 80), h.writeExport(dir, 2, 40, 100)}
	extra := h.writeExport(dir, 3, 100, 101)

	var built archive.IngestResult
	ingest := func(args ...string) (seconds, megabytes float64) {
		return runJSON(exec.Command(program, append([]string{"ingest", "--json", "--workspace", "bench", "--archive-dir", archiveDir}, args...)...), &built)
	}
	full := func() (Figures, error) {
		panicIfError(os.RemoveAll(archiveDir))
		seconds, megabytes := ingest(exports...)
		return Figures{"ingest, s": seconds, "peak memory, MB": megabytes, "file, MB": float64(built.Bytes) / 1e6}, nil
	}
	err := b.Compare(fmt.Sprintf("Archive: ingest %d messages from three overlapping exports", h.days*h.perDay), "6x the baseline, in 256 MB",
		Side{"postern", full}, Side{"FTS5", func() (Figures, error) {
			panicIfError(os.RemoveAll(baselinePath))
			var counts archive.Counts
			seconds, megabytes := runJSON(newBaselineCommand(append([]string{"ingest", baselinePath}, exports...)...), &counts)
			if counts.Messages != built.Counts.Messages || counts.Observations != built.Counts.Observations {
				return nil, fmt.Errorf("the counts differ: %+v and %+v", built.Counts, counts)
			}
			return Figures{"ingest, s": seconds, "peak memory, MB": megabytes, "file, MB": float64(must(os.Stat(baselinePath)).Size()) / 1e6}, nil
		}})
	if err != nil {
		return err
	}
	if err := benchArchiveSearch(b, h, archiveDir, baselinePath); err != nil {
		return err
	}
	if err := benchArchiveInterfaces(b, program, archiveDir, slices.Repeat(archiveQueries(b, h)["all"], 5)); err != nil {
		return err
	}
	// Each side leaves the three exports' generation current for the other.
	adding := func(args ...string) float64 {
		base := built
		seconds, _ := ingest(args...)
		must(archive.Use(context.Background(), archiveDir, base.Generation))
		panicIfError(os.RemoveAll(filepath.Join(archiveDir, built.Path(""))))
		built = base
		return seconds
	}
	return b.Compare("Archive: add a 1% export", "a tenth of a full build, at 1,000,000 messages", Side{"adding", func() (Figures, error) {
		return Figures{"with --add, s": adding("--add", extra), "naming all four, s": adding(append(exports[:3:3], extra)...)}, nil
	}}, Side{"full build", func() (Figures, error) {
		figures, err := full()
		return Figures{"with --add, s": figures["ingest, s"], "naming all four, s": figures["ingest, s"]}, err
	}})
}

const queriesPerKind = 20

// archiveQueries returns each kind of search. A word's rank is drawn as it is in
// the messages, so that common and rare words both come up.
func archiveQueries(b *Bench, h *slackHistory) map[string][]archiveQuery {
	r, kinds := b.Rand(), map[string][]archiveQuery{}
	words := func(n, among int) string {
		var picked []string
		for range n {
			picked = append(picked, h.words[drawZipf(r, among)])
		}
		return strings.Join(picked, " ")
	}
	for range queriesPerKind {
		var phrase []string
		for len(phrase) < 4 {
			phrase = strings.Fields(h.generateDay(r.IntN(h.days), 0)[0][0]["text"].(string))
		}
		from, all := int64(slackEpoch+r.IntN(h.days)*86400), len(h.words)
		stem := h.words[drawZipf(r, all)]
		for kind, q := range map[string]archiveQuery{
			"all":                  {Mode: "all", Text: words(2, all)},
			"all, common words":    {Mode: "all", Text: words(1+r.IntN(3), 10)},
			"all, one rare word":   {Mode: "all", Text: h.words[all/10+r.IntN(all/2)]},
			"any":                  {Mode: "any", Text: words(3, all)},
			"any, 12 words":        {Mode: "any", Text: words(12, all)},
			"phrase":               {Mode: "phrase", Text: strings.Join(phrase[:2], " ")},
			"phrase, common words": {Mode: "phrase", Text: words(2, 10)},
			"prefix":               {Mode: "all", Prefix: true, Text: stem[:min(len(stem), 1+r.IntN(4))]},
			"exact":                {Mode: "exact", Text: strings.Join(phrase[:3], " ")[1:]},
			"exact, in a word":     {Mode: "exact", Text: stem[1:]},
			"exact, a URL":         {Mode: "exact", Text: "https://example.com/" + h.words[r.IntN(5000)] + "_"},
			"exact, by author":     {Mode: "exact", Text: stem[1:], Author: fmt.Sprintf("U%08d", drawZipf(r, slackPeople))},
			"channel":              {Mode: "all", Text: words(1, 1000), Channel: fmt.Sprintf("C%08d", r.IntN(slackChannels))},
			"author and dates":     {Mode: "all", Text: words(1, 1000), Author: fmt.Sprintf("U%08d", drawZipf(r, slackPeople)), From: from, To: from + 90*86400},
			"newest":               {Mode: "all", Text: words(1, all), Sort: "newest"},
			"oldest":               {Mode: "all", Text: words(1, all), Sort: "oldest"},
		} {
			kinds[kind] = append(kinds[kind], q)
		}
	}
	for range 480 { // each takes a fraction of a millisecond, so 20 would be mostly noise
		kinds["all, one rare word"] = append(kinds["all, one rare word"], archiveQuery{Mode: "all", Text: h.words[len(h.words)/10+r.IntN(len(h.words)/2)]})
	}
	return kinds
}

func benchArchiveSearch(b *Bench, h *slackHistory, archiveDir, baselinePath string) error {
	a := must(archive.Open(archiveDir, archive.Options{}))
	defer a.Close()
	kinds := archiveQueries(b, h)
	got := map[string][]archiveResponse{}
	figures := func(answers map[string][]archiveResponse) Figures {
		f := Figures{}
		var all []float64
		for kind, list := range answers {
			for i, answer := range list {
				f[kind+", mean ms"] += answer.Seconds * 1000 / float64(len(list))
				if i < queriesPerKind {
					all = append(all, answer.Seconds*1000)
				}
			}
		}
		f["~ every kind, p99 ms"], f["~ every kind, slowest ms"] = computeQuantile(all, 0.99), slices.Max(all)
		return f
	}
	return b.Compare("Archive: search", "2x the baseline; under 50 ms at p99", Side{"postern", func() (Figures, error) {
		loadIntoPageCache(filepath.Join(archiveDir, must(archive.Current(archiveDir)).Path(archive.DatabaseFile)))
		clear(got)
		for kind, queries := range kinds {
			for _, q := range queries {
				query := archive.Query{Text: q.Text, Mode: archive.Mode(q.Mode), Sort: archive.Sort(q.Sort), Prefix: q.Prefix, Channel: q.Channel, Author: q.Author, NoPartial: true}
				if q.From != 0 {
					query.After, query.Before = time.Unix(q.From, 0), time.Unix(q.To, 0)
				}
				start := time.Now()
				must(a.Search(context.Background(), query))
				answer := archiveResponse{Seconds: time.Since(start).Seconds()}
				// The timed search stems, and FTS5's does not, so the hits to compare come from a second search.
				query.NoStemming = true
				for _, m := range must(a.Search(context.Background(), query)).Results {
					answer.Hits = append(answer.Hits, archiveHit{m.ID, m.Score})
				}
				got[kind] = append(got[kind], answer)
			}
		}
		return figures(got), nil
	}}, Side{"FTS5", func() (Figures, error) {
		loadIntoPageCache(baselinePath)
		order := slices.Sorted(maps.Keys(kinds))
		var queries []archiveQuery
		for _, kind := range order {
			queries = append(queries, kinds[kind]...)
		}
		cmd := newBaselineCommand("search", baselinePath)
		cmd.Stdin = bytes.NewReader(must(json.Marshal(queries)))
		var answers []archiveResponse
		runJSON(cmd, &answers)
		expected := map[string][]archiveResponse{}
		for _, kind := range order {
			expected[kind], answers = answers[:len(kinds[kind])], answers[len(kinds[kind]):]
			for i, q := range kinds[kind] {
				if !hasSameHits(q, got[kind][i].Hits, expected[kind][i].Hits) {
					return nil, fmt.Errorf("the answers to %+v differ:\n%v\n%v", q, got[kind][i].Hits, expected[kind][i].Hits)
				}
			}
		}
		return figures(expected), nil
	}})
}

// loadIntoPageCache reads a file. Otherwise the side whose file was written last may be the only one that is cached.
func loadIntoPageCache(path string) {
	f := must(os.Open(path))
	defer f.Close()
	must(io.Copy(io.Discard, f))
}

// hasSameHits requires the same scores in the same order, and the same messages but
// for the choice among equal scores.
func hasSameHits(q archiveQuery, actual, expected []archiveHit) bool {
	near := func(x, y float64) bool { return math.Abs(x-y) <= 1e-9*math.Abs(y) }
	return slices.EqualFunc(actual, expected, func(x, y archiveHit) bool {
		if q.Sort != "" || q.Mode == "exact" {
			return x.ID == y.ID && near(x.Score, y.Score)
		}
		return near(x.Score, y.Score) && (len(actual) == 20 && near(x.Score, actual[19].Score) ||
			slices.ContainsFunc(expected, func(o archiveHit) bool { return o.ID == x.ID }))
	})
}
