package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// SeqAt returns a value for [Query.After] that skips records before t, by binary search. It may
// skip only some of them. If the clock has stepped back across t, it may also skip later records.
func SeqAt(ctx context.Context, path string, t time.Time) (uint64, error) {
	segments, err := journalPath(path).snapshotSegments(ctx)
	if err != nil {
		return 0, err
	}
	defer segments[len(segments)-1].closeFile()
	at := formatTime(t)
	reached := func(l *line) bool { return bytes.Compare(l.time[1:len(l.time)-1], at) >= 0 }
	for i := len(segments) - 1; i >= 0; i-- {
		if seq, err := segments[i].findLastBefore(reached); err != nil || seq > 0 {
			return seq, err
		}
	}
	return 0, nil
}

// findLastBefore returns the number of a line for which reached is false, the last such in an
// uncompressed segment, or 0 if there is none.
func (s *segment) findLastBefore(reached func(*line) bool) (uint64, error) {
	defer s.closeFile()
	first, err := s.firstLine()
	if err != nil || first == nil || reached(first) {
		return 0, err
	}
	if s.isCompressed() {
		return first.seq, nil
	}
	if _, err := s.dropUnsealed(); err != nil {
		return 0, err
	}
	_, seq, err := s.findOffset(reached)
	return seq, err
}

// firstLine opens the segment and returns its first line, or nil if that is malformed.
func (s *segment) firstLine() (first *line, err error) {
	if err := s.openFile(); err != nil {
		return nil, err
	}
	text, err := s.newTextReader(io.NewSectionReader(s.file, 0, s.size))
	if err != nil {
		return nil, err
	}
	defer text.Close()
	err = forwardBlocks(text, 2<<10, func(block []byte) bool {
		if l := new(line); l.parseWhole(block[:bytes.IndexByte(block, '\n')+1]) {
			first = l
		}
		return false
	})
	return first, err
}

// firstSeq returns the number of the segment's first line, or 0 if it is unknown.
func (s *segment) firstSeq() (uint64, error) {
	if s.first > 0 {
		return s.first, nil
	}
	first, err := s.firstLine()
	if first == nil {
		return 0, err
	}
	return first.seq, err
}

// dropUnsealed ends an open segment at its last seal, and returns that line's number.
func (s *segment) dropUnsealed() (seq uint64, err error) {
	if s.isCompressed() {
		return 0, nil
	}
	var l line
	var damage error
	err = backwardLines(s.file, s.size, func(text []byte, offset int64) bool {
		raw, whole := bytes.CutSuffix(text, []byte("\n"))
		if !l.parseFields(raw) {
			damage = checkCrashResidue(raw, whole)
		} else if whole && l.isSeal() {
			seq, s.size = l.seq, offset+int64(len(text))
		}
		return seq == 0 && damage == nil
	})
	if err == nil && seq == 0 {
		if damage == nil {
			damage = errors.New("it holds no seal")
		}
		err = fmt.Errorf("%s: %w", s.path, wrapDamaged(damage))
	}
	return seq, err
}

// findOffset returns the offset of the first line of an open, uncompressed segment for which reached
// is true, and the number of the line before it, if any.
func (s *segment) findOffset(reached func(*line) bool) (offset int64, before uint64, err error) {
	// reached is false for lines that start before offset, and true for those that start at high
	// or later.
	for high := s.size; offset < high; {
		middle := offset + (high-offset)/2
		l, start, err := lineFrom(s.file, middle, s.size)
		switch {
		case err != nil:
			return 0, 0, err
		case start >= high || l != nil && reached(l):
			high = middle
		case l == nil:
			return 0, 0, wrapDamaged(fmt.Errorf("the line at byte %d is malformed", start))
		default:
			offset, before = start+int64(len(l.raw))+1, l.seq
		}
	}
	return offset, before, nil
}
