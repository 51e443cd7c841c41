package cli_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postern/postern/journal"
)

func TestJournalScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/journal",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"entry": appendDatedEntry, "replace": replaceInFile, "await": waitForFileText},
		Setup: func(env *testscript.Env) error {
			env.Setenv("POSTERN_HOME", env.WorkDir+"/home")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
	})
}

// appendDatedEntry journals at noon of a day, in segments of 1 kB: entry DATE KIND ID USER.
func appendDatedEntry(ts *testscript.TestScript, _ bool, args []string) {
	day, err := time.Parse(time.DateOnly, args[0])
	ts.Check(err)
	w, err := journal.Open(ts.MkAbs("home/journal.jsonl"), journal.Options{SegmentSize: 1000, Now: func() time.Time { return day.Add(12 * time.Hour) }})
	ts.Check(err)
	ts.Check(w.Append(context.Background(), journal.Entry{Kind: args[1], ID: strings.ReplaceAll(args[2], "ESC", "\x1b"), User: args[3]}))
	ts.Check(w.Close())
}

// replaceInFile changes a file: replace FILE OLD NEW.
func replaceInFile(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.Replace(ts.ReadFile(args[0]), args[1], args[2], 1)), 0o600))
}

// waitForFileText waits for text that a background command writes: await FILE TEXT.
func waitForFileText(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); !strings.Contains(ts.ReadFile(args[0]), args[1]); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("%s never held %q", args[0], args[1])
		}
	}
}
