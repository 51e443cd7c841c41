package archive

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/index"
	"github.com/postern/postern/archive/internal/record"
)

// An Observation is one export's record of a message.
type Observation struct {
	ObservationID string `json:"observationId"`
	Selected      bool   `json:"selected"` // it is the preferred version
	Text          string `json:"text"`
	TextTruncated bool   `json:"textTruncated"`
	PayloadSHA256 string `json:"payloadSha256"`
	// Redacted means that the record has text that was later edited or deleted, which only
	// Audience{Private: true} may read. RawJSON is then empty, and so is Text unless it is current.
	Redacted bool `json:"redacted,omitzero"`
	RawRecord
}

// RawRecord is a record's original JSON, with Slack tokens redacted, and its location.
type RawRecord struct {
	Export           string `json:"export"`
	File             string `json:"file"`
	Index            int    `json:"index"`
	RawJSON          string `json:"rawJson"`
	RawJSONTruncated bool   `json:"rawJsonTruncated"`
}

// recordLocation is a record's byte range in a source file.
type recordLocation struct {
	sourceFile
	content, record, start, length int
	selected                       bool
}

func (v *readView) readRawRecord(c recordLocation) (o RawRecord) {
	if c.export >= len(v.Exports) {
		v.Fail(database.ErrDamaged)
		return o
	}
	raw := v.originals.Read(c.content, c.start, c.length)
	o = RawRecord{Export: v.Exports[c.export].Name, File: c.path, Index: c.record}
	o.RawJSON, o.RawJSONTruncated = index.Truncate(export.RedactJSON(raw), singleTextLimit)
	return o
}

func (v *readView) readObservations(at messageLocation, page Page) ([]Observation, *int) {
	var all []recordLocation
	v.Query(`SELECT content, record, start, length, 1 FROM messages WHERE doc = ?
		UNION ALL SELECT content, record, start, length, 0 FROM versions WHERE (time, channel, ts) = (?, ?, ?)`, func(r database.Row) {
		files := v.listFiles(r.ColumnInt(0))
		for i, file := range files {
			all = append(all, recordLocation{file, r.ColumnInt(0), r.ColumnInt(1), r.ColumnInt(2), r.ColumnInt(3), r.ColumnBool(4) && i == len(files)-1})
		}
	}, at.doc, at.time, at.channel, at.ts)
	slices.SortFunc(all, func(x, y recordLocation) int {
		return cmp.Or(x.export-y.export, cmp.Compare(x.path, y.path), x.record-y.record)
	})
	all, next := trimPage(page, all[min(page.Offset, len(all)):])
	out, revision := make([]Observation, len(all)), int64(record.DeletedRevision)
	v.Query(`SELECT revision FROM messages WHERE doc = ?`, func(r database.Row) { revision = r.ColumnInt64(0) }, at.doc)
	for i, c := range all {
		original, parsed := v.readRawRecord(c), v.originals.Parse(c.content, c.start, c.length, v.Catalog)
		if v.version >= database.FirstMaskedVersion {
			v.Query(`SELECT payload FROM masked WHERE (content, record) = (?, ?)`, func(r database.Row) { copy(parsed.Digest[:], r.ColumnRawBlob(0)) }, c.content, c.record)
		}
		id := sha256.Sum256(fmt.Appendf(nil, "%d %s %d %s", c.export, v.Exports[c.export].SHA256, c.record, c.path))
		out[i] = Observation{ObservationID: formatDigest("o_", id[:]), Selected: c.selected, PayloadSHA256: formatDigest("", parsed.Digest[:]), RawRecord: original}
		if isRetracted := parsed.IsRetractedBy(revision); !v.audience.isOperator() && (isRetracted || parsed.HasPreviousVersion) {
			out[i].Redacted, out[i].RawJSON, out[i].RawJSONTruncated = true, "", false
			if isRetracted {
				continue
			}
		}
		out[i].Text, out[i].TextTruncated = index.Truncate(parsed.Text, listTextLimit)
	}
	return out, next
}

// A Rejection is a record, or a whole file, that is not a valid message.
type Rejection struct {
	Reason string `json:"reason"`
	RawRecord
}

// A Quarantine is a page of the rejected records.
type Quarantine struct {
	Generation string      `json:"generation"`
	Rejected   []Rejection `json:"rejected"`
	NextOffset *int        `json:"nextOffset"`
}

// Rejected lists the quarantined records of the conversations that audience may read. The error wraps
// [ErrQuery] for an invalid page.
func (a *Archive) Rejected(ctx context.Context, page Page, audience Audience) (*Quarantine, error) {
	if err := page.normalizeLimits(); err != nil {
		return nil, err
	}
	return runRead(ctx, a, audience, page.Generation, func(v *readView) (*Quarantine, error) {
		q, skip := &Quarantine{Generation: v.Generation}, page.Offset
		v.Query(`SELECT channel, export, path, id, record, start, length, reason FROM rejected JOIN files USING (content)
			JOIN contents ON id = content ORDER BY content, record, export, path`, func(r database.Row) {
			if !v.isCounted(r.ColumnInt(0)) || len(q.Rejected) > page.Limit {
				return
			}
			if skip--; skip < 0 {
				o := v.readRawRecord(recordLocation{sourceFile{export: r.ColumnInt(1), path: r.ColumnText(2)}, r.ColumnInt(3), r.ColumnInt(4), r.ColumnInt(5), r.ColumnInt(6), false})
				q.Rejected = append(q.Rejected, Rejection{r.ColumnText(7), o})
			}
		})
		q.Rejected, q.NextOffset = trimPage(page, q.Rejected)
		return q, nil
	})
}
