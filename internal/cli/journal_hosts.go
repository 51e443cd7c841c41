package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
)

// A hostVerdict reports whether a host's journal contains the checkpoints that the database stores for it.
type hostVerdict struct {
	Name  string `json:"name"`
	OK    bool   `json:"ok"`
	Line  uint64 `json:"line"`
	File  string `json:"file,omitzero"`
	Error string `json:"error,omitzero"`
}

// loadStoredHosts returns nothing for a home without a shared database.
func loadStoredHosts(ctx context.Context, env *globalFlags) ([]state.Host, error) {
	dir, err := env.findHome()
	if err != nil {
		return nil, err
	}
	db, err := openSharedStore(ctx, dir)
	if db == nil {
		return nil, err
	}
	hosts, err := cluster.ListHosts(ctx, (*sqlstore.DB)(db), dir.Path())
	return hosts, errors.Join(err, db.Close())
}

// verifyHost looks for the host's checkpoints in the journals that verified. Homes may share a key, so a line's
// hash identifies a journal's host.
func verifyHost(ctx context.Context, host state.Host, journals []journalVerdict) hostVerdict {
	v := hostVerdict{Name: host.Name, OK: true}
	for _, c := range append(slices.Clip(host.Lost), host.Checkpoint) {
		v.Line, v.File = c.Line, ""
		problem := "its journal is not among these, or does not verify"
		for _, j := range journals {
			if !j.OK || j.Key != c.Key {
				continue
			}
			problem = "no journal here holds that line: it was truncated or replaced, or is not among these"
			if held, err := cluster.IsInJournal(ctx, c, j.File); err != nil {
				problem = err.Error()
			} else if held {
				v.File = j.File
			}
		}
		if v.File == "" {
			v.OK, v.Error = false, problem
			break
		}
	}
	return v
}

func (v hostVerdict) printResult(w io.Writer) {
	text := fmt.Sprintf("ok: host %s: %s holds line %d, its checkpoint in the database", v.Name, v.File, v.Line)
	if !v.OK {
		text = fmt.Sprintf("FAILED: host %s: the database has a checkpoint of line %d, but %s", v.Name, v.Line, v.Error)
	}
	fmt.Fprintln(w, escapeLine(text))
}
