package cli

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/usage"
)

func newUsageCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "usage", Short: "Show the tokens and cost that agents have reported", Args: cobra.NoArgs}
	since := cmd.Flags().String("since", "", "from the day, in UTC, of this `time`, such as 2030-01-31 or 7d (default: the first of this month)")
	by := cmd.Flags().String("by", "user", "the `dimension`: user, channel, agent, schedule or day")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if dimensions := []string{"user", "channel", "agent", "schedule", "day", "total"}; !slices.Contains(dimensions, *by) {
			return cliutil.Usage("--by %q: expected one of %s", *by, strings.Join(dimensions, ", "))
		}
		query := url.Values{"by": {*by}, "since": {*since}}
		if _, err := time.Parse(time.DateOnly, *since); err != nil && *since != "" {
			start, err := cliutil.Time("--since", *since, time.Now(), 0)
			if err != nil {
				return err
			}
			query.Set("since", start.UTC().Format(time.DateOnly))
		}
		return callOperation(cmd, env, http.MethodGet, "usage?"+query.Encode(), nil, printUsage)
	}
	return cmd
}

func printUsage(w io.Writer, report postern.UsageReport) {
	if len(report.Rows) == 0 {
		writeText(w, "No usage was reported since %s (UTC).\n", report.Since.Format(time.DateOnly))
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	writeText(table, "SINCE %s (UTC)\tTURNS\tTOKENS\tINPUT\tOUTPUT\tCACHE READ\tCACHE WRITE\tCOST\n", report.Since.Format(time.DateOnly))
	report.Total.ID = "Total"
	for _, row := range append(report.Rows, report.Total) {
		writeText(table, "%s\t", row.ID)
		for _, count := range []int64{row.Turns, row.Tokens, row.InputTokens, row.OutputTokens, row.CacheReadTokens, row.CacheWriteTokens} {
			writeText(table, "%s\t", usage.FormatCount(count))
		}
		writeText(table, "%s\n", row.FormatCost())
	}
	_ = table.Flush() // as with the other writes to the terminal
}
