package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
)

// A timeRange is the flags --since and --until.
type timeRange struct{ since, until string }

func (p *timeRange) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&p.since, "since", "", cliutil.SinceHelp)
	cmd.Flags().StringVar(&p.until, "until", "", "before this `time`; a date alone includes that day")
}

func (p *timeRange) parseBounds(now time.Time) (since, until time.Time, err error) {
	if since, err = cliutil.Time("--since", p.since, now, 0); err != nil {
		return since, until, err
	}
	if until, err = cliutil.Time("--until", p.until, now, 24*time.Hour); err != nil {
		return since, until, err
	}
	if !until.IsZero() && !since.Before(until) {
		err = cliutil.Usage("--since %s is not before --until %s", p.since, p.until)
	}
	return since, until, err
}
