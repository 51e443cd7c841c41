package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/slackio"
)

// The report's live heap is a few megabytes. At the default of 100, garbage collection takes a fifth of its time.
const reportGCPercent = 250

func newJournalApprovalsCommand(env *globalFlags) *cobra.Command {
	var (
		when           timeRange
		filter         actionFilter
		user           string
		asCSV, noNames bool
	)
	cmd := &cobra.Command{Use: "approvals [FILE]", Short: "Print a row for each action: who asked, which rule, who decided, how it ended", Args: cobra.MaximumNArgs(1),
		Long: `Print a row for each action, in the order in which the actions ended, with times in UTC.
With --json, print one JSON object for each. Names come from the journal and, for the
home's journal, from Slack. It checks no signature: verify does.`,
		Example: "  postern journal approvals --since 7d --csv > week.csv\n  postern journal approvals --tool Bash --approver U0123ABCD"}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		since, until, err := when.parseBounds(time.Now())
		if err != nil {
			return err
		}
		if asCSV && cliutil.JSON(cmd) {
			return cliutil.Usage("give --csv or --json, not both")
		}
		if err := cmp.Or(normalizeUserID(&user), normalizeUserID(&filter.approver)); err != nil {
			return err
		}
		path, err := findJournalPath(env, args)
		if err != nil {
			return err
		}
		names := &nameResolver{cache: map[string]string{}}
		if dir, err := env.findHome(); err == nil && !noNames && len(args) == 0 {
			if client, err := slackio.New(slackio.Config{BotToken: dir.Getenv("SLACK_BOT_TOKEN"), APIURL: dir.Getenv("SLACK_API_URL"), SendOnly: true}); err == nil {
				defer client.Close()
				names.slack = client
			}
		}
		if os.Getenv("GOGC") == "" {
			defer debug.SetGCPercent(debug.SetGCPercent(reportGCPercent))
		}
		out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
		defer out.Flush()
		writeRow := newActionWriter(out, asCSV, cliutil.JSON(cmd))
		for a, err := range audit.ListActions(audit.ReadAhead(cmd.Context(), path, journal.Query{Since: since, Kinds: audit.ActionKinds})) {
			if err != nil {
				return err
			}
			if !until.IsZero() && !a.Time.Before(until) || user != "" && a.Requester.ID != user || !filter.matchAction(a) {
				continue
			}
			names.addName(cmd.Context(), &a.Requester)
			for i := range a.DecidedBy {
				names.addName(cmd.Context(), &a.DecidedBy[i])
			}
			if err := writeRow(a); err != nil {
				return err
			}
		}
		return out.Flush()
	}
	when.addFlags(cmd)
	filter.addFlags(cmd)
	cmd.Flags().StringVar(&user, "user", "", "only what this user `id` asked for")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.Flags().BoolVar(&noNames, "no-names", false, "do not ask Slack for names")
	return cmd
}

// newActionWriter writes the header, if the format has one, and returns the function that writes a row.
func newActionWriter(out *bufio.Writer, asCSV, asJSON bool) func(*audit.ActionRecord) error {
	switch {
	case asJSON:
		encoder := jsontext.NewEncoder(out)
		return func(a *audit.ActionRecord) error { return json.MarshalEncode(encoder, a) }
	case asCSV:
		table := csv.NewWriter(out)                                                                                                   // it shares out's buffer
		_ = table.Write(strings.Fields("seq time turn channel requester tool action rule policy decision decided_by reason outcome")) // Flush returns an error
		return func(a *audit.ActionRecord) error {
			cells := []string{strconv.FormatUint(a.Seq, 10), a.Time.Format(time.RFC3339), a.Turn, a.Channel, formatPeople(a.Requester), a.Tool,
				string(a.Action), a.Rule, a.Policy, a.Decision, formatPeople(a.DecidedBy...), a.Reason, a.Outcome}
			for i, cell := range cells {
				cells[i] = escapeCell(cell)
			}
			return table.Write(cells)
		}
	}
	return func(a *audit.ActionRecord) error {
		decision := a.Decision
		if len(a.DecidedBy) > 0 {
			decision += " by " + formatPeople(a.DecidedBy...)
		}
		_, err := io.WriteString(out, escapeLine(fmt.Sprintf("%s  #%d  %s  %s %s  | %s | %s | %s", a.Time.Format(time.DateTime), a.Seq, cmp.Or(formatPeople(a.Requester), "-"),
			a.Tool, audit.SummarizeAction(a.Action), cmp.Or(a.Rule, "no rule"), decision, cmp.Or(a.Outcome, "-")))+"\n")
		return err
	}
}

// escapeCell keeps a spreadsheet from reading text as a formula, and a terminal from reading it as commands.
func escapeCell(text string) string {
	text = format.EscapeControls(text)
	if trimmed := strings.TrimSpace(text); trimmed != "" && strings.ContainsRune("=+-@", rune(trimmed[0])) {
		return "'" + text
	}
	return text
}

// formatPeople puts each id before its name, which its owner chose.
func formatPeople(people ...audit.Person) string {
	labels := make([]string, len(people))
	for i, person := range people {
		if labels[i] = person.ID; person.Name != "" {
			labels[i] += " (" + person.Name + ")"
		}
	}
	return strings.Join(labels, ", ")
}

const (
	nameTimeout = 2 * time.Second
	// maxNameFailures is the number of consecutive failed lookups after which Slack counts as unreachable.
	maxNameFailures = 5
)

// A nameResolver asks Slack once for each user.
type nameResolver struct {
	slack        *slackio.Client // nil for no lookups
	cache        map[string]string
	failureCount int
}

func (n *nameResolver) addName(ctx context.Context, person *audit.Person) {
	if person.Name != "" || person.ID == "" || n.slack == nil || strings.Contains(person.ID, ":") {
		return
	}
	name, isCached := n.cache[person.ID]
	if !isCached && n.failureCount < maxNameFailures {
		ctx, cancel := context.WithTimeout(ctx, nameTimeout)
		defer cancel()
		if name = n.slack.UserName(ctx, person.ID); name == person.ID {
			name, n.failureCount = "", n.failureCount+1
		} else {
			n.failureCount = 0
		}
		n.cache[person.ID] = name
	}
	person.Name = name
}

// An actionFilter is the flags --tool and --approver.
type actionFilter struct{ tool, approver string }

func (f *actionFilter) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.tool, "tool", "", "only this `tool`")
	cmd.Flags().StringVar(&f.approver, "approver", "", "only what this user `id`, or operator:NAME, decided")
}

func (f *actionFilter) matchTool(name string) bool {
	return f.tool == "" || strings.EqualFold(strings.TrimSpace(f.tool), name)
}

func (f *actionFilter) matchAction(a *audit.ActionRecord) bool {
	return f.matchTool(a.Tool) && (f.approver == "" || slices.ContainsFunc(a.DecidedBy, func(p audit.Person) bool { return p.ID == f.approver }))
}

func (f *actionFilter) matchRecord(r journal.Record) bool {
	var d audit.Data
	if *f == (actionFilter{}) {
		return true
	} else if r.Decode(&d) != nil {
		return false
	}
	hasTool := slices.Contains([]string{audit.Decision, audit.Card, audit.Grant, audit.Tool, audit.Exit}, r.Kind)
	isApprover := (r.Kind == audit.Vote || r.Kind == audit.Trust) && r.User == f.approver || r.Kind == audit.Grant && slices.Contains(d.By, f.approver)
	return (f.tool == "" || hasTool && f.matchTool(d.Name)) && (f.approver == "" || isApprover)
}

// normalizeUserID accepts an empty value, a Slack id as users type it, or "operator:NAME".
func normalizeUserID(typed *string) (err error) {
	if *typed = strings.TrimSpace(*typed); *typed != "" && !strings.Contains(*typed, ":") {
		if *typed, err = jsonc.ID(jsonc.Source, *typed); err != nil {
			return cliutil.Usage("%w", err)
		}
	}
	return nil
}
