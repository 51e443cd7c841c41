package cli

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/ops"
)

func newRestoreCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "restore", Short: "Check and confirm who is admitted after a restore"}
	cmd.AddCommand(
		&cobra.Command{Use: "status", Short: "Show whether a restore waits for confirmation, and who would be admitted", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				return callOperation(cmd, env, http.MethodGet, "restore", nil, printRestore)
			}},
		&cobra.Command{Use: "confirm", Short: "Confirm the restored access.json, and serve everyone that it admits", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				return callOperation(cmd, env, http.MethodPost, "restore/confirm", nil, printMessage("Confirmed. Everyone whom access.json admits is served."))
			}})
	return cmd
}

func printRestore(w io.Writer, restore ops.Restore) {
	if !restore.Unconfirmed {
		writeText(w, "No restore waits for confirmation.\n")
		return
	}
	writeText(w, "Only the first owner is served, since %s.\nOwners: %s\n", restore.Reason, strings.Join(restore.Admitted.Owners, ", "))
	for _, id := range slices.Sorted(maps.Keys(restore.Admitted.Channels)) {
		writeText(w, "In %s: %s\n", id, cmp.Or(strings.Join(restore.Admitted.Channels[id], ", "), "every member"))
	}
	writeText(w, "Approver keys: %s\n", cmp.Or(strings.Join(restore.Admitted.ApproverKeys, ", "), "none"))
	writeText(w, "Remove whoever has left since the backup, check the credentials too, and then run: postern restore confirm\n")
}
