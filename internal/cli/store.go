package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/store"
	"github.com/postern/postern/store/sqlite"
)

func newStoreCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "store", Short: "Move state between SQLite and PostgreSQL, and see the hosts that share it"}
	cmd.AddCommand(newStoreCopyCommand(env), newStoreHostsCommand(env), newStoreForgetCommand(env))
	return cmd
}

func newStoreCopyCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy --to postgres|sqlite",
		Short: "Move the home's state to the database at POSTERN_DATABASE_URL, or back",
		Long: `Move all state from the home's SQLite file to the database at POSTERN_DATABASE_URL,
or back. Stop every host first. The destination must be unused, or be where the
state came from. The source keeps its rows but can no longer be used, so nothing
is sent twice. If the copy is interrupted, run it again.`,
		Args: cobra.NoArgs,
	}
	to := cmd.Flags().String("to", "", "the destination: postgres or sqlite")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		to := strings.ToLower(strings.TrimSpace(*to))
		next, known := map[string]string{
			"postgres": "Start each host with this POSTERN_DATABASE_URL.",
			"sqlite":   "Remove POSTERN_DATABASE_URL, and start this host alone.",
		}[to]
		if !known {
			return cliutil.Usage("give --to postgres or --to sqlite")
		}
		dir, err := env.findHome()
		if err != nil {
			return err
		}
		rows, err := moveState(cmd.Context(), dir, to == "postgres")
		if err != nil {
			return err
		}
		return cliutil.Report(cmd, map[string]any{"to": to, "rows": rows}, func(w io.Writer) { fmt.Fprintf(w, "Copied %d rows. %s\n", rows, next) })
	}
	return cmd
}

func moveState(ctx context.Context, dir home.Dir, toPostgres bool) (rows int, err error) {
	path := dir.Path(home.Database)
	if _, err := os.Stat(path); toPostgres && err != nil {
		return 0, fmt.Errorf("there is no state to copy: %w; check --home", err)
	}
	shared, err := openSharedStore(ctx, dir)
	if err != nil {
		return 0, err
	}
	if shared == nil {
		return 0, fmt.Errorf("POSTERN_DATABASE_URL is not set; set it in the environment or in %s", dir.Path(home.Env))
	}
	defer func() { err = errors.Join(err, shared.Close()) }()
	if err := dir.Make(); err != nil {
		return 0, err
	}
	own, err := sqlite.Open(ctx, path)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, own.Close()) }()
	if toPostgres {
		return store.Move(ctx, own, shared)
	}
	return store.Move(ctx, shared, own)
}

func newStoreHostsCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{Use: "hosts", Short: "List the hosts, with a digest of their rules and their last checkpoint", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withBridge(cmd, env, func(b *postern.Bridge) error {
				all, err := admin.Of(b).ListHosts(cmd.Context())
				if err != nil {
					return err
				}
				return cliutil.Report(cmd, all, func(w io.Writer) { printHosts(w, all) })
			})
		}}
}

func printHosts(w io.Writer, all []state.Host) {
	if len(all) == 0 {
		fmt.Fprintln(w, "No host has run on a shared database.")
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tSTATE\tRULES\tJOURNAL")
	for _, h := range all {
		state, lost := "stopped", ""
		if h.Running {
			state = "running"
		}
		if len(h.Lost) > 0 {
			lost = fmt.Sprintf("; line %d was LOST", h.Lost[0].Line)
		}
		fmt.Fprintf(table, "%s\t%s\t%.12s\tline %d at %s UTC%s\n", format.EscapeControls(h.Name), state, format.EscapeControls(h.AccessDigest), h.Checkpoint.Line, h.Checkpoint.Time.Format(time.DateTime), lost)
	}
	_ = table.Flush() // as with the other writes to the terminal
}

func newStoreForgetCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{Use: "forget HOST", Short: "Remove a retired host and its checkpoints, which go to this host's journal", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			who, err := user.Current()
			if err != nil {
				return err
			}
			return withBridge(cmd, env, func(b *postern.Bridge) error {
				if err := admin.Of(b).ForgetHost(cmd.Context(), args[0], who.Username); err != nil {
					return err
				}
				return cliutil.Report(cmd, map[string]string{"forgotten": args[0]}, func(w io.Writer) { fmt.Fprintf(w, "Forgot %s.\n", format.EscapeControls(args[0])) })
			})
		}}
}
