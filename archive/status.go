package archive

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/record"
)

// Status describes the part of a generation that one audience may read.
type Status struct {
	Generation      string       `json:"generation"`
	Workspace       string       `json:"workspace"`
	SchemaVersion   int          `json:"schemaVersion"`   // the generation's format version
	ImporterVersion int          `json:"importerVersion"` // the version of the rules that built it; equal to SchemaVersion
	BuiltAt         *string      `json:"builtAt"`         // nil for a standalone database file
	Database        DatabaseInfo `json:"database"`
	// Sources are all the exports and the latest MaxStatusSyncs syncs. Counts.Exports counts every source.
	Sources   []SourceStatus `json:"sources"`
	Coverage  Coverage       `json:"coverage"`
	Languages []string       `json:"languages"` // those that a search stems
	Counts    Counts         `json:"counts"`
	Warnings  []string       `json:"warnings"`
	// Skipped describes the JSON files that were not read. It is set only for Audience{Private: true}.
	Skipped []string `json:"skipped,omitempty"`
	Note    string   `json:"note"` // how to interpret Coverage
}

// MaxStatusSyncs is the maximum number of syncs in Status.Sources.
const MaxStatusSyncs = 10

const coverageNote = "Coverage is limited to the listed sources, and may have gaps. A missing message is not evidence that nothing was said."

// DatabaseInfo describes a generation's database file. SHA256 and Bytes are nil for a standalone file.
type DatabaseInfo struct {
	File   string  `json:"file"` // the base name
	SHA256 *string `json:"sha256"`
	Bytes  *int64  `json:"bytes"`
}

// SourceStatus is a source with its index among all sources, and its number of readable message files.
type SourceStatus struct {
	Export
	Ordinal int `json:"ordinal"`
	Files   int `json:"files"`
}

// Coverage is the time range of the readable messages, which may have gaps. First and Last are nil if there
// are none.
type Coverage struct {
	Channels int     `json:"channels"`
	First    *string `json:"first"` // RFC 3339, in UTC
	Last     *string `json:"last"`
}

// isCounted reports whether a channel is readable. For the operator it includes channel 0, the unlisted
// directories.
func (v *readView) isCounted(channel int) bool {
	return channel < len(v.readable) && v.readable[channel] || v.audience.isOperator()
}

// Status describes the part of the current generation that audience may read.
func (a *Archive) Status(ctx context.Context, audience Audience) (*Status, error) {
	return runRead(ctx, a, audience, "", func(v *readView) (*Status, error) {
		s := &Status{
			Generation: v.Generation, Workspace: v.Workspace, SchemaVersion: v.version, ImporterVersion: v.version,
			Database: DatabaseInfo{File: filepath.Base(v.file)}, Sources: v.listSources(), Coverage: v.computeCoverage(),
			Languages: v.newIndexReader().ListLanguages(), Counts: Counts{Exports: len(v.Exports)}, Warnings: []string{}, Note: coverageNote,
		}
		if m := v.storedManifest; m != nil {
			s.BuiltAt, s.Database.SHA256, s.Database.Bytes = new(m.BuiltAt.Format(time.RFC3339)), new(m.SHA256), new(m.Bytes)
		}
		if audience.isOperator() {
			s.Warnings, s.Skipped = append(s.Warnings, v.Unlisted...), slices.Clone(v.Skipped)
		}
		for i, ch := range v.Channels {
			if v.isCounted(i) {
				s.Counts.Add(ch.Counts)
				s.Warnings = append(s.Warnings, ch.ListWarnings()...)
			}
		}
		for _, list := range []*[]string{&s.Warnings, &s.Skipped} {
			if n := len(*list) - MaxLimit; n > 0 {
				*list = append((*list)[:MaxLimit], fmt.Sprintf("%d more are in the manifest", n))
			}
		}
		return s, nil
	})
}

func (v *readView) listSources() []SourceStatus {
	fileCounts := map[int]int{}
	v.Query(`SELECT export, channel, count(*) FROM files JOIN contents ON id = content GROUP BY 1, 2`, func(r database.Row) {
		if v.isCounted(r.ColumnInt(1)) {
			fileCounts[r.ColumnInt(0)] += r.ColumnInt(2)
		}
	})
	sources, syncCount := []SourceStatus{}, 0
	for i, e := range slices.Backward(v.Exports) {
		if isSync(e) {
			syncCount++
		}
		if !isSync(e) || syncCount <= MaxStatusSyncs {
			sources = append(sources, SourceStatus{e, i, fileCounts[i]})
		}
	}
	slices.Reverse(sources)
	return sources
}

func (v *readView) computeCoverage() (c Coverage) {
	var times []int64
	for i, ch := range v.Channels {
		if !v.readable[i] {
			continue
		}
		c.Channels++
		for _, ts := range []string{ch.First, ch.Last} {
			if t, ok := record.ParseTS(ts); ok {
				times = append(times, t)
			}
		}
	}
	if times != nil {
		c.First = new(time.UnixMicro(slices.Min(times)).UTC().Format(time.RFC3339))
		c.Last = new(time.UnixMicro(slices.Max(times)).UTC().Format(time.RFC3339))
	}
	return c
}

// A Channel is a conversation of any kind.
type Channel struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	Kind     Kind     `json:"kind"`
	Aliases  []string `json:"aliases"` // every name that it has had
	Messages int      `json:"messages"`
	FirstTS  *string  `json:"first_ts"`
	LastTS   *string  `json:"last_ts"`
}

// ChannelList is a page of conversations, by name.
type ChannelList struct {
	Generation string    `json:"generation"`
	Channels   []Channel `json:"channels"`
	NextOffset *int      `json:"nextOffset"`
}

// Channels lists the conversations that audience may read. The error wraps [ErrQuery] for an invalid page.
func (a *Archive) Channels(ctx context.Context, page Page, audience Audience) (*ChannelList, error) {
	if err := page.normalizeLimits(); err != nil {
		return nil, err
	}
	return runRead(ctx, a, audience, page.Generation, func(v *readView) (*ChannelList, error) {
		var all []Channel
		for i, ch := range v.Channels {
			if v.readable[i] {
				all = append(all, Channel{ch.ID, ch.Name, Kind(ch.Kind), slices.Clone(ch.Aliases), ch.Counts.Messages, nilIfEmpty(ch.First), nilIfEmpty(ch.Last)})
			}
		}
		slices.SortFunc(all, func(x, y Channel) int { return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.ID, y.ID)) })
		list := &ChannelList{Generation: v.Generation}
		list.Channels, list.NextOffset = trimPage(page, all[min(page.Offset, len(all)):])
		return list, nil
	})
}

// Ready returns an error unless the current generation can be read.
func (a *Archive) Ready(ctx context.Context) error {
	_, err := runRead(ctx, a, Audience{}, "", func(v *readView) (*int, error) { return new(v.QueryInt(`SELECT max(doc) FROM messages`)), nil })
	return err
}
