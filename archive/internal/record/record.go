// Package record parses the message records of an export's files.
package record

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/internal/slacktext"
)

// DeletedRevision is the Revision of a deletion, which is greater than that of any edit.
const DeletedRevision = math.MaxInt64

// Record is one element of a message file: an observation of a message, or a rejected value.
type Record struct {
	Start, Length int
	RejectReason  string // empty for a valid record

	TS, ThreadTS         string
	Time, Revision       int64
	AuthorID, AuthorName string // an id, and the name that the record itself gives
	Subtype              string
	Text, MentionedNames string // MentionedNames are indexed but not displayed
	Digest               [sha256.Size]byte
	HasPreviousVersion   bool // the JSON includes the message as it was before an edit
	// Mixed is the unredacted content if Text includes quotes or link previews, and nil otherwise.
	Mixed *slacktext.Content
}

// messageFields are the JSON members of a message that the archive uses.
type messageFields struct {
	kind, subtype, ts, thread, user, bot, username, text, edited, deleted string
	blocks, attachments, files, file, comment, profile, botProfile        jsontext.Value
	message, original                                                     jsontext.Value
	rejectReason                                                          string
}

const typicalRecordBytes = 700

// ParseFile splits a message file into records, resolving names through c. It returns an error if data is not
// a JSON array.
func ParseFile(data []byte, c *catalog.Catalog) ([]Record, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8")
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(data), export.Lenient)
	if t, err := dec.ReadToken(); err != nil || t.Kind() != '[' {
		return nil, errors.New("it is not a JSON array")
	}
	records := make([]Record, 0, min(len(data)/typicalRecordBytes+1, 1024))
	compacted := make([]byte, 0, 4096)
	for dec.PeekKind() != ']' {
		before := int(dec.InputOffset())
		f, err := readFields(dec, data)
		if err != nil {
			return nil, newSyntaxError(data, err)
		}
		end := int(dec.InputOffset())
		raw := bytes.TrimLeft(data[before:end], ", \t\r\n")
		r := f.toRecord(c)
		r.Start, r.Length = end-len(raw), len(raw)
		compacted = appendCompact(compacted[:0], raw)
		r.Digest = sha256.Sum256(compacted)
		records = append(records, r)
	}
	if _, err := dec.ReadToken(); err != nil {
		return nil, newSyntaxError(data, err)
	}
	if _, err := dec.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("data follows its JSON array")
	}
	return records, nil
}

// newSyntaxError reports the line number and omits the text, which may be private.
func newSyntaxError(data []byte, err error) error {
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok && !errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("its JSON is invalid at line %d", 1+bytes.Count(data[:min(int(e.ByteOffset), len(data))], []byte("\n")))
	}
	return errors.New("its JSON is truncated")
}

// appendCompact appends raw, which must be valid JSON, without whitespace between tokens.
func appendCompact(dst, raw []byte) []byte {
	const eightSpaces = 0x2020202020202020
	for i := 0; i < len(raw); {
		start := i
		for i < len(raw) && raw[i] > ' ' {
			if i++; raw[i-1] == '"' {
				i = skipString(raw, i)
			}
		}
		dst = append(dst, raw[start:i]...)
		for i < len(raw) && raw[i] <= ' ' {
			for i++; i+8 <= len(raw) && binary.LittleEndian.Uint64(raw[i:]) == eightSpaces; {
				i += 8
			}
		}
	}
	return dst
}

// skipString returns the index after the closing quote of the string whose content starts at raw[i].
func skipString(raw []byte, i int) int {
	for {
		i += bytes.IndexByte(raw[i:], '"') + 1
		backslashes := 0
		for raw[i-2-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i
		}
	}
}

// readFields decodes the next value from dec, whose input is data.
func readFields(dec *jsontext.Decoder, data []byte) (f messageFields, err error) {
	if dec.PeekKind() != '{' {
		f.rejectReason = "not a JSON object"
		return f, dec.SkipValue()
	}
	next := func() jsontext.Value { // as a slice of data, which outlives the next read
		v, failed := dec.ReadValue()
		err = cmp.Or(err, failed)
		end := int(dec.InputOffset())
		return data[end-len(v) : end]
	}
	_, err = dec.ReadToken()
	for err == nil && dec.PeekKind() != '}' {
		name, v := next(), next()
		if err != nil || v.Kind() == 'n' {
			continue
		}
		requireString := func() string {
			if v.Kind() != '"' {
				f.rejectReason = string(name) + " is not a string"
			}
			return unquoteString(v)
		}
		switch string(name[1 : len(name)-1]) {
		case "type":
			f.kind = strings.ToLower(strings.TrimSpace(requireString()))
		case "subtype":
			f.subtype = strings.ToLower(strings.TrimSpace(requireString()))
		case "ts":
			f.ts = requireString()
		case "thread_ts":
			f.thread = requireString()
		case "deleted_ts":
			f.deleted = requireString()
		case "text":
			f.text = requireString()
		case "user":
			f.user = strings.TrimSpace(unquoteString(v))
		case "bot_id":
			f.bot = unquoteString(v)
		case "username":
			f.username = unquoteString(v)
		case "edited":
			f.edited = parseNested(v).ts
		case "blocks":
			f.blocks = v
		case "attachments":
			f.attachments = v
		case "files":
			f.files = v
		case "file":
			f.file = v
		case "comment":
			f.comment = v
		case "user_profile":
			f.profile = v
		case "bot_profile":
			f.botProfile = v
		case "message":
			f.message = v
		case "original", "previous_message":
			f.original = v
		}
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return f, err
}

func parseNested(v jsontext.Value) messageFields {
	f, _ := readFields(jsontext.NewDecoder(bytes.NewBuffer(v), export.Lenient), v) // v is valid or absent
	return f
}

func unquoteString(v jsontext.Value) string {
	if v.Kind() != '"' {
		return ""
	}
	if bytes.IndexByte(v, '\\') < 0 {
		return string(v[1 : len(v)-1])
	}
	text, _ := jsontext.AppendUnquote(nil, v) // an unpaired surrogate becomes U+FFFD
	return string(text)
}

// toRecord resolves edit and deletion events to the message that they refer to.
func (f messageFields) toRecord(c *catalog.Catalog) Record {
	if f.rejectReason == "" && f.kind != "" && f.kind != "message" {
		f.rejectReason = `"type" is not "message"`
	}
	if f.rejectReason != "" {
		return Record{RejectReason: f.rejectReason}
	}
	// A complete message has a higher revision than the change event with the same edit time.
	edited, _ := ParseTS(f.edited)
	revision, hasPreviousVersion := edited*2+1, f.original != nil
	switch f.subtype {
	case "message_changed", "message_replied":
		changed, previous := f.ts, parseNested(f.original)
		if f.subtype == "message_replied" {
			changed = ""
		}
		if f.message != nil {
			f = parseNested(f.message)
		} else if previous.ts != "" {
			f.ts, f.subtype = previous.ts, previous.subtype
			f.thread, f.user = cmp.Or(previous.thread, f.thread), cmp.Or(previous.user, f.user)
		}
		edited, _ = ParseTS(cmp.Or(f.edited, changed))
		revision = edited * 2
	case "message_deleted":
		previous := parseNested(f.original)
		f.ts = cmp.Or(f.deleted, previous.ts, f.ts)
		f.thread, f.user = cmp.Or(previous.thread, f.thread), cmp.Or(previous.user, f.user)
	}
	r := Record{TS: f.ts, ThreadTS: f.thread, Revision: revision, Subtype: export.Redact(f.subtype), AuthorID: export.Redact(cmp.Or(f.user, f.bot)), RejectReason: f.rejectReason,
		HasPreviousVersion: hasPreviousVersion}
	var valid bool
	if r.Time, valid = ParseTS(f.ts); !valid {
		r.RejectReason = cmp.Or(r.RejectReason, `"ts" is missing or is not a Slack timestamp`)
	} else if _, valid = ParseTS(f.thread); !valid && f.thread != "" {
		r.RejectReason = `"thread_ts" is not a Slack timestamp`
	}
	if p := c.PersonByID[r.AuthorID]; p == nil || p.DisplayName() == "" || f.user == "" {
		var profile struct {
			Display string `json:"display_name"`
			Real    string `json:"real_name"`
			Name    string `json:"name"`
		}
		_ = json.Unmarshal(f.botProfile, &profile, export.Lenient) // a name is optional
		_ = json.Unmarshal(f.profile, &profile, export.Lenient)
		r.AuthorName = export.Redact(cmp.Or(f.username, profile.Display, profile.Real, profile.Name))
	}
	if f.subtype == "message_deleted" || f.subtype == "tombstone" {
		r.Revision = DeletedRevision
	} else {
		r.renderText(&f, c)
	}
	return r
}

// IsRetractedBy reports whether a record with the given revision deletes the message or is a later edit than r.
func (r *Record) IsRetractedBy(revision int64) bool {
	return revision == DeletedRevision || r.Revision/2 < revision/2
}

// ParseTS converts a Slack timestamp to Unix microseconds, and reports whether ts is valid.
func ParseTS(ts string) (int64, bool) {
	whole, fraction, dotted := strings.Cut(ts, ".")
	seconds, err := strconv.ParseUint(whole, 10, 37) // to the year 6325
	if err != nil || len(whole) > 12 || len(fraction) > 6 || dotted && fraction == "" || strings.Trim(fraction, "0123456789") != "" {
		return 0, false
	}
	n := int64(seconds)
	for i := range 6 {
		n *= 10
		if i < len(fraction) {
			n += int64(fraction[i] - '0')
		}
	}
	return n, true
}

// HashID returns the SHA-256 in a message's id, as slack-archive-mcp computes it.
func HashID(workspace, channel, ts string) [sha256.Size]byte {
	identity := append(make([]byte, 0, 96), '[')
	for _, part := range []string{workspace, channel, ts} {
		identity, _ = jsontext.AppendQuote(identity, part) // invalid UTF-8 is replaced
		identity = append(identity, ',')
	}
	identity[len(identity)-1] = ']'
	return sha256.Sum256(identity)
}

// HashRendering returns a hash of the displayed and indexed fields.
func (r *Record) HashRendering() int64 {
	all := append(make([]byte, 0, 1024), r.Text...)
	for _, field := range []string{r.MentionedNames, r.AuthorID, r.AuthorName, r.Subtype, r.ThreadTS} {
		all = append(append(all, 0), field...)
	}
	sum := sha256.Sum256(all)
	return int64(binary.LittleEndian.Uint64(sum[:]))
}
