package journal

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// A Record is one line of a journal. The caller owns its slices.
type Record struct {
	Seq     uint64 // the line's number, counted from 1 across segments
	Time    time.Time
	Kind    string
	ID      string
	Channel string
	Thread  string
	User    string
	Data    []byte // canonical JSON, or nil
	Line    []byte // the whole line as stored, without its newline
}

// Decode unmarshals the record's data into v. With no data it does nothing.
func (r Record) Decode(v any) error {
	if r.Data == nil {
		return nil
	}
	return json.Unmarshal(r.Data, v, jsonv1.FormatDurationAsNano(true))
}

// A Query selects records; all that is set must match. The zero Query selects
// every entry, oldest first.
type Query struct {
	// After and Before bound Seq, exclusively. They are found without a scan:
	// to page backwards, set Before to the last Seq seen.
	After, Before uint64
	// Since is inclusive and Until exclusive; zero means unbounded. Clocks can step back, so every
	// line is compared; [SeqAt] avoids the scan.
	Since, Until time.Time
	// Kinds match whole, or up to a dot: "turn" selects "turn.started" too.
	Kinds []string
	// ID matches exactly, or up to a plus sign: "job" also selects "job+2".
	ID                    string
	Channel, Thread, User string

	Seals    bool // include the KindSeal and KindSegment lines
	Backward bool // newest first
	Limit    int  // 0 is no limit
}

// Read returns the records that match q, from all segments of the journal at
// path, up to its last seal when iteration starts. An error ends the sequence.
func Read(ctx context.Context, path string, q Query) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := newSearch(ctx, q, yield).scanJournal(journalPath(path)); err != nil {
			yield(Record{}, err)
		}
	}
}

// followInterval is how often Follow polls for new lines.
const followInterval = 100 * time.Millisecond

// Follow is [Read], oldest first, that then waits for new records from any process. It ends
// without an error when ctx is done or q.Limit is reached.
func Follow(ctx context.Context, path string, q Query) iter.Seq2[Record, error] {
	q.Backward = false
	return func(yield func(Record, error) bool) {
		tick := time.NewTicker(followInterval)
		defer tick.Stop()
		for s := newSearch(ctx, q, yield); ; {
			if err := s.scanJournal(journalPath(path)); err != nil && ctx.Err() == nil {
				yield(Record{}, err)
				return
			}
			if s.done {
				return
			}
			s.After = max(s.After, s.sealed)
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			}
		}
	}
}

// A search is the execution state of a Query.
type search struct {
	Query
	ctx                       context.Context
	yield                     func(Record, error) bool
	id, channel, thread, user []byte   // quoted, as in a line
	kinds                     [][]byte // likewise
	since, until              []byte
	needle                    []byte // in every line that matches; blocks without it are not parsed

	// Consecutive records often have the same time and strings, which are decoded once.
	last         Record
	lastTimeText []byte

	sealed uint64 // the last seal of the latest run
	done   bool
	err    error
}

func newSearch(ctx context.Context, q Query, yield func(Record, error) bool) *search {
	s := &search{Query: q, ctx: ctx, yield: yield}
	quote := func(value string) []byte { return bytes.TrimSuffix(appendMember(nil, "", value), []byte(",")) }
	s.id, s.channel, s.thread, s.user = quote(q.ID), quote(q.Channel), quote(q.Thread), quote(q.User)
	for _, kind := range q.Kinds {
		quoted, _ := jsontext.AppendQuote(nil, kind) // it replaces invalid UTF-8, as the writer does
		s.kinds = append(s.kinds, quoted)
	}
	needles := [][]byte{s.channel, s.user, s.thread, s.id}
	if len(q.Kinds) == 1 {
		needles = slices.Insert(needles, 0, s.kinds[0])
	}
	for _, quoted := range needles { // the most selective comes last
		if len(quoted) > 2 {
			s.needle = quoted[1 : len(quoted)-1]
		}
	}
	if !q.Since.IsZero() {
		s.since = formatTime(q.Since.Add(time.Microsecond - 1))
	}
	if !q.Until.IsZero() {
		s.until = formatTime(q.Until.Add(time.Microsecond - 1))
	}
	return s
}

func (s *search) scanJournal(path journalPath) error {
	segments, err := path.snapshotSegments(s.ctx)
	if err != nil {
		return err
	}
	active := segments[len(segments)-1]
	defer active.closeFile()
	if s.sealed, err = active.dropUnsealed(); err != nil {
		return err
	}
	for i := range segments {
		if s.Backward {
			i = len(segments) - 1 - i
		}
		g := segments[i]
		if s.Before > 0 && g.first >= s.Before {
			continue
		}
		if g != active {
			next, err := segments[i+1].firstSeq()
			if err != nil {
				return err
			}
			if next > 0 && next-1 <= s.After {
				continue
			}
		}
		if err := s.searchSegment(g, g != active); err != nil || s.done {
			return err
		}
	}
	return nil
}

func (s *search) searchSegment(g *segment, closeAfter bool) error {
	if err := g.openFile(); err != nil {
		return err
	}
	if closeAfter {
		defer g.closeFile()
	}
	var err error
	switch {
	case !s.Backward:
		err = s.scanForward(g, s.yieldRecord)
	case g.isCompressed():
		err = s.backwardCompressed(g)
	default:
		err = s.scanBackward(g)
	}
	if err = cmp.Or(s.err, err); err != nil {
		return fmt.Errorf("%s: %w", g.path, err)
	}
	return nil
}

// scanForward passes the segment's matching lines to take, until that returns false.
func (s *search) scanForward(g *segment, take func(*line) bool) error {
	var from int64
	var err error
	if !g.isCompressed() && s.After > 0 {
		if from, _, err = g.findOffset(func(l *line) bool { return l.seq > s.After }); err != nil {
			return err
		}
	}
	to, err := s.findEndOffset(g)
	if err != nil {
		return err
	}
	text, err := g.newTextReader(io.NewSectionReader(g.file, from, max(0, to-from)))
	if err != nil {
		return err
	}
	defer text.Close()
	var l line
	return forwardBlocks(text, 64<<10, func(block []byte) bool {
		if s.mayMatch(block) {
			for text := range bytes.Lines(block) {
				if s.matchLine(&l, text) && !take(&l) || s.err != nil {
					return false
				}
			}
		}
		return s.checkContext()
	})
}

// findEndOffset returns the offset past which the segment has nothing before s.Before.
func (s *search) findEndOffset(g *segment) (int64, error) {
	if g.isCompressed() || s.Before == 0 {
		return g.size, nil
	}
	end, _, err := g.findOffset(func(l *line) bool { return l.seq >= s.Before })
	return end, err
}

func (s *search) scanBackward(g *segment) error {
	end, err := s.findEndOffset(g)
	if err != nil {
		return err
	}
	var l line
	return backwardBlocks(g.file, end, func(block []byte, _ int64) bool {
		first, _, _ := bytes.Cut(block, []byte("\n"))
		for rest := block; len(rest) > 0 && (len(rest) < len(block) || s.mayMatch(block)); {
			var text []byte
			rest, text = cutLastLine(rest)
			if s.matchLine(&l, text) && !s.yieldRecord(&l) || s.err != nil {
				return false
			}
		}
		return s.checkContext() && (s.After == 0 || !l.parseFields(first) || l.seq > s.After)
	})
}

// backwardCompressed reads a segment that has no random access. Each pass keeps
// the last few megabytes of matches, so memory does not grow with the segment.
func (s *search) backwardCompressed(g *segment) error {
	const window = 4 << 20
	defer func(before uint64) { s.Before = before }(s.Before)
	for more := true; more; {
		var older, newer []byte
		more = false
		err := s.scanForward(g, func(l *line) bool {
			if len(newer) >= window {
				more = more || len(older) > 0
				older, newer = newer, older[:0]
			}
			newer = append(append(newer, l.raw...), '\n')
			return true
		})
		if err != nil || s.err != nil {
			return err
		}
		var l line
		for _, block := range [][]byte{newer, older} {
			for len(block) > 0 {
				var text []byte
				if block, text = cutLastLine(block); l.parseWhole(text) && !s.yieldRecord(&l) {
					return nil
				}
				s.Before = l.seq
			}
		}
	}
	return nil
}

func (s *search) checkContext() bool {
	s.err = s.ctx.Err()
	return s.err == nil
}

func (s *search) mayMatch(text []byte) bool { return bytes.Contains(text, s.needle) }

// matchLine parses text into l and reports whether it matches the query.
func (s *search) matchLine(l *line, text []byte) bool {
	if !s.mayMatch(text) {
		return false
	}
	if !l.parseWhole(text) {
		s.err = wrapDamaged(fmt.Errorf("a line: %w", explainMalformed(bytes.TrimSuffix(text, []byte("\n")))))
		return false
	}
	at := l.time[1 : len(l.time)-1] // such times sort as text
	same := func(expected, got []byte) bool { return len(expected) == 0 || bytes.Equal(expected, got) }
	return l.seq > s.After && (s.Before == 0 || l.seq < s.Before) &&
		(same(s.id, l.id) || hasQuotedPrefix(l.id, s.id, '+')) && same(s.channel, l.channel) && same(s.thread, l.thread) && same(s.user, l.user) &&
		bytes.Compare(at, s.since) >= 0 && (s.until == nil || bytes.Compare(at, s.until) < 0) &&
		!l.hasKind(kindExport) && (s.Seals || !l.hasKind(KindSeal) && !l.hasKind(KindSegment)) &&
		(len(s.Kinds) == 0 || s.matchesKind(l.kind))
}

// hasQuotedPrefix reports whether the string quoted starts with the string prefix, also quoted, and separator.
func hasQuotedPrefix(quoted, prefix []byte, separator byte) bool {
	rest, ok := bytes.CutPrefix(quoted, prefix[:len(prefix)-1])
	return ok && len(rest) > 0 && rest[0] == separator
}

func (s *search) matchesKind(quoted []byte) bool {
	return slices.ContainsFunc(s.kinds, func(expected []byte) bool {
		return bytes.Equal(quoted, expected) || hasQuotedPrefix(quoted, expected, '.')
	})
}

// yieldRecord yields a copy of l, and reports whether to continue.
func (s *search) yieldRecord(l *line) bool {
	r := &s.last
	if !bytes.Equal(l.time, s.lastTimeText) {
		at, err := time.Parse(time.RFC3339, unquoteString(l.time))
		if err != nil {
			s.err = wrapDamaged(fmt.Errorf("line %d has no valid time", l.seq))
			return false
		}
		r.Time, s.lastTimeText = at, append(s.lastTimeText[:0], l.time...)
	}
	r.Seq, r.Kind, r.ID = l.seq, reuseString(r.Kind, l.kind), reuseString(r.ID, l.id)
	r.Channel, r.Thread, r.User = reuseString(r.Channel, l.channel), reuseString(r.Thread, l.thread), reuseString(r.User, l.user)
	r.Data, r.Line = bytes.Clone(l.data), bytes.Clone(l.raw)
	s.Limit--
	s.done = !s.yield(*r, nil) || s.Limit == 0
	return !s.done
}

// reuseString is unquoteString, without an allocation if the result equals previous.
func reuseString(previous string, quoted []byte) string {
	if len(quoted) > 0 && string(quoted[1:len(quoted)-1]) == previous && bytes.IndexByte(quoted, '\\') < 0 {
		return previous
	}
	return unquoteString(quoted)
}
