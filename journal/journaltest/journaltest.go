// Package journaltest has helpers for testing programs that write a journal, and a conformance
// test for implementations of [journal.KeyStore].
package journaltest

import (
	"context"
	"crypto/ed25519"
	"errors"
	"path/filepath"
	"testing"

	"github.com/postern/postern/journal"
)

// Open opens a new journal in a temporary directory, and returns it with its path. When the test
// ends, the journal is closed and must verify.
func Open(t testing.TB, opts journal.Options) (*journal.Writer, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "journal.jsonl")
	w, err := journal.Open(path, opts)
	requireNoError(t, err)
	t.Cleanup(func() {
		requireNoError(t, w.Close())
		Verify(t, path)
	})
	return w, path
}

// Verify fails the test unless the journal at path verifies under the key beside it.
func Verify(t testing.TB, path string) journal.Report {
	t.Helper()
	report, err := journal.Verify(context.Background(), path, journal.VerifyOptions{})
	requireNoError(t, err)
	return report
}

// A Source makes what [TestKeyStore] checks.
type Source struct {
	// Open returns a store on the same keys at each call, as another process would get.
	Open func() journal.KeyStore
	// AddKey, if set, does what an operator does before a rotation.
	AddKey func()
}

// TestKeyStore checks a [journal.KeyStore]. Each call of fresh starts with no journal.
func TestKeyStore(t *testing.T, fresh func(t *testing.T) Source) {
	start := func(t *testing.T) (Source, ed25519.PublicKey) {
		s := fresh(t)
		if s.AddKey == nil {
			s.AddKey = func() {}
		}
		key, err := s.Open().Signer(nil)
		requireNoError(t, err)
		public, ok := key.Public().(ed25519.PublicKey)
		if !ok {
			t.Fatalf("the key is a %T, not an Ed25519 key", key.Public())
		}
		return s, public
	}
	requireKey := func(t *testing.T, s Source, public ed25519.PublicKey) {
		t.Helper()
		key, err := s.Open().Signer(public)
		requireNoError(t, err)
		if !public.Equal(key.Public()) {
			t.Fatal("Signer returned another key than the one asked for")
		}
	}

	t.Run("AnUnknownKeyIsErrNoKey", func(t *testing.T) {
		s, first := start(t)
		if _, err := s.Open().Signer(make(ed25519.PublicKey, ed25519.PublicKeySize)); !errors.Is(err, journal.ErrNoKey) {
			t.Fatalf("Signer returned %v, not ErrNoKey", err)
		}
		requireKey(t, s, first)
	})
	t.Run("BothKeysAreHeldUntilRetire", func(t *testing.T) {
		s, first := start(t)
		s.AddKey()
		key, err := s.Open().Next(first)
		requireNoError(t, err)
		next, _ := key.Public().(ed25519.PublicKey)
		if next == nil || next.Equal(first) {
			t.Fatal("Next did not return a new Ed25519 key")
		}
		requireKey(t, s, first)
		requireKey(t, s, next)
		for range 2 {
			requireNoError(t, s.Open().Retire(next))
			requireKey(t, s, next)
		}
	})
	t.Run("AnotherWriterTakesUpTheNewKey", func(t *testing.T) {
		s, _ := start(t)
		one, path := Open(t, journal.Options{Keys: s.Open()})
		other, err := journal.Open(path, journal.Options{Keys: s.Open()})
		requireNoError(t, err)
		defer other.Close()
		s.AddKey()
		next, err := one.RotateKey()
		requireNoError(t, err)
		requireNoError(t, other.Append(t.Context(), journal.Entry{Kind: "test"}))
		if !next.Equal(Verify(t, path).CurrentKey) {
			t.Fatal("the new key is not in force")
		}
	})
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
