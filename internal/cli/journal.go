package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
)

func newJournalCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "journal", Short: "Verify, read and maintain the signed journal"}
	cmd.AddCommand(newJournalVerifyCommand(env), newJournalShowCommand(env), newJournalCheckpointCommand(env), newJournalExportCommand(env), newJournalKeyCommand(env), newJournalCompressCommand(env),
		newJournalApprovalsCommand(env), newJournalRulesCommand(env), newJournalAcceptLossCommand(env))
	return cmd
}

// findJournalPath returns the file that args names, or else the home's journal.
func findJournalPath(env *globalFlags, args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	dir, err := env.findHome()
	if err != nil {
		return "", err
	}
	return dir.Path(home.Journal), requireJournal(dir)
}

// requireJournal keeps a mistyped --home from creating a new journal.
func requireJournal(dir home.Dir) error {
	for _, name := range []string{home.Journal, "journal.next"} { // the second is left by a crash while rotating
		if _, err := os.Stat(dir.Path(name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fmt.Errorf("no journal at %s: Postern makes it at first start; check --home", dir.Path(home.Journal))
}

// withJournalWriter runs f on the home's journal, which must exist.
func withJournalWriter(env *globalFlags, f func(home.Dir, *journal.Writer) error) error {
	dir, err := env.findHome()
	if err != nil {
		return err
	}
	if err := requireJournal(dir); err != nil {
		return err
	}
	w, err := dir.OpenJournal()
	if err != nil {
		return err
	}
	if err := f(dir, w); err != nil {
		_ = w.Close() // it could only repeat err
		return err
	}
	return w.Close()
}

func newJournalCheckpointCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "checkpoint",
		Short: "Print a signed note that names the last line, to keep elsewhere",
		Long: `Print a signed note that names the journal's last line. Keep it on another
machine: with it, "verify --checkpoint" finds a truncated tail or a replaced file.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withJournalWriter(env, func(_ home.Dir, w *journal.Writer) error {
				note, err := w.Checkpoint()
				if err != nil {
					return err
				}
				if cliutil.JSON(cmd) {
					return cliutil.Report(cmd, map[string]string{"checkpoint": string(note)}, nil)
				}
				_, err = cmd.OutOrStdout().Write(note)
				return err
			})
		},
	}
}

func newJournalCompressCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "compress",
		Short: "Compress the closed segments; every command still reads them",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := findJournalPath(env, nil)
			if err != nil {
				return err
			}
			files, err := journal.Compress(cmd.Context(), path)
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, map[string][]string{"compressed": append([]string{}, files...)}, func(w io.Writer) {
				fmt.Fprintf(w, "compressed %d segment(s)\n", len(files))
			})
		},
	}
}
