package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/internal/workspace"
)

func newWorkspaceCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "workspace", Short: "List, locate or remove the threads' private clones"}
	cmd.AddCommand(&cobra.Command{Use: "list", Short: "List the private clones of every agent on this host", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			records, err := listClones(env)
			return errors.Join(reportClones(cmd, records, "There are no workspaces."), err)
		},
	}, &cobra.Command{Use: "path THREAD", Short: "Print the path of a thread's clone", Args: cobra.ExactArgs(1),
		Long:    "Print the path of a thread's clone. THREAD is a link to the thread, CHANNEL:TS, TS, or an ID from `postern workspace list`.",
		Example: `  cd "$(postern workspace path C01OPS:1767225600.000100)"`,
		RunE:    func(cmd *cobra.Command, args []string) error { return printClonePath(cmd, env, args[0]) },
	}, newWorkspacePruneCommand(env))
	return cmd
}

// A workspaceRow is a clone, as the commands report it.
type workspaceRow struct {
	ID       string    `json:"id"`
	Agent    string    `json:"agent"`
	Thread   string    `json:"thread"`
	Project  string    `json:"project"`
	Path     string    `json:"path"`
	State    string    `json:"state"`
	UsedAt   time.Time `json:"usedAt"`
	SavedRef string    `json:"savedRef,omitempty"`
}

func newWorkspaceRow(r workspace.Record) workspaceRow {
	if _, err := os.Stat(r.Path); err != nil && r.State != workspace.StatePruned {
		r.State = "deleted"
	}
	return workspaceRow{r.ID, r.Agent, r.Session, r.Project, r.Path, r.State, r.UsedAt, r.SavedRef}
}

func listClones(env *globalFlags) ([]workspace.Record, error) {
	dir, err := env.findHome()
	if err != nil {
		return nil, err
	}
	records, err := (&workspace.Manager{Home: dir}).List()
	return slices.DeleteFunc(records, func(r workspace.Record) bool { return r.InPlace }), err
}

func reportClones(cmd *cobra.Command, records []workspace.Record, textIfEmpty string) error {
	rows := []workspaceRow{}
	for _, r := range records {
		rows = append(rows, newWorkspaceRow(r))
	}
	return cliutil.Report(cmd, rows, func(w io.Writer) {
		if len(rows) == 0 {
			fmt.Fprintln(w, textIfEmpty)
			return
		}
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tAGENT\tSTATE\tUSED\tPROJECT\tSAVED")
		for _, r := range rows {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", r.ID, format.EscapeControls(cmp.Or(r.Agent, "-")), r.State, r.UsedAt.Format(time.DateTime), format.EscapeControls(r.Project), cmp.Or(r.SavedRef, "-"))
		}
		_ = table.Flush() // as with the other writes to the terminal
	})
}

var threadLink = regexp.MustCompile(`^https://.*/archives/(\w+)(?:/p(\d+)(\d{6}))?(?:.*[?&]thread_ts=([\d.]+))?`)

// parseThreadArgument converts a link to CHANNEL:TS, and returns any other text unchanged.
func parseThreadArgument(text string) string {
	if m := threadLink.FindStringSubmatch(text); m != nil && m[2] != "" {
		return m[1] + ":" + cmp.Or(m[4], m[2]+"."+m[3])
	} else if m != nil {
		return m[1]
	}
	return text
}

func printClonePath(cmd *cobra.Command, env *globalFlags, thread string) error {
	records, err := listClones(env)
	records = slices.DeleteFunc(records, func(r workspace.Record) bool { return !r.BelongsTo(parseThreadArgument(thread)) })
	if len(records) != 1 {
		return errors.Join(fmt.Errorf("%d workspaces on this host match %q; name one by its ID from: postern workspace list", len(records), thread), err)
	}
	row := newWorkspaceRow(records[0])
	if row.State != workspace.StateActive {
		return fmt.Errorf("the workspace %s is %s; a message in its thread restores it", row.ID, row.State)
	}
	return cliutil.Report(cmd, row, func(w io.Writer) { writeText(w, "%s\n", row.Path) })
}

func newWorkspacePruneCommand(env *globalFlags) *cobra.Command {
	var idleTimeout time.Duration
	cmd := &cobra.Command{Use: "prune [--idle DURATION]", Short: "Remove idle clones and old downloads, after saving their work in the project", Args: cobra.NoArgs,
		Example: "  postern workspace prune --idle 0    # every clone in which no turn is running",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if idleTimeout < 0 {
				return cliutil.Usage("--idle %s is negative", idleTimeout)
			}
			dir, err := env.findHome()
			if err != nil {
				return err
			}
			settings, err := setup.ReadSandboxSettings(dir)
			if err != nil {
				return err
			}
			var b *broker.Broker
			enabled, err := broker.IsEnabled(settings, dir.Getenv)
			if enabled {
				b, err = broker.NewStandalone(cmd.Context(), dir, settings, broker.Options{Env: setup.Firewall(dir).Environ(os.Environ())})
			}
			if err != nil {
				return err
			}
			defer b.Close()
			_, inboxErr := dir.PruneInbox(home.DownloadRetention)
			pruned, err := b.NewWorkspaceManager(dir).Prune(cmd.Context(), func(r workspace.Record) bool { return time.Since(r.UsedAt) >= idleTimeout })
			return errors.Join(reportClones(cmd, pruned, "No workspace was removed."), inboxErr, err)
		}}
	cmd.Flags().DurationVar(&idleTimeout, "idle", workspace.DefaultIdleTimeout, "remove the clones that have been unused for this `duration`")
	return cmd
}
