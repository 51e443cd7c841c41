package journal

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
)

// ErrLost is wrapped by the error of [CheckHead] for a journal that is absent, truncated or replaced.
var ErrLost = errors.New("part of the journal is lost")

// A Head identifies a line that a journal held. Unlike a checkpoint it is not
// signed and costs no fsync, so it suits storage that the writer's owner trusts.
type Head struct {
	Seq    uint64 `json:"seq"`
	SHA256 string `json:"sha256"` // of the line, in hexadecimal
}

// Head returns the last line that w has synced, or the zero Head. It does not
// block, and also works after w has failed or is closed.
func (w *Writer) Head() Head {
	if h := w.synced.Load(); h != nil {
		return Head{h.seq, hex.EncodeToString(h.hash[:])}
	}
	return Head{}
}

// CheckHead returns nil if the journal at path holds the line h, if that line is
// in an old segment that was moved away, or if h is zero. It verifies no signature.
func CheckHead(ctx context.Context, path string, h Head) error {
	if h.Seq == 0 {
		return nil
	}
	for record, err := range Read(ctx, path, Query{After: h.Seq - 1, Seals: true, Limit: 1}) {
		sum := sha256.Sum256(record.Line)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("%w: %s is absent, and had reached line %d", ErrLost, path, h.Seq)
		case errors.Is(err, ErrDamaged):
			return fmt.Errorf("%w: %s is damaged, and had reached line %d", ErrLost, path, h.Seq)
		case err != nil:
			return err
		case record.Seq == h.Seq && hex.EncodeToString(sum[:]) == h.SHA256, record.Seq > h.Seq && record.Kind == KindSegment:
			return nil
		}
		return fmt.Errorf("%w: line %d of %s differs from the line that was written", ErrLost, h.Seq, path)
	}
	return fmt.Errorf("%w: %s ends before line %d, which it had reached", ErrLost, path, h.Seq)
}
