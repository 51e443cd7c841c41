package cli

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/internal/schedule"
)

const dueTimeLayout = "Mon 2006-01-02 15:04 -07:00"

func newScheduleCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "schedule", Short: "Add, list, run, pause, resume or remove scheduled jobs"}
	newChangeCommand := func(name, short, method, pathSuffix, result string) *cobra.Command {
		return &cobra.Command{Use: name + " NAME", Short: short, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			if err := schedule.CheckName(args[0]); err != nil {
				return cliutil.Usage("%w", err)
			}
			return callOperation(cmd, env, method, "schedules/"+args[0]+pathSuffix, nil, printMessage(result, args[0]))
		}}
	}
	cmd.AddCommand(newScheduleAddCommand(env), newScheduleListCommand(env),
		newChangeCommand("run", "Queue one additional run of a job now", http.MethodPost, "/run", "Queued a run of %s."),
		newChangeCommand("pause", "Prevent further runs of a job", http.MethodPost, "/pause", "Paused %s."),
		newChangeCommand("resume", "Continue a paused job from its next due time", http.MethodPost, "/resume", "Resumed %s."),
		newChangeCommand("remove", "Delete a job", http.MethodDelete, "", "Removed %s."))
	return cmd
}

func newScheduleAddCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "add NAME (--cron EXPR | --at TIME) --tz ZONE --channel ID --user ID --prompt TEXT", Short: "Add a job", Args: cobra.ExactArgs(1),
		Example: `  postern schedule add triage --cron "0 9 * * mon-fri" --tz Europe/Berlin --channel C01OPS --user U01ABC --prompt "List new failures"`}
	var job ops.JobRequest
	flags := cmd.Flags()
	flags.StringVar(&job.Cron, "cron", "", "a cron `expression`: minute, hour, day, month and weekday")
	flags.StringVar(&job.At, "at", "", "a single `time`, such as \"2030-01-31 09:00\"")
	flags.StringVar(&job.Zone, "tz", "", "an IANA `zone`, such as Europe/Berlin")
	flags.StringVar(&job.Channel, "channel", "", "the `id` of a channel in postTo")
	flags.StringVar(&job.User, "user", "", "the `id` of the person with whose rights it runs")
	flags.StringVar(&job.Agent, "agent", "", "the agent's `name` (default: the channel's)")
	flags.StringVar(&job.Prompt, "prompt", "", "the prompt")
	promptFile := flags.String("prompt-file", "", "read the prompt from a `file`, or with - from standard input")
	cmd.MarkFlagsMutuallyExclusive("prompt", "prompt-file")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if job.Name = args[0]; job.Channel == "" || job.User == "" || job.Prompt+*promptFile == "" || job.Cron != "" && job.Zone == "" || (job.Cron == "") == (job.At == "") {
			return cliutil.Usage("give --channel, --user, --prompt, and either --cron with --tz, or --at")
		}
		if *promptFile != "" {
			if job.Prompt, err = readTextInput(cmd, *promptFile, schedule.MaxPromptBytes); err != nil {
				return err
			}
		}
		return callOperation(cmd, env, http.MethodPost, "schedules", job, func(w io.Writer, added postern.JobStatus) {
			writeText(w, "Added %s. Next runs, in %s:\n", added.Name, added.Zone)
			for _, due := range added.NextRuns {
				writeText(w, "  %s\n", due.Format(dueTimeLayout))
			}
		})
	}
	return cmd
}

func newScheduleListCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the jobs, with their next run", Args: cobra.NoArgs}
	scope := cmd.Flags().String("for", "", "only the jobs of the user or channel with this `id`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		query := url.Values{"scope": {*scope}, "limit": {"1000000"}}
		return callOperation(cmd, env, http.MethodGet, "schedules?"+query.Encode(), nil, func(w io.Writer, jobs []postern.JobStatus) {
			if len(jobs) == 0 {
				writeText(w, "No job is scheduled.\n")
				return
			}
			table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
			writeText(table, "NAME\tWHEN\tZONE\tCHANNEL\tUSER\tAGENT\tNEXT\tLAST ERROR\n")
			for _, job := range jobs {
				next := cmp.Or(job.PauseReason, "none")
				if len(job.NextRuns) > 0 {
					next = job.NextRuns[0].Format(dueTimeLayout)
				}
				writeText(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%.100q\n", job.Name, cmp.Or(job.Cron, job.At.Format(time.RFC3339)), job.Zone, job.Channel, job.User, cmp.Or(job.Agent, "-"), next, job.LastError)
			}
			_ = table.Flush() // as with the other writes to the terminal
		})
	}
	return cmd
}
