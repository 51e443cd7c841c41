package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/replay"
	"github.com/postern/postern/journal"
)

func newPolicyReplayCommand(env *globalFlags) *cobra.Command {
	var file, since string
	cmd := &cobra.Command{
		Use:   "replay [FILE]",
		Short: "Show which decisions in the journal the rules in FILE would change",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, _, err := loadPolicy(cmd, env, args...)
			if err != nil {
				return err
			}
			if file == "" {
				dir, err := env.findHome()
				if err != nil {
					return err
				}
				file = dir.Path(home.Journal)
			}
			var query journal.Query
			if query.Since, err = cliutil.Time("--since", since, time.Now(), 0); err != nil {
				return err
			}
			report, err := replay.Run(cmd.Context(), p, file, query)
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, report, func(w io.Writer) { printReplay(w, report) })
		},
	}
	cmd.Flags().StringVar(&file, "journal", "", "read this journal `file`, not the home's")
	cmd.Flags().StringVar(&since, "since", "", cliutil.SinceHelp)
	return cmd
}

func printReplay(w io.Writer, r replay.Report) {
	for _, t := range r.Changed {
		args, _ := json.Marshal(t.Action.Args) // it was read from JSON
		if t.Action.Args == nil {
			args = []byte(t.Action.Channel)
		}
		writeText(w, "#%d %s %s %.120s\n  was %s (%s), now %s\n", t.Seq, t.Time.Format(time.DateTime), t.Action.Tool, args,
			t.Was, cmp.Or(t.WasRule, "no rule"), formatDecision(t.Now))
	}
	fmt.Fprintf(w, "%d of %d decision(s) would turn\n", len(r.Changed), r.Decisions)
	if r.Skipped > 0 {
		fmt.Fprintf(w, "%d more hold no action to replay\n", r.Skipped)
	}
}
