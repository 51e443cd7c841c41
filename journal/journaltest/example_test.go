package journaltest_test

import (
	"testing"

	"github.com/postern/postern/journal"
	"github.com/postern/postern/journal/journaltest"
)

// In a test of your own, check what your code has journaled.
func ExampleOpen() {
	_ = func(t *testing.T) {
		w, path := journaltest.Open(t, journal.Options{})
		if err := w.Append(t.Context(), journal.Entry{Kind: "deploy"}); err != nil {
			t.Fatal(err)
		}
		if report := journaltest.Verify(t, path); report.Entries != 1 {
			t.Errorf("%d entries", report.Entries)
		}
	}
}
