package journal

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ErrVersion is wrapped by the error for a line whose format is newer than [Version].
var ErrVersion = errors.New("written in a newer format; update this program")

// A line is a parsed line. Its slices point into raw, and strings keep their quotes.
type line struct {
	raw                                               []byte
	channel, data, id, kind, prev, thread, time, user []byte
	sig, sigOld                                       []byte
	sigsFrom, sigsTo                                  int // the part of raw that signatures do not cover
	seq                                               uint64
}

func (l *line) hasKind(kind string) bool { return string(l.kind[1:len(l.kind)-1]) == kind }
func (l *line) isSeal() bool             { return l.sig != nil }

// prevHash decodes prev. Invalid hexadecimal yields a hash that matchesHash rejects.
func (l *line) prevHash() (h hash) {
	_, _ = hex.Decode(h[:], l.prev[1:len(l.prev)-1])
	return h
}

// matchesHash reports whether prev, a quoted member of a line, is the hexadecimal form of h.
func matchesHash(prev []byte, h *hash) bool {
	const digits = "0123456789abcdef"
	prev = prev[1 : 1+2*len(h)]
	for i, c := range h {
		if prev[2*i] != digits[c>>4] || prev[2*i+1] != digits[c&15] {
			return false
		}
	}
	return true
}

// parseFields accepts only the canonical form of a line; b has no newline. explainMalformed returns the
// reason for a rejection.
func (l *line) parseFields(b []byte) bool {
	*l = line{raw: b}
	i := skipText(b, 0, "{")
	l.channel, i = stringMember(b, i, `"channel":`)
	if from := skipText(b, i, `"data":`); from >= 0 {
		if i = skipValue(b, from, 0); i < 0 {
			return false
		}
		l.data, i = b[from:i], skipText(b, i, ",")
	}
	l.id, i = stringMember(b, i, `"id":`)
	l.kind, i = stringMember(b, i, `"kind":`)
	l.prev, i = stringMember(b, i, `"prev":`)
	if i = skipText(b, i, `"seq":`); i < 0 {
		return false
	}
	from := i
	for ; i < len(b) && isDigit(b[i]); i++ {
		l.seq = l.seq*10 + uint64(b[i]-'0')
	}
	if i == from || i-from > 15 || b[from] == '0' {
		return false
	}
	l.sigsFrom = skipText(b, i, ",")
	l.sig, i = stringMember(b, l.sigsFrom, `"sig":`)
	l.sigOld, i = stringMember(b, i, `"sigOld":`)
	l.sigsTo = i
	l.thread, i = stringMember(b, i, `"thread":`)
	l.time, i = stringMember(b, i, `"time":`)
	l.user, i = stringMember(b, i, `"user":`)
	if skipText(b, i, `"v":1}`) != len(b) || len(b) >= MaxLine ||
		l.kind == nil || len(l.prev) != 2+2*len(hash{}) || len(l.time) != 2+len(timeLayout) {
		return false
	}
	sealKind := l.hasKind(KindSeal) || l.hasKind(KindSegment) || l.hasKind(KindKey) || l.hasKind(kindExport)
	return sealKind == l.isSeal() && l.hasKind(KindKey) == (l.sigOld != nil)
}

// stringMember reads a member that is a string other than "", and its comma.
// If another member is at i, it returns nil and i.
func stringMember(b []byte, i int, name string) ([]byte, int) {
	from := skipText(b, i, name)
	if from < 0 {
		return nil, i
	}
	end := skipString(b, from)
	if end <= from+2 || end >= len(b) || b[end] != ',' {
		return nil, -1
	}
	return b[from:end], end + 1
}

func explainMalformed(b []byte) error {
	switch {
	case len(b) >= MaxLine:
		return fmt.Errorf("longer than the limit of %d bytes", MaxLine)
	case len(b) == 0:
		return errors.New("an empty line")
	case bytes.HasSuffix(b, []byte("\r")), bytes.HasPrefix(b, []byte("\ufeff")):
		return errors.New("has a CR or a byte order mark, as an editor or a copy in text mode adds; use the original bytes")
	}
	v := jsontext.Value(bytes.Clone(b))
	if err := v.Canonicalize(); errors.Is(err, jsontext.ErrDuplicateName) {
		return errors.New("has a duplicate JSON key")
	} else if err != nil {
		return errors.New("not valid JSON in UTF-8")
	}
	var head struct {
		V    float64 `json:"v"`
		Prev string  `json:"prev"`
	}
	switch err := json.Unmarshal(b, &head); {
	case err != nil || head.Prev == "":
		return errors.New("not a line of a signed journal")
	case head.V > Version:
		return fmt.Errorf("version %v: %w", head.V, ErrVersion)
	case head.V != Version:
		return errors.New("has no version, or one that does not exist: a downgrade")
	case !bytes.Equal(v, b):
		return errors.New("not in canonical form (RFC 8785)")
	}
	return errors.New("has a missing, unknown or malformed member")
}
