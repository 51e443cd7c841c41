//go:build linux

// Mutate measures how many mutants of a package its tests kill. Run it in bench/:
//
//	go run ./mutate [flags] gate policy/approval
//
// It prints one line for each mutant, and a total for each package. docs/testing.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

var (
	sampleSize      = flag.Int("sample", 0, "number of mutants to choose at random; 0 means all")
	seed            = flag.Uint64("seed", 1, "seed of the sample")
	maxTestDuration = flag.Duration("max-test-duration", 0, "skip tests that take longer; 0 means no limit")
	fileNames       = flag.String("files", "", "mutate only the files with these comma-separated base names")
	retryPath       = flag.String("retry", "", "earlier output; run only the mutants that survived in it")

	repositoryDir string
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	if repositoryDir, err = filepath.Abs(".."); err != nil {
		log.Fatal(err)
	}
	for _, dir := range flag.Args() {
		index := slices.IndexFunc(targets, func(t target) bool { return t.dir == dir })
		if index < 0 {
			log.Fatalf("unknown package %q: expected one that mutate/targets.go lists", dir)
		}
		if err := measureTarget(ctx, targets[index]); err != nil {
			log.Fatalf("%s: %v", dir, err)
		}
	}
}

func measureTarget(ctx context.Context, t target) error {
	scratchDir, err := os.MkdirTemp("", "mutate")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratchDir)
	mutants, err := instrumentPackage(t, scratchDir)
	if err != nil {
		return err
	}
	ids, err := selectMutants(t, mutants)
	if err != nil {
		return err
	}
	tests, err := buildTests(ctx, t, scratchDir)
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for _, id := range ids {
		outcome, testName, err := testMutant(ctx, t, tests, id, mutants[id])
		if err != nil {
			return fmt.Errorf("%s with %s: %w", testName, mutants[id], err)
		}
		counts[outcome]++
		fmt.Printf("%s/%s %s %s\n", t.dir, mutants[id], outcome, testName)
	}
	killedCount := counts["killed"] + counts["timeout"]
	fmt.Printf("total %s: %d mutants, %d run, %d killed (%d by timeout), %.1f%%\n",
		t.dir, len(mutants), len(ids), killedCount, counts["timeout"], 100*float64(killedCount)/float64(len(ids)))
	return nil
}

// selectMutants returns the IDs of the mutants that the flags select, in ascending order.
func selectMutants(t target, mutants []mutant) ([]int, error) {
	ids := rand.New(rand.NewPCG(*seed, 0)).Perm(len(mutants))
	if *retryPath != "" {
		report, err := os.ReadFile(*retryPath)
		if err != nil {
			return nil, err
		}
		ids = slices.DeleteFunc(ids, func(id int) bool {
			return !strings.Contains(string(report), fmt.Sprintf("%s/%s survived", t.dir, mutants[id]))
		})
	}
	if *fileNames != "" {
		ids = slices.DeleteFunc(ids, func(id int) bool {
			return !slices.Contains(strings.Split(*fileNames, ","), filepath.Base(mutants[id].position.Filename))
		})
	}
	if *sampleSize > 0 {
		ids = ids[:min(*sampleSize, len(ids))]
	}
	slices.Sort(ids)
	return ids, nil
}

// testMutant runs the tests that reach m until one fails, and returns the outcome and that test.
func testMutant(ctx context.Context, t target, tests []test, id int, m mutant) (outcome, testName string, err error) {
	testName = "(not reached)"
	for _, candidate := range tests {
		if !candidate.reachedIDs[strconv.Itoa(id)] || *maxTestDuration > 0 && candidate.duration > *maxTestDuration ||
			t.allowTest != nil && !t.allowTest(filepath.Base(m.position.Filename), candidate.name) {
			continue
		}
		if outcome, err = candidate.runMutant(ctx, strconv.Itoa(id)); err != nil || outcome != "survived" {
			return outcome, candidate.name, err
		}
		testName = ""
	}
	return "survived", testName, nil
}
