package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/continuity"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/store/sqlite"
)

func newJournalAcceptLossCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "accept-loss", Short: "Continue with a journal that is absent, truncated or replaced", Args: cobra.NoArgs,
		Long: "Continue with a journal that is absent, truncated or replaced. The acceptance is journaled\nunder your name, and verify reports the gap from then on. Restore the file instead if you can."}
	reason := cmd.Flags().String("reason", "", "`text` that says what happened to the journal")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *reason == "" {
			return cliutil.Usage("--reason must say what happened to the journal")
		}
		return callOperation(cmd, env, http.MethodPost, "journal/accept-loss", map[string]string{"reason": *reason}, func(w io.Writer, lost journal.Head) {
			writeText(w, "Accepted the loss of entries up to line %d. The journal records the gap.\n", lost.Seq)
		})
	}
	return cmd
}

// checkStoredHead compares the home's journal with the head in its database, if it has one. It needs no private key.
func checkStoredHead(ctx context.Context, env *globalFlags) error {
	dir, err := env.findHome()
	if err != nil {
		return err
	}
	db, err := openSharedStore(ctx, dir)
	isShared := db != nil
	if err == nil && !isShared && fileExists(dir.Path(home.Database)) {
		db, err = sqlite.Open(ctx, dir.Path(home.Database))
	}
	if err != nil {
		return fmt.Errorf("%w; to verify without the database, name the journal's file", err)
	} else if db == nil {
		return nil
	}
	guard, err := continuity.NewGuard((*sqlstore.DB)(db), dir, isShared)
	if err == nil {
		err = guard.CheckJournal(ctx)
	}
	return errors.Join(err, db.Close())
}

// A journalGap is an entry of kind audit.Gap.
type journalGap struct {
	Line uint64 `json:"line"`
	Text string `json:"text"`
}

func listGaps(ctx context.Context, path string) (gaps []journalGap, err error) {
	for record, err := range journal.Read(ctx, path, journal.Query{Kinds: []string{audit.Gap}}) {
		if err != nil {
			return nil, err
		}
		gaps = append(gaps, journalGap{record.Seq, describeRecord(record)})
	}
	return gaps, nil
}
