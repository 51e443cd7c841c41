package cli

import (
	"context"
	"fmt"
	"io"
	"os/user"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/outbox"
)

func newOutboxCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "outbox", Short: "List, retry or drop undelivered messages and quarantined turns"}
	cmd.AddCommand(newOutboxListCommand(env),
		newOutboxResolveCommand(env, "retry", "Send again, or run again; an uncertain message that was delivered will appear twice", (*admin.Service).RetryItem),
		newOutboxResolveCommand(env, "drop", "Discard a message or turn", (*admin.Service).DropItem))
	return cmd
}

// An outboxRow is a message that waits, or a turn that is quarantined.
type outboxRow struct {
	Kind string `json:"kind"`
	outbox.Item
}

func listOutboxRows(ctx context.Context, b *postern.Bridge) ([]outboxRow, error) {
	undelivered, err := ops.Undelivered(ctx, b)
	rows := make([]outboxRow, len(undelivered))
	for i, waiting := range undelivered {
		rows[i] = outboxRow{waiting.Kind, waiting.Item}
	}
	return rows, err
}

func newOutboxListCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{Use: "list", Short: "List undelivered messages and quarantined turns, with the reason", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return withBridge(cmd, env, func(b *postern.Bridge) error {
			all, err := listOutboxRows(cmd.Context(), b)
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, all, func(w io.Writer) {
				if len(all) == 0 {
					fmt.Fprintln(w, "Nothing is waiting.")
					return
				}
				table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
				fmt.Fprintln(table, "KEY\tKIND\tSTATE\tTRIES\tSINCE\tREASON")
				for _, r := range all {
					fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%q\n", format.EscapeControls(r.Key), r.Kind, r.State, r.Attempts, r.Changed.Format(time.DateTime), r.Reason)
				}
				_ = table.Flush() // as with the other writes to the terminal
			})
		})
	}}
}

func newOutboxResolveCommand(env *globalFlags, name, short string, do func(*admin.Service, context.Context, string, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " (KEY... | --dead)", Short: short}
	dead := cmd.Flags().Bool("dead", false, "every dead message and quarantined turn")
	cmd.RunE = func(cmd *cobra.Command, keys []string) error {
		if *dead == (len(keys) > 0) {
			return cliutil.Usage("give keys from 'postern outbox list', or --dead")
		}
		who, err := user.Current()
		if err != nil {
			return err
		}
		return withBridge(cmd, env, func(b *postern.Bridge) error {
			all, err := listOutboxRows(cmd.Context(), b)
			if err != nil {
				return err
			}
			for _, r := range slices.DeleteFunc(all, func(r outboxRow) bool { return !*dead || r.State != outbox.Dead }) {
				keys = append(keys, r.Key)
			}
			for _, key := range keys {
				if err := do(admin.Of(b), cmd.Context(), key, who.Username); err != nil {
					return err
				}
			}
			return cliutil.Report(cmd, map[string]int{name: len(keys)}, func(w io.Writer) { fmt.Fprintf(w, "Marked %d to %s.\n", len(keys), name) })
		})
	}
	return cmd
}
