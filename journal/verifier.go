package journal

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A verifier checks the chain line by line.
//
// A valid seal authenticates every line before it, including other seals. The verifier therefore
// checks key rotation records and the last seal of each block, and other seals only to locate
// damage.
type verifier struct {
	report      Report
	key         ed25519.PublicKey
	checkpoints []checkpoint // those not reached yet, by line
	exportEnd   uint64
	hasLockFile bool // a writer has opened this path, so it must not be an export

	at              linePosition // the current line
	head            head
	headAt          linePosition
	unsealed        linePosition // the first line after the last seal, if there is one
	lastVerifiedSeq uint64
	seals           []positionedLink // in this block, not checked yet
	mismatch        *chainMismatch
}

type linePosition struct {
	segment *segment
	line    uint64
}

func (p linePosition) wrapError(err error) error { return &VerifyError{p.segment.path, p.line, err} }

func (p linePosition) errorf(format string, args ...any) error {
	return p.wrapError(fmt.Errorf(format, args...))
}

type positionedLink struct {
	*link
	at linePosition
}

// A chainMismatch is a line that does not continue the chain. If the next line continues from it,
// the line is authentic and the line before it was modified.
type chainMismatch struct {
	hash         hash
	self, before error
}

func (a *verifier) addCheckpoint(cp checkpoint) {
	a.checkpoints = append(a.checkpoints, cp)
	slices.SortFunc(a.checkpoints, func(x, y checkpoint) int { return cmp.Compare(x.head.seq, y.head.seq) })
}

func (a *verifier) checkBlock(b *block) error {
	if b.segment != a.at.segment {
		a.at = linePosition{segment: b.segment}
	}
	err := a.checkLines(b)
	return cmp.Or(a.checkSeals(), err) // a bad seal comes before the line that err names
}

func (a *verifier) checkLines(b *block) error {
	for i := range b.links {
		a.at.line++
		if err := a.checkLink(&b.links[i]); err != nil {
			return err
		}
	}
	next := linePosition{a.at.segment, a.at.line + 1}
	switch raw, _, whole := bytes.Cut(b.rest, []byte("\n")); {
	case len(b.rest) == 0 && b.err == nil:
		return nil
	case a.mismatch != nil:
		return a.mismatch.self
	case whole || len(raw) >= MaxLine:
		return next.wrapError(explainMalformed(raw))
	case len(raw) > 0:
		if l := new(line); a.unsealed.line == 0 || l.parseFields(raw) && l.isSeal() || checkCrashResidue(raw, false) != nil {
			return next.errorf("does not end with a newline: a torn or unsealed tail")
		}
	case !errors.Is(b.err, io.EOF):
		return next.errorf("cannot be read: %w", b.err)
	case a.at.line == 0:
		return next.errorf("the file is empty")
	}
	if a.unsealed.line > 0 {
		return a.unsealed.errorf("no seal follows: an unsealed tail, left by a crash or added by someone without the key")
	}
	return nil
}

func (a *verifier) checkLink(k *link) error {
	if s := a.mismatch; s != nil {
		if matchesHash(k.prev, &s.hash) {
			return s.before
		}
		return s.self
	}
	var l line
	if k.special || a.at.line == 1 {
		l.parseFields(k.raw)
	}
	if a.report.First == 0 {
		if err := a.checkFirstLine(&l); err != nil || l.hasKind(kindExport) {
			return err
		}
	}
	switch {
	case k.seq != a.head.seq+1 || !matchesHash(k.prev, &a.head.hash):
		return a.diagnoseMismatch(k)
	case a.report.Export && k.seq > a.exportEnd:
		return a.at.errorf("lies past the end of the export")
	case a.at.line == 1 && a.at.segment.first > 0 && a.at.segment.first != k.seq:
		return a.at.errorf("has the number %d, which is not the one in the file's name", k.seq)
	case k.special && l.hasKind(kindExport):
		return a.at.errorf("an export's header inside a journal")
	}
	a.head, a.headAt = head{k.seq, k.hash}, a.at
	if !k.seal {
		a.report.Entries++
		a.unsealed = cmp.Or(a.unsealed, a.at)
	} else if err := a.addSeal(k, k.special && l.hasKind(KindKey)); err != nil {
		return err
	}
	return a.checkCheckpoints()
}

// checkFirstLine checks the first line. Unless its number is 1, it needs a checkpoint or an export
// header.
func (a *verifier) checkFirstLine(l *line) error {
	a.report.First = l.seq
	if l.hasKind(kindExport) {
		if a.hasLockFile || a.report.Files > 1 {
			return a.at.errorf("an export has replaced the journal")
		}
		end, err := openExport(l, a.key)
		if err != nil {
			return a.at.wrapError(err)
		}
		a.report.Export, a.exportEnd = true, end.head.seq
		a.addCheckpoint(end)
	} else if l.seq > 1 && !l.hasKind(KindSegment) {
		return a.at.errorf("has the number %d: the lines before it were removed", l.seq)
	}
	if l.seq == 1 {
		return nil
	}
	if len(a.checkpoints) == 0 {
		return a.at.errorf("has the number %d: the segments before it are missing; bring them back, or verify from a checkpoint", l.seq)
	}
	if oldest := a.checkpoints[0].head.seq; oldest < l.seq-1 {
		return a.at.errorf("has the number %d, but the checkpoint is of line %d: the lines between are missing", l.seq, oldest)
	}
	a.key = findKeyAt(a.key, a.checkpoints[len(a.checkpoints)-1].rotationRecords, l.seq-1)
	a.head, a.headAt = head{l.seq - 1, l.prevHash()}, a.at
	return a.checkCheckpoints()
}

// diagnoseMismatch returns the error for a line that does not continue the chain, or defers it
// until the next line.
func (a *verifier) diagnoseMismatch(k *link) error {
	s, before := &chainMismatch{hash: k.hash}, cmp.Or(a.headAt, a.at) // the first line has none before it
	switch expected := a.head.seq + 1; {
	case k.hash == a.head.hash:
		return a.at.errorf("repeats the line before it")
	case k.seq == expected:
		s.self = a.at.errorf("changed: it does not hold the hash of the line before it")
		s.before = before.errorf("changed: its hash is not the one that the next line holds")
	case k.seq == a.head.seq:
		s.self = a.at.errorf("has the number %d again: it was added or changed", k.seq)
		s.before = before.errorf("added: the next line has the same number, and the chain continues from that")
	default:
		return a.at.errorf("has the number %d where %d belongs: a line was removed, added, moved or changed", k.seq, expected)
	}
	if a.headAt.line == 0 {
		return s.self
	}
	if k.seal {
		if _, err := verifySeal(a.key, k.raw); err == nil {
			return s.before
		}
		return s.self
	}
	a.mismatch = s
	return nil
}

func (a *verifier) addSeal(k *link, isRotation bool) error {
	a.unsealed = linePosition{}
	if isRotation { // the pending seals belong to the old key
		a.report.KeyRotations++
		if err := a.checkSeals(); err != nil {
			return err
		}
	}
	a.seals = append(a.seals, positionedLink{k, a.at})
	if isRotation {
		return a.checkSeals()
	}
	return nil
}

func (a *verifier) checkSeals() error {
	seals := a.seals
	a.seals = seals[:0]
	if len(seals) == 0 || a.checkSeal(seals[len(seals)-1]) == nil {
		return nil
	}
	var err error
	for i := 0; err == nil; i++ { // the last one fails, if no other does
		err = a.checkSeal(seals[i])
	}
	return err
}

func (a *verifier) checkSeal(s positionedLink) error {
	key, err := verifySeal(a.key, s.raw)
	if err != nil && a.lastVerifiedSeq > 0 {
		return s.at.errorf("%w; no valid seal covers the lines after number %d", err, a.lastVerifiedSeq)
	} else if err != nil {
		return s.at.wrapError(err)
	}
	a.key, a.lastVerifiedSeq = key, s.seq
	return nil
}

func (a *verifier) checkCheckpoints() error {
	for len(a.checkpoints) > 0 && a.checkpoints[0].head.seq == a.head.seq {
		if a.checkpoints[0].head != a.head {
			return a.headAt.errorf("is not the line that the checkpoint names: the journal was replaced or rewritten")
		}
		a.checkpoints = a.checkpoints[1:]
	}
	return nil
}

func (a *verifier) finishReport() error {
	if n := len(a.checkpoints); n > 0 {
		return linePosition{a.at.segment, a.at.line + 1}.errorf("missing: the journal ends at number %d, but was signed for up to %d: its tail was cut off, or it was replaced",
			a.head.seq, a.checkpoints[n-1].head.seq)
	}
	a.report.Last, a.report.CurrentKey = a.head.seq, a.key
	return nil
}
