package journal

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"
)

// RotateKey switches the journal to the key from [KeyStore.Next], with a line that both keys sign,
// and returns the new public key. Other processes adopt it at their next commit. After a crash,
// exactly one of the keys is current. If the store has no unused key, it returns an error and the
// writer remains usable.
func (w *Writer) RotateKey() (ed25519.PublicKey, error) {
	var next *signingKey
	var keyErr error // leaves the journal unchanged, and so does not poison the writer
	err := w.updateChain(func(c *chain) error {
		if next, keyErr = c.nextKey(); keyErr != nil {
			return nil
		}
		return c.writeRotation(next)
	})
	if keyErr != nil {
		err = fmt.Errorf("journal: rotating the key: %w", keyErr)
	}
	if err != nil {
		return nil, err
	}
	return next.public, nil
}

func (c *chain) nextKey() (*signingKey, error) {
	signer, err := c.keys.Next(c.key.public)
	if err != nil {
		return nil, err
	}
	next, err := newSigningKey(signer)
	if err != nil {
		return nil, err
	}
	earlier, err := c.path.readRotationRecords()
	if next.public.Equal(c.key.public) || strings.Contains(strings.Join(earlier, ""), FormatPublicKey(next.public)) {
		return nil, fmt.Errorf("key %s has been used already; supply a new one", FormatPublicKey(next.public))
	}
	return next, err
}

func (c *chain) writeRotation(next *signingKey) error {
	d, err := encodeEntry(Entry{Kind: KindKey, Data: sealData{FormatPublicKey(next.public), FormatPublicKey(c.key.public)}})
	if err != nil {
		return err
	}
	h := c.head
	text, err := h.appendSeal(nil, d, formatTime(c.now()), next, c.key)
	if err != nil {
		return err
	}
	if err := c.writeLines(text, h, nil); err != nil {
		return err
	}
	c.key = next
	return c.completeRotation(text[:len(text)-1])
}

// completeRotation saves a copy of the rotation record and retires the old key. Every writer that
// finds such a record at the end of the journal calls it, in case its author crashed.
func (c *chain) completeRotation(raw []byte) error {
	if err := c.disk.syncFile(c.file); err != nil {
		return err
	}
	known, err := c.path.readRotationRecords()
	if err == nil && !slices.Contains(known, string(raw)) {
		err = c.disk.writeFile(c.path.rotationsPath(), []byte(strings.Join(append(known, string(raw)), "\n")+"\n"))
	}
	if err != nil {
		return err
	}
	return c.keys.Retire(c.key.public)
}

// readRotationRecords returns the copies of the key rotation records, which are stored beside the
// journal so that they outlast removed segments.
func (p journalPath) readRotationRecords() ([]string, error) {
	text, err := os.ReadFile(p.rotationsPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return strings.Fields(string(text)), err
}

// A signedHead is a durable head, with the keys needed to sign a checkpoint or an export of it.
type signedHead struct {
	path            journalPath
	head            head
	key             *signingKey
	now             []byte
	first           ed25519.PublicKey
	rotationRecords []string // lead from first to key
}

// readSignedHead seals the queued entries and returns the end of the journal.
func (w *Writer) readSignedHead(ctx context.Context) (v signedHead, err error) {
	if err := w.Submit().Wait(ctx); err != nil {
		return v, err
	}
	var readErr error
	err = w.updateChain(func(c *chain) error {
		v = signedHead{path: c.path, head: c.head, key: c.key, now: formatTime(c.now())}
		v.rotationRecords, readErr = c.path.readRotationRecords()
		return c.disk.syncFile(c.file) // a killed process may have written the last seal
	})
	if err = errors.Join(err, readErr); err != nil {
		return v, err
	}
	if v.first, err = ReadPublicKey(v.path.publicKeyPath()); err != nil {
		return v, fmt.Errorf("journal: the first public key: %w", err)
	}
	connected := func() bool { return findKeyAt(v.first, v.rotationRecords, math.MaxUint64).Equal(v.key.public) }
	if connected() {
		return v, nil
	}
	v.rotationRecords = nil // the copies are missing, so read the records from the journal
	for r, err := range Read(ctx, string(v.path), Query{Kinds: []string{KindKey}, Before: v.head.seq + 1}) {
		if err != nil {
			return v, err
		}
		v.rotationRecords = append(v.rotationRecords, string(r.Line))
	}
	if !connected() {
		return v, fmt.Errorf("journal: no key rotation records lead from the key in %s to the current key; restore that file and %s", v.path.publicKeyPath(), v.path.rotationsPath())
	}
	return v, nil
}
