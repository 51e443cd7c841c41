package cli

import (
	"io"
	"net/http"
	"net/url"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/ops"
)

func newCredentialCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "credential", Short: "Create, list and revoke named credentials for the API"}
	create := &cobra.Command{Use: "create NAME [--scope SCOPE]", Short: "Create a credential and print its token, which is shown only once", Args: cobra.ExactArgs(1)}
	scope := create.Flags().String("scope", string(ops.Read), "read, context or admin")
	create.RunE = func(cmd *cobra.Command, args []string) error {
		return callOperation(cmd, env, http.MethodPost, "credentials", map[string]string{"name": args[0], "scope": *scope}, func(w io.Writer, c ops.Issued) { writeText(w, "%s\n", c.Token) })
	}
	list := &cobra.Command{Use: "list", Short: "List credentials and browser sessions", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return callOperation(cmd, env, http.MethodGet, "credentials", nil, func(w io.Writer, all []ops.Credential) {
			table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
			writeText(table, "NAME\tSCOPE\tKIND\tMADE\n")
			for _, c := range all {
				writeText(table, "%s\t%s\t%s\t%s\n", c.Name, c.Scope, c.Kind, c.Created.Local().Format(time.DateTime))
			}
			_ = table.Flush() // as with the other writes to the terminal
		})
	}}
	revoke := &cobra.Command{Use: "revoke NAME", Short: "Revoke a credential and the sessions of that name", Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
		return callOperation(cmd, env, http.MethodDelete, "credentials/"+url.PathEscape(args[0]), nil, printMessage("Revoked %s.", args[0]))
	}}
	cmd.AddCommand(create, list, revoke)
	return cmd
}
