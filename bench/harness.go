package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
)

// suites holds each comparison by name; a file adds its own in init.
var suites = map[string]func(*Bench) error{}

// A Bench is one run's settings, given to every suite.
type Bench struct {
	Seed   uint64
	Rounds int
	Scale  float64 // 1 is the usual size

	dir     string
	results []result
}

// Rand returns a generator that gives the same input to every side.
func (b *Bench) Rand() *rand.Rand { return rand.New(rand.NewPCG(b.Seed, 0)) }

// Size scales the usual size of an input.
func (b *Bench) Size(usual int) int { return max(1, int(float64(usual)*b.Scale)) }

// Dir returns a fresh directory on the real disk, removed when the run ends.
func (b *Bench) Dir() string { return must(os.MkdirTemp(b.dir, "")) }

// Figures are what one round of one side measured, by name and unit, such as
// "append, µs". Each is a cost: less is better.
type Figures map[string]float64

// A Side is Postern or a peer.
type Side struct {
	Name string
	Run  func() (Figures, error)
}

// Compare runs the sides in turn, Rounds times, and prints for each figure the
// medians, and the median and range of the peer's cost divided by ours.
func (b *Bench) Compare(work, target string, ours Side, peers ...Side) error {
	sides := append([]Side{ours}, peers...)
	results := make([]map[string][]float64, len(sides))
	for i := range results {
		results[i] = map[string][]float64{}
	}
	for range b.Rounds {
		for i, side := range sides {
			runtime.GC()
			figures, err := side.Run()
			if err != nil {
				return fmt.Errorf("%s: %s: %w", work, side.Name, err)
			}
			for name, value := range figures {
				results[i][name] = append(results[i][name], value)
			}
		}
	}
	fmt.Printf("\n%s (target: %s)\n", work, target)
	for _, name := range slices.Sorted(maps.Keys(results[0])) {
		fmt.Printf("  %-34s %s %.4g", name, ours.Name, computeMedian(results[0][name]))
		for i, peer := range peers {
			peerCosts := results[i+1][name]
			if len(peerCosts) == 0 {
				continue
			}
			ratios := make([]float64, len(peerCosts))
			for round, cost := range peerCosts {
				ratios[round] = cost / results[0][name][round]
			}
			b.results = append(b.results, result{work, name, peer.Name, ratios})
			fmt.Printf(" | %s %.4g: %.2fx (%.2f-%.2f)", peer.Name, computeMedian(peerCosts), computeMedian(ratios), slices.Min(ratios), slices.Max(ratios))
		}
		fmt.Println()
	}
	return nil
}

func computeMedian(values []float64) float64 { return computeQuantile(values, 0.5) }

func computeQuantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

// must ends the run on a failure of the set-up, which no figure survives.
func must[T any](v T, err error) T {
	panicIfError(err)
	return v
}

func panicIfError(err error) {
	if err != nil {
		panic(err)
	}
}
