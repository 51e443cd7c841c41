package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
)

func newJournalExportCommand(env *globalFlags) *cobra.Command {
	var when timeRange
	var output string
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Export a date range that verifies with the first public key alone",
		Example: "  postern journal export --since 2027-01-01 --until 2027-01-31 -o january.jsonl",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			since, until, err := when.parseBounds(time.Now())
			if err != nil {
				return err
			}
			return withJournalWriter(env, func(dir home.Dir, w *journal.Writer) error {
				export := func(out io.Writer) error { return w.Export(cmd.Context(), out, since, until) }
				if output == "" {
					return export(cmd.OutOrStdout())
				}
				report, err := exportFile(cmd.Context(), output, dir.Path(home.PublicKey), export)
				if err != nil {
					return err
				}
				result := map[string]any{"file": output, "first": report.First, "last": report.Last, "entries": report.Entries}
				return cliutil.Report(cmd, result, func(w io.Writer) {
					fmt.Fprintf(w, "%s: lines %d to %d, %d entries, verified\n", escapeLine(output), report.First, report.Last, report.Entries)
				})
			})
		},
	}
	when.addFlags(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "write a new `file` and verify it (default standard output)")
	return cmd
}

// exportFile leaves a file only if it verifies, and never overwrites one.
func exportFile(ctx context.Context, path, keyPath string, export func(io.Writer) error) (report journal.Report, err error) {
	key, err := journal.ReadPublicKey(keyPath)
	if err != nil {
		return report, err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return report, err
	}
	if err = errors.Join(export(f), f.Sync(), f.Close()); err == nil {
		report, err = journal.Verify(ctx, path, journal.VerifyOptions{Key: key})
	}
	if err != nil {
		err = errors.Join(err, os.Remove(path))
	}
	return report, err
}
