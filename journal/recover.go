package journal

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// ErrDamaged is wrapped by the error for damage that a crash cannot cause. The files are left
// unchanged.
var ErrDamaged = errors.New("the journal is damaged")

// A Recovery describes the data found after the last seal, and the file that it was moved to.
type Recovery struct {
	Bytes  int64  `json:"bytes"`
	File   string `json:"file"` // beside the journal
	SHA256 string `json:"sha256"`
}

const (
	tailInfix  = ".tail-"
	pendingExt = ".new" // marks a tail that is not journaled yet
)

// findEnd moves the chain to the last seal in the first size bytes of the active file, and moves
// what follows to a tail file.
func (c *chain) findEnd(size int64) error {
	seal, end, err := c.lastSeal(size)
	if err != nil {
		return err
	}
	found := head{seal.seq, sha256.Sum256(seal.raw)}
	if found.seq < c.head.seq || found.seq == c.head.seq && found != c.head {
		return fmt.Errorf("%w: it was cut or replaced while open: line %d is gone", ErrDamaged, c.head.seq)
	}
	if err := c.adoptKey(seal); err != nil {
		return err
	}
	c.head, c.size = found, end
	if err := c.restoreNewline(); err != nil {
		return err
	}
	if end < size {
		if err := c.moveTail(size); err != nil {
			return err
		}
	}
	if seal.hasKind(KindKey) {
		if err := c.completeRotation(seal.raw); err != nil {
			return err
		}
	}
	if end < size {
		return c.reportTails()
	}
	return nil
}

// restoreNewline appends the newline of the last seal, if a crash lost only that.
func (c *chain) restoreNewline() error {
	var last [1]byte
	if _, err := c.file.ReadAt(last[:], c.size-1); last[0] == '\n' || err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return c.disk.writeAt(c.file, []byte("\n"), c.size-1)
}

// hasHole reports whether a line, which starts at offset, holds zeros up to the
// end of a disk sector. A power cut can save a commit's last sector and not an
// earlier one, which then reads so. Such a commit was never acknowledged.
func hasHole(text []byte, offset int64) bool {
	const sector = 512
	for i := sector - 1 - int(offset%sector); i < len(text); i += sector {
		if text[i] == 0 {
			return true
		}
	}
	return false
}

// lastSeal returns the last seal and the offset after its newline.
func (c *chain) lastSeal(size int64) (seal *line, end int64, err error) {
	var l line
	var damage error
	err = backwardLines(c.file, size, func(text []byte, offset int64) bool {
		raw, whole := bytes.CutSuffix(text, []byte("\n"))
		if !whole {
			raw = bytes.TrimRight(raw, "\x00")
		}
		switch {
		case !l.parseFields(raw):
			if hasHole(text, offset) {
				seal = nil
			} else if seal == nil {
				damage = checkCrashResidue(raw, whole)
			}
		case l.isSeal() && seal != nil:
			return false
		case l.isSeal():
			seal, end = new(line), offset+int64(len(raw))+1
			seal.parseFields(bytes.Clone(raw))
			return c.head.seq == 0 // no power failure has occurred since this process read the file
		}
		return damage == nil
	})
	if err == nil && damage == nil && (seal == nil || seal.hasKind(kindExport)) {
		damage = errors.New("it holds no seal")
	}
	if damage != nil {
		return nil, 0, wrapDamaged(damage)
	}
	return seal, end, err
}

func wrapDamaged(cause error) error {
	if errors.Is(cause, ErrVersion) {
		return cause
	}
	return fmt.Errorf("%w: %w; verify it, then restore it or move all its files away to start a new journal", ErrDamaged, cause)
}

// checkCrashResidue returns an error for a malformed line that may have been a seal, since moving
// it would unseal the lines before it.
func checkCrashResidue(raw []byte, whole bool) error {
	if !whole {
		if i := bytes.Index(raw, []byte(`"v":1}`)); i >= 0 {
			if l := new(line); l.parseFields(raw[:i+len(`"v":1}`)]) && l.isSeal() {
				return errors.New("its last seal runs into other text")
			}
		}
		return nil
	}
	cause := explainMalformed(raw)
	if errors.Is(cause, ErrVersion) || bytes.Contains(raw, []byte(`"sig":`)) || bytes.Contains(raw, []byte(`"kind":"journal.`)) {
		return fmt.Errorf("a line at its end: %w", cause)
	}
	return nil
}

// adoptKey verifies the last seal, and loads its key. A seal whose key is not in the store is
// never extended.
func (c *chain) adoptKey(seal *line) error {
	_, public, err := seal.verifySigners()
	if err != nil {
		return wrapDamaged(fmt.Errorf("line %d: %w", seal.seq, err))
	}
	if c.key != nil && c.key.public.Equal(public) {
		return nil
	}
	signer, err := c.keys.Signer(public)
	if err != nil {
		return fmt.Errorf("the last seal is by key %s: %w", FormatPublicKey(public), err)
	}
	if !public.Equal(signer.Public()) {
		return fmt.Errorf("%w: the store gave another key than %s", ErrNoKey, FormatPublicKey(public))
	}
	c.key, err = newSigningKey(signer)
	return err
}

// moveTail moves the bytes from the last seal up to size into a separate file.
func (c *chain) moveTail(size int64) error {
	tail := func() io.Reader { return io.NewSectionReader(c.file, c.size, size-c.size) }
	sum, _, err := computeDigest(tail())
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%s%s%012d-%s%s", c.path.trimExtension(), tailInfix, c.head.seq+1, sum[:12], pendingExt)
	err = c.disk.createAtomically(name, func(w io.Writer) error {
		_, err := io.Copy(w, tail())
		return err
	})
	if err != nil {
		return err
	}
	return c.disk.truncateFile(c.file, c.size)
}

// reportTails journals each tail file that is still marked as pending. The mark is removed last,
// so a crash can repeat the entry but not lose it.
func (c *chain) reportTails() error {
	paths, err := c.path.listSiblings(tailInfix)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if final, pending := strings.CutSuffix(path, pendingExt); pending {
			if err := c.reportTail(path, final); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *chain) reportTail(path, final string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	sum, size, err := computeDigest(f)
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	d, err := encodeEntry(Entry{Kind: KindRecovered, Data: Recovery{size, filepath.Base(final), sum}})
	if err != nil {
		return err
	}
	if err := c.commitEntries([]encodedEntry{d}, nil); err != nil {
		return err
	}
	return c.disk.renameFile(path, final)
}

func computeDigest(r io.Reader) (string, int64, error) {
	h := sha256.New()
	n, err := io.Copy(h, r)
	return hex.EncodeToString(h.Sum(nil)), n, err
}
