package cli_test

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for child processes, so more run at once than there are CPUs. -parallel overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	runTests(m)
}
