package journal

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
)

// VerifyOptions configures [Verify]. The zero value trusts the key stored beside the journal.
type VerifyOptions struct {
	// Key is the journal's first public key. Nil means the file at [PublicKeyPath], which is only
	// as trustworthy as the journal's directory.
	Key ed25519.PublicKey
	// Checkpoints are notes from [Writer.Checkpoint]. The journal must hold the
	// line that each names. With one, the oldest segments may be absent.
	Checkpoints [][]byte
	// Progress, if not nil, is called with the number of stored bytes verified so far.
	Progress func(done, total int64)

	blockSize int
}

// A Report describes a journal that verifies.
type Report struct {
	First, Last  uint64 // the lines checked; First is above 1 if older ones are absent
	Entries      uint64 // lines other than seals
	KeyRotations int
	Files        int
	Export       bool              // the file came from [Writer.Export]
	Key          ed25519.PublicKey // the key trusted
	CurrentKey   ed25519.PublicKey // the key in force after the last line
}

// A VerifyError identifies the first invalid line.
type VerifyError struct {
	File string
	Line uint64 // within File, from 1
	Err  error
}

func (e *VerifyError) Error() string { return fmt.Sprintf("%s: line %d: %v", e.File, e.Line, e.Err) }
func (e *VerifyError) Unwrap() error { return e.Err }

// Verify verifies the journal at path with its segments, or an export. It returns a [*VerifyError]
// for an invalid line and [ErrCheckpoint] for an unusable checkpoint; the Report then has only Key
// set. Verify uses all cores and constant memory, and writers may be running.
func Verify(ctx context.Context, path string, opts VerifyOptions) (Report, error) {
	key := opts.Key
	if key == nil {
		var err error
		if key, err = ReadPublicKey(PublicKeyPath(path)); err != nil {
			return Report{}, fmt.Errorf("journal: no key to trust: %w", err)
		}
	}
	if len(key) != ed25519.PublicKeySize {
		return Report{}, errors.New("journal: the key to trust is not an Ed25519 public key")
	}
	a := &verifier{key: key, report: Report{Key: key}, hasLockFile: fileExists(journalPath(path).lockPath())}
	for _, text := range opts.Checkpoints {
		cp, err := openCheckpoint(text, key)
		if err != nil {
			return Report{Key: key}, err
		}
		a.addCheckpoint(cp)
	}
	if err := a.verifySegments(ctx, journalPath(path), opts); err != nil {
		return Report{Key: key}, err
	}
	return a.report, nil
}

// A block is a run of lines that passes from the reader, through a worker that parses and hashes
// them, to the verifier, which takes blocks in order.
type block struct {
	segment *segment
	text    []byte
	stored  int64 // bytes read from disk so far
	err     error // of reading
	parsed  chan struct{}

	links []link
	rest  []byte // from the first line that is malformed or has no newline
}

// A link holds the fields of a well-formed line that the verifier needs.
type link struct {
	raw, prev []byte
	seq       uint64
	hash      hash
	seal      bool
	special   bool // a seal of another kind than KindSeal
}

func (b *block) parseLines() {
	var l line
	b.links, b.rest = b.links[:0], b.text
	for {
		i := bytes.IndexByte(b.rest, '\n')
		if i < 0 || !l.parseFields(b.rest[:i]) {
			break
		}
		b.links = append(b.links, link{l.raw, l.prev, l.seq, sha256.Sum256(l.raw), l.isSeal(), l.isSeal() && !l.hasKind(KindSeal)})
		b.rest = b.rest[i+1:]
	}
	b.parsed <- struct{}{}
}

func (a *verifier) verifySegments(ctx context.Context, path journalPath, opts VerifyOptions) error {
	segments, err := path.snapshotSegments(ctx)
	if err != nil {
		return err
	}
	active := segments[len(segments)-1]
	defer active.closeFile()
	total := active.size
	for _, s := range segments[:len(segments)-1] {
		if err := s.openFile(); err != nil {
			return err
		}
		total += s.size
		s.closeFile()
	}
	a.report.Files, a.at.segment = len(segments), active

	// The fixed set of blocks bounds memory, and no send ever waits.
	workers := min(runtime.GOMAXPROCS(0), 16)
	blocks := workers + 6
	f := blockReader{
		size: opts.blockSize,
		free: make(chan *block, blocks), work: make(chan *block, blocks), ordered: make(chan *block, blocks),
	}
	if f.size == 0 {
		f.size = blockSize
	}
	for range blocks {
		f.free <- &block{parsed: make(chan struct{}, 1)}
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() { f.readSegments(ctx, segments) })
	for range workers {
		wg.Go(func() {
			for b := range f.work {
				b.parseLines()
			}
		})
	}
	for b := range f.ordered {
		<-b.parsed
		if err := a.checkBlock(b); err != nil {
			return err
		}
		if opts.Progress != nil {
			opts.Progress(b.stored, total)
		}
		f.free <- b
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return a.finishReport()
}

// A blockReader reads segments into blocks.
type blockReader struct {
	size                int
	free, work, ordered chan *block
	source              io.Reader
	stored              int64
}

func (f *blockReader) Read(p []byte) (int, error) {
	n, err := f.source.Read(p)
	f.stored += int64(n)
	return n, err
}

func (f *blockReader) readSegments(ctx context.Context, segments []*segment) {
	defer close(f.work)
	defer close(f.ordered)
	for _, s := range segments {
		if err := f.readSegment(ctx, s); err != nil {
			f.sendBlock(ctx, s, func([]byte) ([]byte, error) { return nil, err })
			return
		}
	}
}

func (f *blockReader) readSegment(ctx context.Context, s *segment) error {
	if err := s.openFile(); err != nil {
		return err
	}
	defer s.closeFile()
	f.source = io.NewSectionReader(s.file, 0, s.size)
	text, err := s.newTextReader(f)
	if err != nil {
		return err
	}
	defer text.Close()
	for split := (splitter{r: text, size: f.size}); f.sendBlock(ctx, s, split.readBlock); {
	}
	return ctx.Err()
}

// sendBlock fills a block and passes it on. The last of a segment is empty, and its
// error is io.EOF. It reports whether the segment has more.
func (f *blockReader) sendBlock(ctx context.Context, s *segment, fill func([]byte) ([]byte, error)) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case b := <-f.free:
		text, err := fill(b.text)
		if text == nil {
			text = b.text[:0]
		}
		b.segment, b.text, b.stored, b.err = s, text, f.stored, err
		f.work <- b
		f.ordered <- b
		return err == nil
	}
}
