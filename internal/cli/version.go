package cli

import (
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/version"
)

func newVersionCommand(*globalFlags) *cobra.Command {
	return &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return cliutil.Report(cmd, map[string]string{"version": version.Version, "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH}, func(w io.Writer) {
			writeText(w, "postern %s %s/%s\n", version.Version, runtime.GOOS, runtime.GOARCH)
		})
	}}
}
