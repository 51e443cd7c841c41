package cli

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/journal"
)

// A recordWithSource is a record and the path of its journal.
type recordWithSource struct {
	journal.Record
	path string
}

// mergeJournals reads several journals as one. Entries are grouped by turn, and turns are ordered by start time.
// It holds all matches in memory.
func mergeJournals(ctx context.Context, paths []string, q journal.Query, last int) iter.Seq2[recordWithSource, error] {
	return func(yield func(recordWithSource, error) bool) {
		type turnRecords struct {
			began time.Time
			parts [][]recordWithSource // by journal
		}
		var turns []*turnRecords
		byTurn := map[string]*turnRecords{}
		for i, path := range paths {
			for r, err := range journal.Read(ctx, path, q) {
				if err != nil {
					yield(recordWithSource{}, err)
					return
				}
				s := byTurn[r.ID]
				if s == nil || r.ID == "" {
					s = &turnRecords{r.Time, make([][]recordWithSource, len(paths))}
					turns, byTurn[r.ID] = append(turns, s), s
				}
				if s.parts[i] = append(s.parts[i], recordWithSource{r, path}); r.Time.Before(s.began) {
					s.began = r.Time
				}
			}
		}
		slices.SortStableFunc(turns, func(a, b *turnRecords) int { return a.began.Compare(b.began) })
		var all []recordWithSource
		for _, s := range turns {
			all = interleaveRecords(all, s.parts)
		}
		if last >= 0 {
			all = all[max(len(all)-last, 0):]
		}
		for _, r := range all {
			if !yield(r, nil) {
				return
			}
		}
	}
}

// interleaveRecords preserves each journal's order, and orders across journals by timestamp, except that an
// admission always comes first.
func interleaveRecords(all []recordWithSource, parts [][]recordWithSource) []recordWithSource {
	for start := len(all); ; {
		next := -1
		for i, part := range parts {
			switch {
			case len(part) == 0:
			case next < 0:
				next = i
			case len(all) == start && (part[0].Kind == audit.Admit) != (parts[next][0].Kind == audit.Admit):
				if part[0].Kind == audit.Admit {
					next = i
				}
			case part[0].Time.Before(parts[next][0].Time):
				next = i
			}
		}
		if next < 0 {
			return all
		}
		all, parts[next] = append(all, parts[next][0]), parts[next][1:]
	}
}
