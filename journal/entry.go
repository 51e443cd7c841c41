package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// The format's version and limits.
const (
	Version  = 1
	MaxLine  = 1 << 20 // bytes in a line, with its newline
	MaxDepth = 200     // objects and arrays nested in an entry's data
)

// The kinds that the package writes itself. No [Entry] may have a kind that
// starts with "journal.".
const (
	KindSegment   = "journal.segment"   // the seal that opens a file
	KindSeal      = "journal.seal"      // the seal that ends a group of entries
	KindKey       = "journal.key"       // a key rotation record, sealed by the old and the new key
	KindRecovered = "journal.recovered" // an unsealed tail was moved to a file; its data is a [Recovery]
	KindLost      = "journal.lost"      // asynchronous entries were dropped; its data is a [DroppedEntries]

	kindExport = "journal.export"
)

// ErrInvalidEntry is wrapped by the error for an entry that has an empty or reserved kind, cannot
// be encoded, or exceeds [MaxLine] or [MaxDepth]. The writer remains usable.
var ErrInvalidEntry = errors.New("journal: invalid entry")

// An Entry is one event to record. Only Kind is required; empty fields are omitted.
type Entry struct {
	Kind    string
	ID      string // correlates the entries of one unit of work
	Channel string
	Thread  string
	User    string

	// Data is encoded as by encoding/json/v2, before the call that takes the
	// entry returns. Invalid UTF-8 becomes U+FFFD, a [time.Duration] becomes
	// nanoseconds, and an integer past 2^53 becomes a string of its digits.
	Data any
}

// DroppedEntries records that entries passed to [Writer.AppendAsync] were not written.
type DroppedEntries struct {
	Count  int    `json:"count"`
	Reason string `json:"reason"`
}

type hash = [sha256.Size]byte

// An encodedEntry is an entry in canonical form, without the members that depend on its position
// in the chain. Callers encode entries in parallel, so that the committing goroutine only copies
// and hashes.
type encodedEntry struct {
	text         []byte
	thread, user int // where these members start in text
}

// chainBytes bounds what appendLine adds to an encodedEntry, including the newline.
const chainBytes = 160

const timeLayout = "2006-01-02T15:04:05.000000Z"

func formatTime(t time.Time) []byte { return t.UTC().AppendFormat(nil, timeLayout) }

var dataOptions = sync.OnceValue(func() json.Options {
	return json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsonv1.FormatDurationAsNano(true))
})

func encodeUserEntry(e Entry) (encodedEntry, error) {
	if e.Kind == "" || strings.HasPrefix(e.Kind, "journal.") {
		return encodedEntry{}, fmt.Errorf("%w: kind %.80q is empty or reserved", ErrInvalidEntry, e.Kind)
	}
	return encodeEntry(e)
}

func encodeEntry(e Entry) (encodedEntry, error) {
	data, err := canonicalData(e.Data)
	if err != nil {
		return encodedEntry{}, fmt.Errorf("%w: data of %.80q: %w", ErrInvalidEntry, e.Kind, err)
	}
	b := make([]byte, 0, len(data)+len(e.Channel)+len(e.ID)+len(e.Kind)+len(e.Thread)+len(e.User)+64)
	b = appendMember(append(b, '{'), `"channel":`, e.Channel)
	if data != nil {
		b = append(append(append(b, `"data":`...), data...), ',')
	}
	b = appendMember(b, `"id":`, e.ID)
	b = appendMember(b, `"kind":`, e.Kind)
	thread := len(b)
	b = appendMember(b, `"thread":`, e.Thread)
	user := len(b)
	b = appendMember(b, `"user":`, e.User)
	if len(b)+chainBytes > MaxLine {
		return encodedEntry{}, fmt.Errorf("%w: %.80q takes %d bytes, and a line holds %d", ErrInvalidEntry, e.Kind, len(b)+chainBytes, MaxLine)
	}
	return encodedEntry{b, thread, user}, nil
}

func appendMember(b []byte, name, value string) []byte {
	if value == "" {
		return b
	}
	b, _ = jsontext.AppendQuote(append(b, name...), value) // its one error is for invalid UTF-8, which it replaces
	return append(b, ',')
}

func canonicalData(data any) ([]byte, error) {
	if data == nil {
		return nil, nil
	}
	b, err := json.Marshal(data, dataOptions())
	if err != nil {
		return nil, err
	}
	v := jsontext.Value(quoteHugeNumbers(b))
	if skipValue(v, 0, 0) == len(v) {
		return v, nil
	}
	if err := v.Canonicalize(); err != nil {
		return nil, err
	}
	if skipValue(v, 0, 0) != len(v) {
		return nil, fmt.Errorf("nested more than %d deep", MaxDepth)
	}
	return v, nil
}

// appendLine appends the complete line, without a newline. sigs holds a seal's signature members.
func (d encodedEntry) appendLine(b []byte, seq uint64, prev hash, now, sigs []byte) []byte {
	b = append(b, d.text[:d.thread]...)
	b = hex.AppendEncode(append(b, `"prev":"`...), prev[:])
	b = strconv.AppendUint(append(b, `","seq":`...), seq, 10)
	b = append(append(b, ','), sigs...)
	b = append(b, d.text[d.thread:d.user]...)
	b = append(append(append(b, `"time":"`...), now...), `",`...)
	b = append(b, d.text[d.user:]...)
	return append(b, `"v":1}`...)
}
