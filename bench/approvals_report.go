package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/postern/postern/internal/home"
)

func init() { suites["report"] = benchApprovalsReport }

// A lineCounter discards what is written to it.
type lineCounter int

func (c *lineCounter) Write(data []byte) (int, error) {
	*c += lineCounter(bytes.Count(data, []byte("\n")))
	return len(data), nil
}

// benchApprovalsReport runs the real binary on the console's journal, in which a quarter of the entries are decisions.
func benchApprovalsReport(b *Bench) error {
	binary, dir, entries := goBuild(b, "..", "./cmd/postern"), must(home.Find(b.Dir())), b.Size(1_000_000)
	journalBusyDay(dir, entries)
	newSide := func(minLines int, args ...string) Side {
		return Side{"journal " + args[0], func() (Figures, error) {
			var lines lineCounter
			cmd, began := exec.Command(binary, append([]string{"--home", dir.Path(), "journal"}, args...)...), time.Now()
			cmd.Stdout = &lines
			if err := cmd.Run(); err != nil || int(lines) < minLines {
				return nil, fmt.Errorf("%d lines, expected %d: %w", lines, minLines, err)
			}
			return Figures{"time, ms": time.Since(began).Seconds() * 1000, "CPU, ms": (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() * 1000,
				"peak memory, MB": float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1000}, nil
		}}
	}
	return b.Compare(fmt.Sprintf("Journal: a row for each action among %d entries", entries), "at most 2x its time: a ratio of 0.5 or more; in 50 MB",
		newSide(entries/8*95/100, "approvals", "--csv"), newSide(1, "verify"))
}
