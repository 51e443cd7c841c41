package archive

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/index"
	"github.com/postern/postern/archive/internal/record"
	"github.com/postern/postern/internal/slacktext"
)

// The maximum characters of Message.Text in a search, a list and a single lookup.
const searchTextLimit, listTextLimit, singleTextLimit = 2_000, 8_000, 20_000

// ErrNotFound is returned for a message, channel or author that does not exist or that the audience may not
// read.
var ErrNotFound = errors.New("not in the archive")

// A Message is the preferred version of a message.
type Message struct {
	ID            string   `json:"id"`
	Channel       NamedRef `json:"channel"`
	Author        NamedRef `json:"author"`
	TS            string   `json:"ts"`
	Timestamp     string   `json:"timestamp"` // RFC 3339, in UTC
	ThreadTS      *string  `json:"threadTs"`
	Subtype       *string  `json:"subtype"`
	Deleted       bool     `json:"deleted"`
	Text          string   `json:"text"`       // as Slack shows it, with its attachments and file previews
	TextLength    int      `json:"textLength"` // in characters, before truncation
	TextTruncated bool     `json:"textTruncated"`
	Snippet       string   `json:"snippet,omitempty"` // in a search, the text around the first match
	Highlights    [][2]int `json:"-"`                 // the matches, as ranges of Snippet's bytes
	Score         float64  `json:"score"`             // in a search; higher is better
	Permalink     string   `json:"permalink"`
	Citation      Citation `json:"citation"`
	// Quotes and PreviewCount, the number of link previews, are set only with [Query.SeparateQuotes].
	Quotes       []Quote `json:"-"`
	PreviewCount int     `json:"-"`
}

// A Quote is a Slack message that another message forwards or links to.
type Quote struct {
	AuthorID string // empty if Slack reported no author
	Text     string
}

// NamedRef is the id and display name of a channel or an author.
type NamedRef struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// Citation identifies the source record of a message.
type Citation struct {
	URI           string `json:"uri"` // archive://workspace/channel/ts; not a web link
	Generation    string `json:"generation"`
	Export        string `json:"export"`
	File          string `json:"file"`
	Index         int    `json:"index"` // of the record in the file, from 0
	FileSHA256    string `json:"fileSha256"`
	PayloadSHA256 string `json:"payloadSha256"` // of the record, without space between its tokens
	Archive       *ZIP   `json:"archive,omitempty"`
}

// ZIP identifies the ZIP file and the entry that contain a cited record.
type ZIP struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
	Member string `json:"member"`
}

func (m *Message) truncateText(characters int) {
	m.Text, m.TextTruncated = index.Truncate(m.Text, characters)
}

// sourceFile is one export's copy of a stored content.
type sourceFile struct {
	export int
	path   string
}

// listFiles returns the files that have the given content, in source order.
func (v *readView) listFiles(content int) (files []sourceFile) {
	v.Query(`SELECT export, path FROM files WHERE content = ? ORDER BY export, path`, func(r database.Row) {
		if r.ColumnInt(0) < len(v.Exports) {
			files = append(files, sourceFile{r.ColumnInt(0), r.ColumnText(1)})
		}
	}, content)
	return files
}

// uriComponentReplacer converts the output of url.QueryEscape to that of JavaScript's encodeURIComponent.
var uriComponentReplacer = strings.NewReplacer("+", "%20", "%21", "!", "%27", "'", "%28", "(", "%29", ")", "%2A", "*")

func encodeURIComponent(text string) string {
	if escaped := url.QueryEscape(text); escaped != text {
		return uriComponentReplacer.Replace(escaped)
	}
	return text
}

// formatDigest returns prefix and the hexadecimal digest, with one allocation.
func formatDigest(prefix string, digest []byte) string {
	return string(hex.AppendEncode(append(make([]byte, 0, 80), prefix...), digest))
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return new(text) // &text would allocate for an empty text too
}

// readMessage reads a document. The caller must have checked that the audience may read it.
func (v *readView) readMessage(doc int) (m Message) {
	v.Query(`SELECT channel, time, ts, content, record, payload, revision, thread, author, signature, subtype, text, start, length, export, path, sha256
		FROM messages CROSS JOIN files USING (content) WHERE doc = ? ORDER BY export DESC, path DESC LIMIT 1`, func(r database.Row) {
		channel, person, file := r.ColumnInt(0), r.ColumnInt(8), sourceFile{r.ColumnInt(14), r.ColumnText(15)}
		if channel >= len(v.Channels) || person >= len(v.People) || file.export >= len(v.Exports) {
			return
		}
		ch, author := v.Channels[channel], v.People[person]
		ts, thread, source := r.ColumnText(2), r.ColumnText(7), &v.Exports[file.export]
		m = Message{
			Channel: NamedRef{ch.ID, ch.Name}, Author: NamedRef{author.ID, cmp.Or(r.ColumnText(9), author.DisplayName(), author.ID)},
			TS: ts, ThreadTS: nilIfEmpty(thread), Subtype: nilIfEmpty(r.ColumnText(10)), Deleted: r.ColumnInt64(6) == record.DeletedRevision, Text: r.ColumnText(11),
			Citation: Citation{Generation: v.Generation, Export: source.Name, File: file.path, Index: r.ColumnInt(4)},
		}
		v.setIdentifiers(&m, time.UnixMicro(r.ColumnInt64(1)).UTC(), r.ColumnRawBlob(16), r.ColumnRawBlob(5))
		if v.version == 1 { // its stored text may repeat itself
			m.Text = v.originals.Parse(r.ColumnInt(3), r.ColumnInt(12), r.ColumnInt(13), v.Catalog).Text
		}
		m.TextLength = utf8.RuneCountInString(m.Text)
		if source.Kind == "zip" {
			m.Citation.Archive = &ZIP{source.Name, source.SHA256, file.path}
		}
	}, doc)
	if m.ID == "" {
		v.Fail(database.ErrDamaged)
	}
	return m
}

// setIdentifiers sets the id, timestamp, links and digests of m, which share one allocation.
func (v *readView) setIdentifiers(m *Message, sentAt time.Time, fileDigest, payloadDigest []byte) {
	id, channel := record.HashID(v.Workspace, m.Channel.ID, m.TS), encodeURIComponent(m.Channel.ID)
	buffer, ends := make([]byte, 0, 512), make([]int, 0, 6)
	endField := func() { ends = append(ends, len(buffer)) }
	appendTexts := func(texts ...string) {
		for _, text := range texts {
			buffer = append(buffer, text...)
		}
	}
	appendTexts("m_")
	for _, digest := range [][]byte{id[:], fileDigest, payloadDigest} {
		buffer = hex.AppendEncode(buffer, digest)
		endField()
	}
	// Package time has a fast path for RFC3339, but not for a layout with milliseconds.
	buffer = sentAt.AppendFormat(buffer, time.RFC3339)
	millis := sentAt.Nanosecond() / 1e6
	buffer = append(buffer[:len(buffer)-len("Z")], '.', byte('0'+millis/100), byte('0'+millis/10%10), byte('0'+millis%10), 'Z')
	endField()
	appendTexts("archive://", encodeURIComponent(v.Workspace), "/", channel, "/", m.TS)
	endField()
	seconds, fraction, _ := strings.Cut(m.TS, ".")
	appendTexts(v.slackURL, "/archives/", channel, "/p", seconds, fraction)
	if m.ThreadTS != nil && *m.ThreadTS != m.TS {
		appendTexts("?thread_ts=", *m.ThreadTS, "&cid=", channel)
	}
	endField()
	all, start := string(buffer), 0
	for i, field := range []*string{&m.ID, &m.Citation.FileSHA256, &m.Citation.PayloadSHA256, &m.Timestamp, &m.Citation.URI, &m.Permalink} {
		*field, start = all[start:ends[i]], ends[i]
	}
}

// separateQuotes removes the quotes and link previews from m.Text, using the original record of doc.
func (v *readView) separateQuotes(m *Message, doc int) {
	v.Query(`SELECT content, start, length FROM messages WHERE doc = ?`, func(r database.Row) {
		mixed := v.originals.Parse(r.ColumnInt(0), r.ColumnInt(1), r.ColumnInt(2), v.Catalog).Mixed
		if mixed == nil {
			return
		}
		m.Text = export.Redact(slacktext.Content{Text: mixed.Text, Files: mixed.Files}.String())
		m.TextLength, m.PreviewCount = utf8.RuneCountInString(m.Text), len(mixed.Previews)
		for _, q := range mixed.Quotes {
			text, _ := index.Truncate(export.Redact(slacktext.Content{Text: q.Text, Files: q.Files}.String()), searchTextLimit)
			m.Quotes = append(m.Quotes, Quote{AuthorID: export.Redact(q.AuthorID), Text: text})
		}
	}, doc)
}

// readMessages reads the documents that sql selects, truncated to listTextLimit.
func (v *readView) readMessages(sql string, args ...any) []Message {
	list := []Message{}
	v.Query(sql, func(r database.Row) {
		m := v.readMessage(r.ColumnInt(0))
		m.truncateText(listTextLimit)
		list = append(list, m)
	}, args...)
	return list
}

// messageLocation holds the keys of a messages row.
type messageLocation struct {
	doc, channel int
	time         int64
	ts, thread   string
}

// locateMessage finds a message by its id, its citation or its Slack permalink.
func (v *readView) locateMessage(id string) (at messageLocation, err error) {
	id = strings.TrimSpace(id)
	var sum [32]byte
	if decoded, err := hex.DecodeString(strings.TrimPrefix(id, "m_")); err == nil && len(decoded) == len(sum) {
		sum = [32]byte(decoded)
	} else if workspace, channel, ts, ok := parseLink(id); ok {
		sum = record.HashID(cmp.Or(workspace, v.Workspace), channel, ts)
	} else {
		return at, errors.New("that is not a message's id; give its m_… id, its archive:// citation or its Slack permalink")
	}
	for _, doc := range v.index.FindByID(sum) {
		v.Query(`SELECT doc, channel, time, ts, thread FROM messages WHERE doc = ?`, func(r database.Row) {
			if channel := r.ColumnInt(1); channel < len(v.readable) && v.readable[channel] && record.HashID(v.Workspace, v.Channels[channel].ID, r.ColumnText(3)) == sum {
				at = messageLocation{r.ColumnInt(0), channel, r.ColumnInt64(2), r.ColumnText(3), r.ColumnText(4)}
			}
		}, doc)
	}
	if at.ts == "" {
		return at, fmt.Errorf("that message is %w", ErrNotFound)
	}
	return at, nil
}

func parseLink(link string) (workspace, channel, ts string, ok bool) {
	if rest, cited := strings.CutPrefix(link, "archive://"); cited {
		parts := strings.Split(rest, "/")
		for i := range parts {
			parts[i], _ = url.PathUnescape(parts[i]) // an invalid escape gives "", which matches nothing
		}
		if len(parts) == 3 && parts[0] != "" {
			return parts[0], parts[1], parts[2], true
		}
		return "", "", "", false
	}
	_, rest, _ := strings.Cut(link, "/archives/")
	rest, _, _ = strings.Cut(rest, "?")
	channel, digits, _ := strings.Cut(rest, "/p")
	if len(digits) < 7 {
		return "", "", "", false
	}
	return "", channel, digits[:len(digits)-6] + "." + digits[len(digits)-6:], true
}
