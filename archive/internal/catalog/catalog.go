// Package catalog holds a generation's sources, conversations and people, and decides which conversations an
// audience may read.
package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
)

// Add adds every field of o except Exports.
func (c *Counts) Add(o Counts) {
	c.Files += o.Files
	c.Observations += o.Observations
	c.Messages += o.Messages
	c.Rejected += o.Rejected
	c.Conflicts += o.Conflicts
	c.Deleted += o.Deleted
	c.MissingThreadParents += o.MissingThreadParents
}

// Catalog is a generation's metadata. Tables refer to exports, channels and people by their indexes in it.
// Channel 0 represents the directories that no export lists, and person 0 a missing author.
type Catalog struct {
	Generation string          `json:"generation"`
	Workspace  string          `json:"workspace"`
	Teams      []string        `json:"teams"`
	Exports    []export.Info   `json:"exports"`
	Channels   []*Conversation `json:"channels"`
	People     []*Person       `json:"people"`
	// Skipped describes the JSON files that were not read, and Unlisted the directories that no list names.
	Skipped  []string `json:"skipped,omitempty"`
	Unlisted []string `json:"unlisted,omitempty"`

	ChannelByID map[string]*Conversation `json:"-"`
	PersonByID  map[string]*Person       `json:"-"`
}

// Conversation is a channel, DM or group DM, merged over all sources.
type Conversation struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	Aliases  []string `json:"aliases"`
	Kind     string   `json:"kind"`
	Home     string   `json:"home"`
	External bool     `json:"external"`
	Members  []string `json:"members"`
	Counts   Counts   `json:"counts"`
	First    string   `json:"first"`
	Last     string   `json:"last"`
	Warnings []string `json:"warnings"`
	// MissingFrom is set if Kind is private only because a complete list of the public channels lacks the
	// channel. It is the kind of that source: export.SyncKind or exportKind.
	MissingFrom string `json:"missingFrom,omitempty"`
	Synced      bool   `json:"synced,omitzero"` // Members are from a sync
	Index       int    `json:"-"`
}

const maxWarnings = 20 // for each conversation

// AddWarning appends a formatted, redacted warning, up to maxWarnings.
func (c *Conversation) AddWarning(format string, args ...any) {
	if len(c.Warnings) < maxWarnings {
		c.Warnings = append(c.Warnings, FormatNotice(format, args...))
	} else if len(c.Warnings) == maxWarnings {
		c.Warnings = append(c.Warnings, "more warnings about "+cmp.Or(c.Name, "unlisted directories")+" are left out")
	}
}

// ListWarnings returns Warnings and, if MissingFrom is set, the reason why c is private.
func (c *Conversation) ListWarnings() []string {
	if c.MissingFrom == "" {
		return c.Warnings
	}
	return append(slices.Clip(c.Warnings), FormatNotice(
		"#%s is treated as private: a later %s does not list it as public, so it was made private or deleted", c.Name, c.MissingFrom))
}

// Person is a user or bot, merged over all sources.
type Person struct {
	ID               string   `json:"id"`
	Names            []string `json:"names,omitempty"` // the first is shown
	Homes            []string `json:"homes,omitempty"` // the workspaces whose public channels the person may read
	Listed           bool     `json:"listed,omitzero"` // in a users.json
	AuthoredChannels []int    `json:"wrote,omitempty"` // channel indexes; set only if Listed is false
	Bot              bool     `json:"bot,omitzero"`
	Deleted          bool     `json:"deleted,omitzero"`
	Index            int      `json:"-"`
}

// DisplayName returns the preferred name, or "" if there is none.
func (p *Person) DisplayName() string {
	if len(p.Names) == 0 {
		return ""
	}
	return p.Names[0]
}

// BuildMaps sets ChannelByID, PersonByID and each Index field from the slices.
func (c *Catalog) BuildMaps() {
	c.ChannelByID, c.PersonByID = map[string]*Conversation{}, map[string]*Person{}
	for i, ch := range c.Channels {
		ch.Index, c.ChannelByID[ch.ID] = i, ch
	}
	for i, p := range c.People {
		p.Index, c.PersonByID[p.ID] = i, p
	}
}

// SumCounts returns the counts of all conversations.
func (c *Catalog) SumCounts() Counts {
	total := Counts{Exports: len(c.Exports)}
	for _, ch := range c.Channels {
		total.Add(ch.Counts)
	}
	return total
}

// CheckWorkspace returns an error if l is from another workspace: its team id differs or, without team ids, it
// shares no person and no conversation with c.
func (c *Catalog) CheckWorkspace(l *export.Layout) error {
	if len(c.Teams) > 0 && len(l.Teams) > 0 {
		if slices.ContainsFunc(l.Teams, func(id string) bool { return slices.Contains(c.Teams, id) }) {
			return nil
		}
		return fmt.Errorf("it is from another workspace (%s, not %s); give it its own --archive-dir", l.Teams[0], c.Teams[0])
	}
	if len(c.People) < 2 || len(l.Users) == 0 ||
		slices.ContainsFunc(l.Users, func(u export.User) bool { return u.ID != "USLACKBOT" && c.PersonByID[u.ID] != nil }) ||
		slices.ContainsFunc(l.Conversations, func(o export.Conversation) bool { return c.ChannelByID[o.ID] != nil }) {
		return nil
	}
	return fmt.Errorf("it is from another workspace (it shares no person or channel with %s); give it its own --archive-dir", c.Workspace)
}

// Read decodes the catalog table. It sets d.Err if the row is missing or invalid.
func Read(d *database.Conn) *Catalog {
	c := new(Catalog)
	d.Query(`SELECT json FROM catalog`, func(r database.Row) { d.Fail(json.Unmarshal(r.ColumnRawText(0), c)) })
	if c.Generation == "" {
		d.Fail(errors.New("the archive has no catalog: it is unfinished or damaged"))
	}
	return c
}

// Counts are record totals. Each record read is counted in Observations or in Rejected.
type Counts struct {
	Exports              int `json:"exports"`
	Files                int `json:"files"`        // day files
	Observations         int `json:"observations"` // valid records, in every export that holds them
	Messages             int `json:"messages"`     // including deleted messages
	Rejected             int `json:"rejected"`
	Conflicts            int `json:"conflicts"` // messages whose observations differ
	Deleted              int `json:"deleted"`
	MissingThreadParents int `json:"missingThreadParents"`
}

// New returns a catalog that has only channel 0 and person 0.
func New() *Catalog { return &Catalog{Channels: []*Conversation{{}}, People: []*Person{{}}} }

// FormatNotice formats a warning as valid UTF-8 without tokens.
func FormatNotice(format string, args ...any) string {
	return export.Redact(strings.ToValidUTF8(fmt.Sprintf(format, args...), "\ufffd"))
}
