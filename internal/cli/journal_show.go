package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/journal"
)

// followContext is how many past entries an unfiltered "show -f" starts with.
const followContext = 10

type journalViewer struct {
	query  journal.Query
	when   timeRange
	filter actionFilter
	last   uint
	follow bool
}

func newJournalShowCommand(env *globalFlags) *cobra.Command {
	var s journalViewer
	cmd := &cobra.Command{
		Use:   "show [FILE...]",
		Short: "Print entries, oldest first; with --id, all entries of one message",
		Long: `Print entries, oldest first, with times in UTC. With --json, print the stored
lines, one JSON object each. Show checks no signature: verify does.

Several FILEs, one from each host, are merged by turn, and each entry names its
file. They are merged in memory, so narrow long ones with --since.`,
		Example: `  postern journal show --since 2h --kind decision,vote
  postern journal show --id C01OPS:1736071200.000100
  postern journal show -f`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if s.query.Since, s.query.Until, err = s.when.parseBounds(time.Now()); err != nil {
				return err
			}
			if err := s.normalizeFilters(len(args) == 0); err != nil {
				return err
			}
			if len(args) > 1 && s.follow {
				return cliutil.Usage("--follow takes one journal")
			}
			if len(args) > 1 && (s.query.After > 0 || cmd.Flags().Changed("last") && s.filter != actionFilter{}) {
				return cliutil.Usage("--after, and --last with --tool or --approver, take one journal")
			}
			path, err := findJournalPath(env, args)
			if err == nil && s.query.After > 0 {
				_, err = readLine(cmd.Context(), path, s.query.After)
			}
			if err != nil {
				return err
			}
			return s.printEntries(cmd, append([]string{path}, args[min(1, len(args)):]...))
		},
	}
	s.when.addFlags(cmd)
	s.filter.addFlags(cmd)
	flags := cmd.Flags()
	flags.Uint64Var(&s.query.After, "after", 0, "only after this sequence `number`, to resume from the last entry read")
	flags.StringSliceVar(&s.query.Kinds, "kind", nil, "only these `kinds`; turn includes turn.end")
	flags.StringVar(&s.query.User, "user", "", "only this user `id`")
	flags.StringVar(&s.query.Channel, "channel", "", "only this channel `id`")
	flags.StringVar(&s.query.Thread, "thread", "", "only the thread with this `ts`")
	flags.StringVar(&s.query.ID, "id", "", "only the message with this `CHANNEL:TS`, from admission to reply")
	flags.BoolVar(&s.query.Seals, "seals", false, "include seals")
	flags.UintVarP(&s.last, "last", "n", 0, "only the last `N` that match")
	flags.BoolVarP(&s.follow, "follow", "f", false, "wait for new entries")
	return cmd
}

// normalizeFilters trims and validates the filters. In the home's journal, whose kinds and IDs are known, a filter
// that can match nothing is an error.
func (s *journalViewer) normalizeFilters(isHomeJournal bool) error {
	q := &s.query
	for _, text := range []*string{&q.User, &q.Channel, &q.Thread, &q.ID} {
		*text = strings.TrimSpace(*text)
	}
	for i, kind := range q.Kinds {
		q.Kinds[i] = strings.ToLower(strings.TrimSpace(kind))
		if _, err := jsonc.OneOf(kind, audit.Kinds...); err != nil && isHomeJournal && !strings.HasPrefix(q.Kinds[i], "journal") {
			return cliutil.Usage("--kind: %w", err)
		}
	}
	if err := normalizeUserID(&s.filter.approver); err != nil || !isHomeJournal {
		return err
	}
	for kind, text := range map[jsonc.Kind]*string{jsonc.Source: &q.User, jsonc.Channel: &q.Channel} {
		if id, err := jsonc.ID(kind, *text); err == nil {
			*text = id
		} else if *text != "" && !strings.Contains(*text, ":") { // an operator is "operator:NAME"
			return cliutil.Usage("%w", err)
		}
	}
	return nil
}

func (s *journalViewer) printEntries(cmd *cobra.Command, paths []string) error {
	q := s.query
	last := -1
	if cmd.Flags().Changed("last") {
		last = int(min(s.last, math.MaxInt32))
	} else if s.follow && q.Since.IsZero() && q.ID == "" && !cmd.Flags().Changed("after") {
		last = followContext
	}
	records := s.readRecords(cmd.Context(), paths[0], q, last)
	if len(paths) > 1 {
		records = mergeJournals(cmd.Context(), paths, q, last)
	}

	out := bufio.NewWriter(cmd.OutOrStdout())
	defer out.Flush()
	var began time.Time
	for r, err := range records {
		if err != nil {
			return err
		}
		if !s.filter.matchRecord(r.Record) {
			continue
		}
		var text string
		if !cliutil.JSON(cmd) {
			text = describeRecord(r.Record)
		}
		if r.path != "" {
			text += "  [" + r.path + "]"
		}
		switch {
		case cliutil.JSON(cmd) && r.path != "":
			path, _ := json.Marshal(r.path) // any string will do
			_, err = fmt.Fprintf(cliutil.EscapeIfTerminal(out), `{"file":%s,"entry":%s}`+"\n", path, r.Line)
		case cliutil.JSON(cmd):
			_, err = fmt.Fprintf(cliutil.EscapeIfTerminal(out), "%s\n", r.Line)
		case q.ID == "":
			_, err = fmt.Fprintf(out, "%s  %-9s %s\n", r.Time.Format(time.DateTime), escapeLine(r.Kind), escapeLine(strings.TrimSpace(cmp.Or(r.ID, r.Channel)+"  "+text)))
		default:
			if began.IsZero() {
				began = r.Time
				fmt.Fprintf(out, "%s, %s UTC\n", escapeLine(r.ID), r.Time.Format(time.DateTime))
			}
			_, err = fmt.Fprintf(out, "%+9.3fs  %-9s %s\n", r.Time.Sub(began).Seconds(), escapeLine(r.Kind), escapeLine(text))
		}
		if s.follow {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
		began = cmp.Or(began, r.Time)
	}
	if began.IsZero() && !s.follow {
		fmt.Fprintln(cmd.ErrOrStderr(), "no entry matches")
	}
	return out.Flush()
}

// readRecords reads one journal: its last matches, or all if last is negative.
func (s *journalViewer) readRecords(ctx context.Context, path string, q journal.Query, last int) iter.Seq2[recordWithSource, error] {
	return func(yield func(recordWithSource, error) bool) {
		if last >= 0 {
			var err error
			if q.After, err = s.findSeqBeforeLast(ctx, path, q, last); err != nil {
				yield(recordWithSource{}, err)
				return
			}
		}
		read := journal.Read
		if s.follow {
			read = journal.Follow
		}
		for r, err := range read(ctx, path, q) {
			if !yield(recordWithSource{Record: r}, err) {
				return
			}
		}
	}
}

// findSeqBeforeLast returns the number of the match before the last n, or q.After.
func (s *journalViewer) findSeqBeforeLast(ctx context.Context, path string, q journal.Query, n int) (uint64, error) {
	q.Backward = true
	for r, err := range journal.Read(ctx, path, q) {
		if err == nil && !s.filter.matchRecord(r) {
			continue
		}
		if err != nil || n == 0 {
			return r.Seq, err
		}
		n--
	}
	return q.After, nil
}

func describeRecord(r journal.Record) string {
	var data struct {
		Bytes, Count           int64
		File, Key, Old, Reason string
	}
	if !strings.HasPrefix(r.Kind, "journal.") || json.Unmarshal(r.Data, &data) != nil {
		return audit.Describe(r.Kind, r.User, r.Data)
	}
	switch r.Kind {
	case journal.KindRecovered:
		return fmt.Sprintf("set aside %d unsealed bytes in %s", data.Bytes, data.File)
	case journal.KindLost:
		return fmt.Sprintf("lost %d entries: %s", data.Count, data.Reason)
	case journal.KindKey:
		return fmt.Sprintf("key %s handed over to %s", data.Old, data.Key)
	}
	return "sealed by " + data.Key
}

// escapeLine escapes control characters and line feeds, so that an entry cannot control the terminal or imitate
// another entry.
func escapeLine(text string) string {
	return strings.ReplaceAll(format.EscapeControls(text), "\n", `\n`)
}
