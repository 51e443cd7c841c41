package journal

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/go-json-experiment/json"
)

// ErrEmptyRange is returned by [Writer.Export] when no line is in the time range.
var ErrEmptyRange = errors.New("journal: no line lies in that range")

// exportData is the data of an export's header. The header's own seq and prev
// are those of the first exported line.
type exportData struct {
	Handovers []string `json:"handovers"`
	Key       string   `json:"key"`
	Last      uint64   `json:"last"`
	LastHash  string   `json:"lastHash"`
}

// Export writes to out the lines from the first at or after since to the last before until; a zero
// time means unbounded. A signed header identifies both ends, so that [Verify] needs only the
// journal's first public key. It returns [ErrEmptyRange], or [ErrDamaged] if a line in the range
// is missing.
func (w *Writer) Export(ctx context.Context, out io.Writer, since, until time.Time) error {
	v, err := w.readSignedHead(ctx)
	if err != nil {
		return err
	}
	// A seal and its entries have one time, so the range holds whole commits.
	var first, last Record
	for _, end := range []*Record{&first, &last} {
		q := Query{Since: since, Until: until, Before: v.head.seq + 1, Seals: true, Backward: end == &last, Limit: 1}
		for *end, err = range Read(ctx, string(v.path), q) {
			if err != nil {
				return err
			}
		}
	}
	if first.Line == nil || last.Line == nil {
		return ErrEmptyRange
	}
	header, err := v.exportHeader(first, last)
	if err != nil {
		return err
	}
	// A failed write makes every later one fail, and Flush too.
	buffered := bufio.NewWriterSize(out, blockSize)
	_, _ = buffered.Write(header)
	next := first.Seq
	for r, err := range Read(ctx, string(v.path), Query{After: first.Seq - 1, Before: last.Seq + 1, Seals: true}) {
		if err != nil {
			return err
		}
		if r.Seq != next {
			return fmt.Errorf("%w: line %d is missing; bring its segment back, or export a later range", ErrDamaged, next)
		}
		next++
		if _, err := buffered.Write(append(r.Line, '\n')); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

func (v signedHead) exportHeader(first, last Record) ([]byte, error) {
	var l line
	l.parseFields(first.Line)
	h := head{first.Seq - 1, l.prevHash()}
	sum := sha256.Sum256(last.Line)
	d, err := encodeEntry(Entry{Kind: kindExport, Data: exportData{v.rotationRecords, FormatPublicKey(v.key.public), last.Seq, hex.EncodeToString(sum[:])}})
	if err != nil {
		return nil, err
	}
	return h.appendSeal(nil, d, v.now, v.key)
}

// openExport verifies an export's header, and returns its last line as a checkpoint.
func openExport(header *line, trusted ed25519.PublicKey) (checkpoint, error) {
	var data exportData
	err := json.Unmarshal(header.data, &data)
	sum, _ := hex.DecodeString(data.LastHash)
	if err != nil || len(sum) != sha256.Size {
		return checkpoint{}, errors.New("the export's header is malformed")
	}
	_, err = verifySeal(findKeyAt(trusted, data.Handovers, math.MaxUint64), header.raw)
	return checkpoint{head{data.Last, hash(sum)}, data.Handovers}, err
}
