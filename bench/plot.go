package main

import (
	"fmt"
	"html/template"
	"math"
	"os"
	"slices"
	"strings"
)

// A result is a peer's cost divided by ours, in each round.
type result struct {
	work, figure, peer string
	ratios             []float64
}

// headlines are the results that the plot shows. Work, figure and peer are prefixes.
var headlines = []struct {
	label, work, figure, peer string
	target                    float64
}{
	{"Policy, last hit · cedar-go", "Policy: one", "last", "cedar", 10},
	{"Firewall · gitleaks", "Firewall", "", "gitleaks", 2},
	{"Journal, 64 writers · Tessera", "Journal: durable", "", "Tessera", 2},
	{"Journal, verifying · sha256sum", "Journal: verify", "verify, ms", "", 0.25},
	{"Journal, one writer · bare fsync", "Journal: one", "", "", 1 / 1.3},
	{"Outbox on SQLite · River", "Outbox on SQLite, enqueued in", "", "", 2},
	{"Outbox on PostgreSQL · River", "Outbox on PostgreSQL, enqueued in", "", "", 2},
	{"Messages a second · Bolt", "Bridge: 200 threads, 64", "a message, µs", "Bolt", 2},
	{"Memory at rest · Bolt", "Bridge: at rest, as a library", "idle", "", 2},
	{"Start · Bolt", "Bridge: at rest, as a library", "start", "", 5},
	{"Archive, ingest · FTS5", "Archive: ingest", "ingest", "", 6},
	{"Archive, two words · FTS5", "Archive: search", "all, mean", "", 2},
	{"Archive, one rare word · FTS5", "Archive: search", "all, one rare", "", 2},
}

var plotSVG = template.Must(template.New("").Parse(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {{.Height}}" font-family="sans-serif" font-size="13">
<rect width="760" height="{{.Height}}" fill="#fff"/>
<text x="12" y="22">The peer's cost divided by Postern's: median and range. The black mark is the target; orange misses it.</text>
{{range .Ticks}}<line x1="{{.X}}" x2="{{.X}}" y1="56" y2="{{$.Height}}" stroke="#ddd"/><text x="{{.X}}" y="50" text-anchor="middle" fill="#555">{{.Label}}</text>
{{end}}{{range .Rows}}<g transform="translate(0 {{.Y}})"><text x="230" y="4" text-anchor="end">{{.Label}}</text>
<path d="M{{.Target}} -8v16" stroke="#000" stroke-width="2"/><path d="M{{.Low}} 0H{{.High}}" stroke="{{.Colour}}" stroke-width="3"/><circle cx="{{.X}}" r="5" fill="{{.Colour}}"/>
<text x="750" y="4" text-anchor="end">{{.Ratio}}</text></g>
{{end}}</svg>
`))

// writePlot draws the headlines that this run measured, on a logarithmic scale.
func (b *Bench) writePlot(path string) error {
	x := func(ratio float64) int { return int(340 + 32*math.Log2(ratio)) }
	var ticks, rows []map[string]any
	for _, ratio := range []float64{0.25, 1, 4, 16, 64, 256, 1024} {
		ticks = append(ticks, map[string]any{"X": x(ratio), "Label": fmt.Sprint(ratio, "×")})
	}
	for _, h := range headlines {
		i := slices.IndexFunc(b.results, func(r result) bool {
			return strings.HasPrefix(r.work, h.work) && strings.HasPrefix(r.figure, h.figure) && strings.HasPrefix(r.peer, h.peer)
		})
		if i < 0 {
			continue
		}
		ratios, colour := b.results[i].ratios, "#1f6fb2"
		if computeMedian(ratios) < h.target {
			colour = "#d9730d"
		}
		rows = append(rows, map[string]any{"Y": 72 + 24*len(rows), "Label": h.label, "Target": x(h.target), "Colour": colour,
			"X": x(computeMedian(ratios)), "Low": x(slices.Min(ratios)), "High": x(slices.Max(ratios)), "Ratio": fmt.Sprintf("%.3g×", computeMedian(ratios))})
	}
	var svg strings.Builder
	panicIfError(plotSVG.Execute(&svg, map[string]any{"Height": 66 + 24*len(rows), "Ticks": ticks, "Rows": rows}))
	return os.WriteFile(path, []byte(svg.String()), 0o644)
}
