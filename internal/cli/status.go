package cli

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/outbox"
)

func newStatusCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{Use: "status", Short: "Show health; exit 1 if there is a problem", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		response, err := sendOperation(cmd, env, http.MethodGet, "status", nil)
		if err != nil {
			return err
		}
		var s ops.Status
		if err := json.Unmarshal(response, &s); err != nil {
			return err
		}
		if err := cliutil.Report(cmd, s, func(w io.Writer) { printStatus(w, s) }); err != nil || s.OK {
			return err
		}
		return cliutil.Exit(1)
	}}
}

func printStatus(w io.Writer, s ops.Status) {
	writeText(w, "Postern %s is %s", s.Version, s.State)
	if s.Bot != "" {
		writeText(w, ", as @%s in %s", s.Bot, s.Workspace)
	}
	writeText(w, ".\n")
	if s.Agent != "" {
		writeText(w, "Agent:     %s, in %d process(es)\n", s.Agent, s.Processes)
	}
	writeText(w, "Turns:     %d running, %d waiting, %d quarantined\n", s.Inbox[outbox.Active], s.Inbox[outbox.Pending], s.Inbox[outbox.Dead])
	writeText(w, "Messages:  %d to send, %d uncertain, %d dead\n", s.Outbox[outbox.Pending]+s.Outbox[outbox.Active], s.Outbox[outbox.Uncertain], s.Outbox[outbox.Dead])
	writeText(w, "People:    %d approval(s) and %d question(s) open\n", s.Approvals, s.Questions)
	if s.State == ops.Elsewhere {
		writeText(w, "That process serves no API, so only its log shows whether it is connected.\n")
	}
	if s.RestartNeeded {
		writeText(w, "settings.json has changed; restart the process to apply it.\n")
	}
	for _, problem := range s.Problems {
		writeText(w, "Problem:   %s\n", problem)
	}
}
