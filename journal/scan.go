package journal

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

const blockSize = 256 << 10

// A splitter cuts a stream into blocks of whole lines.
type splitter struct {
	r     io.Reader
	size  int
	carry []byte
}

// readBlock reads a block into buf, or returns io.EOF. A block lacks its last
// newline only at the end of the stream or within a line past MaxLine.
func (s *splitter) readBlock(buf []byte) ([]byte, error) {
	buf = append(buf[:0], s.carry...)
	s.carry = s.carry[:0]
	for {
		from := len(buf)
		buf = slices.Grow(buf, s.size)
		n, err := s.r.Read(buf[from : from+s.size])
		buf = buf[:from+n]
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if i := bytes.LastIndexByte(buf[from:], '\n'); i >= 0 {
			s.carry = append(s.carry, buf[from+i+1:]...)
			return buf[:from+i+1], nil
		}
		if len(buf) == 0 && err != nil {
			return nil, io.EOF
		}
		if err != nil || len(buf) >= MaxLine {
			return buf, nil
		}
	}
}

// forwardBlocks calls visit with each block of r until it returns false.
func forwardBlocks(r io.Reader, size int, visit func(block []byte) bool) error {
	s := splitter{r: r, size: size}
	var block []byte
	for {
		var err error
		if block, err = s.readBlock(block); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || !visit(block) {
			return err
		}
	}
}

// backwardBlocks calls visit with blocks of r[:end] and their offsets, last
// first, until it returns false. A block starts at the start of a line, unless
// that line is past MaxLine. Blocks start small, since most callers read few lines.
func backwardBlocks(r io.ReaderAt, end int64, visit func(block []byte, offset int64) bool) error {
	var buf []byte
	for size := int64(4 << 10); end > 0; {
		from := max(0, end-size)
		buf = slices.Grow(buf[:0], int(end-from))[:end-from]
		if _, err := r.ReadAt(buf, from); err != nil {
			return err
		}
		skip := 0
		if from > 0 {
			if skip = bytes.IndexByte(buf[:len(buf)-1], '\n') + 1; skip == 0 && size <= MaxLine {
				size *= 2
				continue
			}
		}
		if end = from + int64(skip); !visit(buf[skip:], end) {
			break
		}
		size = min(2*size, blockSize)
	}
	return nil
}

// cutLastLine splits a block before its last line, which keeps its newline.
func cutLastLine(block []byte) (rest, last []byte) {
	i := bytes.LastIndexByte(block[:len(block)-1], '\n') + 1
	return block[:i], block[i:]
}

// backwardLines calls visit with each line of r[:end], newline included, and
// its offset, last first, until it returns false.
func backwardLines(r io.ReaderAt, end int64, visit func(text []byte, offset int64) bool) error {
	return backwardBlocks(r, end, func(block []byte, offset int64) bool {
		for len(block) > 0 {
			var text []byte
			if block, text = cutLastLine(block); !visit(text, offset+int64(len(block))) {
				return false
			}
		}
		return true
	})
}

// parseWhole parses a line that must end with its newline.
func (l *line) parseWhole(text []byte) bool {
	raw, whole := bytes.CutSuffix(text, []byte("\n"))
	return whole && l.parseFields(raw)
}

// lineFrom returns the first line of r[:end] that starts at offset or after,
// and where it starts. The line is nil if there is none, or it is malformed.
func lineFrom(r io.ReaderAt, offset, end int64) (found *line, start int64, err error) {
	start = max(0, offset-1)
	partial := offset > 0
	err = forwardBlocks(io.NewSectionReader(r, start, end-start), 2<<10, func(block []byte) bool {
		for text := range bytes.Lines(block) {
			if partial {
				start, partial = start+int64(len(text)), false
				continue
			}
			if l := new(line); l.parseWhole(text) {
				found = l
			}
			return false
		}
		return true
	})
	return found, start, err
}
