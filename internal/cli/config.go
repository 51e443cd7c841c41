package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/console"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
)

// revisionLine starts the output of get, so that an edited copy names the revision that it replaces.
const revisionLine = "// revision "

func newConfigCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Read or replace settings.json; a change is validated and journaled",
		Example: "  postern config get > edit.json\n  postern config set --file edit.json"}
	cmd.PersistentFlags().Bool("offline", false, "work on the file, and call no running process")
	get := &cobra.Command{Use: "get", Short: "Print the settings, with their revision in the first line", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return callOperation(cmd, env, http.MethodGet, "config", nil, func(w io.Writer, c ops.Config) {
			fmt.Fprint(cliutil.EscapeIfTerminal(w), revisionLine, c.Revision, "\n", c.Text)
		})
	}}
	set := &cobra.Command{Use: "set --file FILE", Short: "Replace the settings, unless they have changed since you got them", Args: cobra.NoArgs}
	file := set.Flags().String("file", "", "the new settings' `file`, or - for standard input")
	revision := set.Flags().String("revision", "", "the `revision` that it replaces (default: that in its first line)")
	_ = set.MarkFlagRequired("file") // it exists
	set.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := env.findHome()
		if err != nil {
			return err
		}
		if offline, _ := cmd.Flags().GetBool("offline"); offline && endpoint.Running(dir) {
			return errors.New("a process is running on this home; leave out --offline, or end it first")
		}
		next := ops.Config{Revision: *revision}
		if next.Text, err = readTextInput(cmd, *file, console.MaxBody/4); err != nil {
			return err
		}
		if rest, ok := strings.CutPrefix(strings.TrimLeft(next.Text, " \t\r\n"), revisionLine); ok {
			end := max(0, strings.IndexAny(rest, "\r\n"))
			next.Revision = cmp.Or(*revision, strings.TrimSpace(rest[:end]))
			next.Text = strings.TrimLeft(rest[end:], "\r\n")
		}
		return callOperation(cmd, env, http.MethodPut, "config", next, func(w io.Writer, c ops.Config) {
			writeText(w, "Saved revision %s. It applies when a process next starts.\n", c.Revision)
		})
	}
	cmd.AddCommand(get, set)
	return cmd
}
