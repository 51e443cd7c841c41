package journal

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(childEnv); path != "" {
		os.Exit(childWriter(path))
	}
	_ = flag.Set("rapid.seed", "1") // a default: the command line is read later
	goleak.VerifyTestMain(m)
}

var ctx = context.Background()

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "journal.jsonl") }

func seededKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func publicOf(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

func openWriter(t testing.TB, path string, opts Options) *Writer {
	t.Helper()
	w, err := Open(path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w
}

// appendEntries appends one entry for each id, under one seal.
func appendEntries(t require.TestingT, w *Writer, ids ...string) {
	var entries []Entry
	for _, id := range ids {
		entries = append(entries, Entry{Kind: "test", ID: id, Data: map[string]int{"n": 1}})
	}
	require.NoError(t, w.Append(ctx, entries...))
}

func requireVerified(t require.TestingT, path string, checkpoints ...[]byte) Report {
	report, err := Verify(ctx, path, VerifyOptions{Checkpoints: checkpoints})
	require.NoError(t, err)
	return report
}

func requireVerifyError(t require.TestingT, path string, opts VerifyOptions) *VerifyError {
	_, err := Verify(ctx, path, opts)
	bad, ok := errors.AsType[*VerifyError](err)
	require.True(t, ok, "expected a VerifyError, got %v", err)
	return bad
}

func readRecords(t require.TestingT, path string, q Query) []Record {
	var all []Record
	for r, err := range Read(ctx, path, q) {
		require.NoError(t, err)
		all = append(all, r)
	}
	return all
}

func readIDs(t require.TestingT, path string) (all []string) {
	for _, r := range readRecords(t, path, Query{Kinds: []string{"test"}}) {
		all = append(all, r.ID)
	}
	return all
}

func readFile(t require.TestingT, path string) []byte {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return text
}

func writeFile(t require.TestingT, path string, parts ...[]byte) {
	require.NoError(t, os.WriteFile(path, bytes.Join(parts, nil), 0o600))
}

func readLines(t require.TestingT, path string) [][]byte {
	lines := bytes.SplitAfter(readFile(t, path), []byte("\n"))
	return lines[:len(lines)-1]
}

func checkpointOf(t require.TestingT, w *Writer) []byte {
	note, err := w.Checkpoint()
	require.NoError(t, err)
	return note
}

func rotateKey(t require.TestingT, w *Writer) ed25519.PublicKey {
	key, err := w.RotateKey()
	require.NoError(t, err)
	return key
}
