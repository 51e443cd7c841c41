package continuity

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/journal"
)

// AcceptLoss journals that the operator with userID accepts the loss of part of
// the journal, and makes what remains the journal. It returns the lost head.
func (g *Guard) AcceptLoss(ctx context.Context, userID, reason string) (lost journal.Head, err error) {
	if _, lost, err = g.findHead(ctx); err == nil {
		return lost, errors.New("the journal holds its stored head, so there is no loss to accept")
	} else if !errors.Is(err, journal.ErrLost) {
		return lost, err
	}
	writer, err := g.openRemainder()
	if err != nil {
		return lost, err
	}
	err = writer.Append(ctx, journal.Entry{Kind: audit.Gap, User: userID, Data: audit.Data{Count: int(lost.Seq), Digest: lost.SHA256, Reason: reason}}) //nolint:gosec // a line number
	if err = errors.Join(err, writer.Close()); err != nil {
		return lost, err
	}
	return lost, g.updateRecord(ctx, func(tx *sqlstore.Tx, record *state.JournalHead) {
		record.Head, record.AcceptedLosses = writer.Head(), record.AcceptedLosses+1
		state.Hosts.Delete(tx, g.key) // its checkpoint names a lost line too
	})
}

// openRemainder opens what is left of the journal. If that cannot be continued,
// its files are moved to a directory of the home, and a new journal begins.
func (g *Guard) openRemainder() (*journal.Writer, error) {
	if _, err := os.Stat(g.home.Path(home.Journal)); err == nil {
		if writer, err := g.home.OpenJournal(); !errors.Is(err, journal.ErrDamaged) {
			return writer, err
		}
	}
	files, err := os.ReadDir(g.home.Path())
	if err != nil {
		return nil, err
	}
	const rotationsFile = "journal.handovers"
	_, rotationsErr := os.Stat(g.home.Path(rotationsFile))
	directory := g.home.Path("lost-journal-" + time.Now().UTC().Format("20060102T150405.000"))
	for _, file := range files {
		name := file.Name()
		isRetiredKey := name == home.PublicKey && rotationsErr == nil // it cannot sign a new journal
		if name == home.Journal || name == rotationsFile || isRetiredKey || strings.HasPrefix(name, "journal-") && strings.Contains(name, ".jsonl") {
			if err := errors.Join(os.MkdirAll(directory, 0o700), os.Rename(g.home.Path(name), filepath.Join(directory, name))); err != nil {
				return nil, err
			}
		}
	}
	return g.home.OpenJournal()
}
