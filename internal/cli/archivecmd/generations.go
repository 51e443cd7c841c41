package archivecmd

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/cli/cliutil"
)

func newVerify() *cobra.Command {
	cmd := &cobra.Command{Use: "verify", Short: "Check the current generation's digest, integrity, record counts and index", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := getArchivePath(cmd)
			if err != nil {
				return err
			}
			m, err := archive.Verify(cmd.Context(), path)
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, m, func(w io.Writer) {
				fmt.Fprintf(w, "ok: generation %s\nsha256 %s\n", m.Generation, m.SHA256)
				if printCounts(w, m.Counts, nil); m.BuiltAt.IsZero() {
					fmt.Fprintln(w, "A standalone file has no manifest: compare the digest with one that you trust.")
				}
			})
		}}
	addFileFlag(cmd)
	return cmd
}

func newGenerations() *cobra.Command {
	return &cobra.Command{Use: "generations", Short: "List the generations, oldest first", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := archive.Generations(getArchiveDir(cmd))
			if err != nil {
				return err
			}
			var current string
			if m, err := archive.Current(getArchiveDir(cmd)); err == nil { // the list must work when current.json is invalid
				current = m.Generation
			}
			return cliutil.Report(cmd, map[string]any{"current": current, "generations": all}, func(w io.Writer) {
				for _, m := range all {
					fmt.Fprintf(w, "%.12s  %s  exports %d, messages %d%s\n", m.Generation, m.BuiltAt.Format(time.RFC3339),
						m.Counts.Exports, m.Counts.Messages, map[bool]string{true: "  (current)"}[m.Generation == current])
				}
			})
		}}
}

func newUse() *cobra.Command {
	return &cobra.Command{Use: "use GENERATION", Short: "Make a generation current, named by the start of its fingerprint", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := archive.Use(cmd.Context(), getArchiveDir(cmd), args[0])
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, m, func(w io.Writer) { fmt.Fprintln(w, "current generation", m.Generation) })
		}}
}

func newUpgrade() *cobra.Command {
	return &cobra.Command{Use: "upgrade", Short: "Convert the current generation to the latest format; no export is needed", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			limitMemory()
			result, err := archive.Upgrade(cmd.Context(), getArchiveDir(cmd))
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, result, func(w io.Writer) { printIngestResult(w, result) })
		}}
}
