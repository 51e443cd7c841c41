// Command bench measures Postern beside its peers, in one run on one input.
//
//	go run . [-seed N] [-rounds N] [-scale N] [-plot FILE] [SUITE...]
package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"
)

func main() {
	if err := runBenchmarks(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runBenchmarks() error {
	var b Bench
	flag.Uint64Var(&b.Seed, "seed", uint64(rand.Uint32()), "seed of the inputs")
	flag.IntVar(&b.Rounds, "rounds", 5, "times that each side runs")
	flag.Float64Var(&b.Scale, "scale", 1, "size of the inputs, as a multiple of the usual")
	parent := flag.String("dir", ".", "where to write; a real disk, not tmpfs")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	plot := flag.String("plot", "", "draw the headline ratios in this SVG file")
	flag.Parse()

	all := slices.Sorted(maps.Keys(suites))
	names := flag.Args()
	if len(names) == 0 {
		names = all
	}
	b.dir = must(os.MkdirTemp(*parent, ".bench-"))
	defer os.RemoveAll(b.dir)
	if *profile != "" {
		panicIfError(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s, %d cores, seed %d, scale %g, bare fsync %v\n", runtime.Version(), runtime.NumCPU(), b.Seed, b.Scale, b.Fsync())
	for _, name := range names {
		suite, ok := suites[name]
		if !ok {
			return fmt.Errorf("no suite %q; choose from %v", name, all)
		}
		if err := suite(&b); err != nil {
			return err
		}
	}
	if *plot != "" {
		return b.writePlot(*plot)
	}
	return nil
}

// Fsync returns the median cost of appending 300 bytes to a file and syncing it.
func (b *Bench) Fsync() time.Duration {
	f := must(os.CreateTemp(b.dir, ""))
	defer f.Close()
	times := make([]float64, 500)
	for i := range times {
		start := time.Now()
		must(f.Write(make([]byte, 300)))
		panicIfError(f.Sync())
		times[i] = float64(time.Since(start))
	}
	return time.Duration(computeMedian(times))
}
