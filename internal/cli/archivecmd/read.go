package archivecmd

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/cli/cliutil"
)

// addFilterFlags adds the flags that search and list share. The returned function parses the dates into q.
func addFilterFlags(cmd *cobra.Command, q *archive.Query) (parse func() error) {
	f := cmd.Flags()
	f.StringVar(&q.Channel, "channel", "", "only in the channel with this id or `name`")
	f.StringVar(&q.Author, "author", "", "only by the person with this id or `name`")
	after := f.String("after", "", "from this `date` on (2024-01-31 in UTC, or an ISO timestamp)")
	before := f.String("before", "", "before this `date`")
	addPageFlags(cmd, &q.Page, archive.DefaultLimit)
	return func() error {
		var afterErr, beforeErr error
		q.After, afterErr = archive.ParseTime(*after)
		q.Before, beforeErr = archive.ParseTime(*before)
		if err := errors.Join(afterErr, beforeErr); err != nil {
			return cliutil.Usage("%w", err)
		}
		q.Mode, q.Sort = archive.Mode(strings.ToLower(string(q.Mode))), archive.Sort(strings.ToLower(string(q.Sort)))
		return nil
	}
}

func newSearch() *cobra.Command {
	var q archive.Query
	cmd := &cobra.Command{Use: "search TEXT...", Short: "Search the messages", Args: cobra.MinimumNArgs(1)}
	f := cmd.Flags()
	f.StringVar((*string)(&q.Mode), "mode", "all", "all, any, phrase or exact")
	f.BoolVar(&q.Prefix, "prefix", false, "also match the words that start with each word")
	f.BoolVar(&q.NoStemming, "no-stemming", false, "do not match the inflected forms of each word")
	f.BoolVar(&q.NoPartial, "no-partial", false, "return nothing if no message has all the words")
	f.StringVar((*string)(&q.Sort), "sort", "relevance", "relevance, oldest or newest")
	parseFilters := addFilterFlags(cmd, &q)
	return newReadCommand(cmd, func(a *archive.Archive, audience archive.Audience, args []string) error {
		if err := parseFilters(); err != nil {
			return err
		}
		q.Text, q.Audience = strings.Join(args, " "), audience
		results, err := a.Search(cmd.Context(), q)
		if err != nil {
			return err
		}
		return cliutil.Report(cmd, results, func(w io.Writer) { printResults(w, results) })
	})
}

func newList() *cobra.Command {
	var q archive.Query
	cmd := &cobra.Command{Use: "list", Short: "List the messages of a channel or an author by date", Args: cobra.NoArgs}
	cmd.Flags().StringVar((*string)(&q.Sort), "sort", "newest", "oldest or newest")
	parseFilters := addFilterFlags(cmd, &q)
	return newReadCommand(cmd, func(a *archive.Archive, audience archive.Audience, _ []string) error {
		if err := parseFilters(); err != nil {
			return err
		}
		results, err := a.List(cmd.Context(), archive.ListQuery{
			Channel: q.Channel, Author: q.Author, After: q.After, Before: q.Before, Sort: q.Sort, Page: q.Page, Audience: audience})
		if err != nil {
			return err
		}
		return cliutil.Report(cmd, results, func(w io.Writer) { printResults(w, results) })
	})
}

func newThread() *cobra.Command {
	var page archive.Page
	cmd := &cobra.Command{Use: "thread ID", Short: "Show the thread of a message, named by its id, citation or permalink", Args: cobra.ExactArgs(1)}
	addPageFlags(cmd, &page, archive.MaxLimit)
	return newReadCommand(cmd, func(a *archive.Archive, audience archive.Audience, args []string) error {
		thread, err := a.Thread(cmd.Context(), archive.Lookup{ID: args[0], Page: page, Audience: audience})
		if err != nil {
			return err
		}
		return cliutil.Report(cmd, thread, func(w io.Writer) {
			if !thread.ParentAvailable {
				fmt.Fprint(w, "The thread's first message is in no export.\n\n")
			}
			for _, m := range thread.Messages {
				printMessage(w, m)
			}
			printNextOffset(w, thread.NextOffset)
		})
	})
}

func newMessage() *cobra.Command {
	var page archive.Page
	cmd := &cobra.Command{Use: "message ID", Short: "Show a message, and each export's record of it", Args: cobra.ExactArgs(1)}
	addPageFlags(cmd, &page, archive.DefaultLimit)
	return newReadCommand(cmd, func(a *archive.Archive, audience archive.Audience, args []string) error {
		found, err := a.Message(cmd.Context(), archive.Lookup{ID: args[0], Page: page, Audience: audience}, true)
		if err != nil {
			return err
		}
		return cliutil.Report(cmd, found, func(w io.Writer) {
			printMessage(w, found.Message)
			for _, o := range found.Observations {
				if o.Redacted {
					o.RawJSON = "(edited or deleted text; shown only with --private, without --as-person and --as-channel)"
				}
				printRawRecord(w, o.RawRecord, map[bool]string{true: " (preferred)"}[o.Selected])
			}
			printNextOffset(w, found.NextOffset)
		})
	})
}

func newChannels() *cobra.Command {
	var page archive.Page
	cmd := &cobra.Command{Use: "channels", Short: "List the conversations", Args: cobra.NoArgs}
	addPageFlags(cmd, &page, archive.MaxLimit)
	return newReadCommand(cmd, func(a *archive.Archive, audience archive.Audience, _ []string) error {
		list, err := a.Channels(cmd.Context(), page, audience)
		if err != nil {
			return err
		}
		return cliutil.Report(cmd, list, func(w io.Writer) {
			table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "ID\tNAME\tKIND\tMESSAGES\tOTHER NAMES")
			for _, c := range list.Channels {
				others := slices.DeleteFunc(c.Aliases, func(name string) bool { return name == c.Name })
				fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n", sanitizeLine(c.ID), sanitizeLine(c.Name), c.Kind, c.Messages, sanitizeLine(strings.Join(others, ", ")))
			}
			table.Flush()
			printNextOffset(w, list.NextOffset)
		})
	})
}

func newStatus() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the generation, its exports, coverage and warnings", Args: cobra.NoArgs}
	return newReadCommand(cmd, func(a *archive.Archive, audience archive.Audience, _ []string) error {
		s, err := a.Status(cmd.Context(), audience)
		if err != nil {
			return err
		}
		return cliutil.Report(cmd, s, func(w io.Writer) {
			built := "unknown"
			if s.BuiltAt != nil {
				built = *s.BuiltAt
			}
			fmt.Fprintf(w, "workspace   %s\ngeneration  %s\nbuilt       %s\n", sanitizeLine(s.Workspace), s.Generation, built)
			for _, e := range s.Sources {
				fmt.Fprintf(w, "export      %s (%s, %.12s)\n", sanitizeLine(e.Name), e.Kind, e.SHA256)
			}
			if s.Coverage.First != nil {
				fmt.Fprintf(w, "coverage    %s\n", formatCoverage(s.Coverage))
			}
			fmt.Fprintf(w, "languages   %s\n", strings.Join(s.Languages, ", "))
			if s.SchemaVersion == 1 {
				fmt.Fprintln(w, `format      1; "postern-archive upgrade" removes its file tokens and rebuilds its search index`)
			}
			printCounts(w, s.Counts, s.Warnings)
			printLines(w, "not read:", s.Skipped)
			printPublicNotice(w, audience)
		})
	})
}

func newRejected() *cobra.Command {
	var page archive.Page
	cmd := &cobra.Command{Use: "rejected", Short: "Show the quarantined records, with the reasons", Args: cobra.NoArgs}
	addPageFlags(cmd, &page, archive.DefaultLimit)
	return newReadCommand(cmd, func(a *archive.Archive, audience archive.Audience, _ []string) error {
		q, err := a.Rejected(cmd.Context(), page, audience)
		if err != nil {
			return err
		}
		return cliutil.Report(cmd, q, func(w io.Writer) {
			for _, r := range q.Rejected {
				printRawRecord(w, r.RawRecord, ": "+sanitizeLine(r.Reason))
			}
			if printNextOffset(w, q.NextOffset); len(q.Rejected) == 0 {
				fmt.Fprintln(w, "No record is quarantined.")
			}
			printPublicNotice(w, audience)
		})
	})
}
