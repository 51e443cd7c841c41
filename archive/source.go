package archive

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/collate"
	"golang.org/x/text/language"
)

// Source is one export: a directory or a ZIP file.
type Source struct {
	// Name identifies the export in citations.
	Name string
	// Fetch returns the export's local path. It may download the export to tempDir, an empty
	// private directory that is removed when the ingest ends.
	Fetch func(ctx context.Context, tempDir string, limits Limits) (string, error)
}

// Local returns the Source for a local path, named by its last element.
func Local(path string) Source {
	name := path
	if abs, err := filepath.Abs(path); err == nil {
		name = abs
	}
	return Source{filepath.Base(name), func(context.Context, string, Limits) (string, error) { return path, nil }}
}

// Discover returns the data-* directories and ZIP files in root, ordered as by [ExportNames]. It returns an
// error if there are none.
func Discover(root string) ([]Source, error) {
	entries, err := os.ReadDir(root)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, e := range entries {
		name := e.Name()
		if info, err := os.Stat(filepath.Join(root, name)); err == nil && info.IsDir() {
			name += "/"
		}
		names = append(names, name)
	}
	var sources []Source
	for _, name := range ExportNames(names) {
		sources = append(sources, Local(filepath.Join(root, name)))
	}
	if sources == nil {
		return nil, fmt.Errorf("no data-* directory or ZIP file in %s; name the exports, or give --root", root)
	}
	return sources, nil
}

// ExportNames selects the exports from a listing in which directory names end in a slash, and returns their
// names in natural order: data-9 before data-10. If all have Slack's default names, they are ordered by end
// date.
func ExportNames(listing []string) []string {
	var names []string
	for _, entry := range listing {
		name, directory := strings.CutSuffix(entry, "/")
		lower := strings.ToLower(name)
		if directory && strings.HasPrefix(lower, "data-") || !directory && strings.HasSuffix(lower, ".zip") && name[0] != '.' {
			names = append(names, name)
		}
	}
	natural := collate.New(language.Und, collate.Numeric)
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(natural.CompareString(a, b), cmp.Compare(a, b)) })
	if !slices.ContainsFunc(names, func(name string) bool { return parseLastDay(name).IsZero() }) {
		slices.SortStableFunc(names, func(a, b string) int { return parseLastDay(a).Compare(parseLastDay(b)) })
	}
	return names
}

var exportNamePattern = regexp.MustCompile(`Slack export \w{3} \d+ \d{4} - (\w{3} \d+ \d{4})`)

// parseLastDay returns the end date in one of Slack's default export names, or the zero time.
func parseLastDay(name string) (day time.Time) {
	if span := exportNamePattern.FindStringSubmatch(name); span != nil {
		day, _ = time.Parse("Jan 2 2006", span[1])
	}
	return day
}

// The defaults of [Limits].
const (
	DefaultMaxArchiveBytes = 8 << 30
	DefaultMaxEntries      = 100_000
	DefaultMaxEntryBytes   = 256 << 20
	DefaultMaxJSONBytes    = 8 << 30
)

// Limits are the maximum sizes of each export.
type Limits struct {
	ArchiveBytes int64 // of a ZIP file; zero means DefaultMaxArchiveBytes
	Entries      int64 // in a ZIP file; zero means DefaultMaxEntries
	EntryBytes   int64 // of one JSON file, also in a directory; zero means DefaultMaxEntryBytes
	JSONBytes    int64 // of all JSON files in a ZIP file; zero means DefaultMaxJSONBytes
}

// DefaultLimits returns the limits that apply in place of zero fields.
func DefaultLimits() Limits {
	return Limits{DefaultMaxArchiveBytes, DefaultMaxEntries, DefaultMaxEntryBytes, DefaultMaxJSONBytes}
}

func (l Limits) withDefaults() Limits {
	d := DefaultLimits()
	return Limits{cmp.Or(l.ArchiveBytes, d.ArchiveBytes), cmp.Or(l.Entries, d.Entries), cmp.Or(l.EntryBytes, d.EntryBytes), cmp.Or(l.JSONBytes, d.JSONBytes)}
}

// LimitError reports that an export exceeds Limit. Flag names the command-line flag that raises it.
type LimitError struct {
	Flag  string
	Limit int64
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("exceeds the limit of %d; raise --%s if you trust this export", e.Limit, e.Flag)
}
