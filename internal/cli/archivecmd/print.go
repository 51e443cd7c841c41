package archivecmd

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/format"
)

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// sanitizeLine escapes control characters and collapses whitespace.
func sanitizeLine(text string) string {
	return strings.Join(strings.Fields(format.EscapeControls(text)), " ")
}

// sanitizeBlock escapes control characters and indents each line, so that text cannot imitate a heading.
func sanitizeBlock(text string) string {
	return strings.ReplaceAll(format.EscapeControls(strings.ReplaceAll(text, "\r\n", "\n")), "\n", "\n    ")
}

func printMessage(w io.Writer, m archive.Message) {
	fmt.Fprintf(w, "#%s  %s  %s UTC\n    ", sanitizeLine(m.Channel.Name), sanitizeLine(m.Author.Name), strings.Replace(m.Timestamp[:16], "T", " ", 1))
	switch {
	case m.Deleted:
		fmt.Fprint(w, "(deleted)")
	case m.Snippet != "":
		on, off, at := "«", "»", 0
		if isTerminal(w) && os.Getenv("NO_COLOR") == "" {
			on, off = "\x1b[1;33m", "\x1b[0m"
		}
		for _, h := range m.Highlights {
			fmt.Fprint(w, sanitizeBlock(m.Snippet[at:h[0]]), on, sanitizeBlock(m.Snippet[h[0]:h[1]]), off)
			at = h[1]
		}
		fmt.Fprint(w, sanitizeBlock(m.Snippet[at:]))
	case m.TextTruncated:
		fmt.Fprintf(w, "%s… (truncated; %d characters in total)", sanitizeBlock(m.Text), m.TextLength)
	default:
		fmt.Fprint(w, sanitizeBlock(m.Text))
	}
	fmt.Fprintf(w, "\n  %s\n\n", sanitizeLine(m.Permalink))
}

func printRawRecord(w io.Writer, o archive.RawRecord, note string) {
	if o.RawJSONTruncated {
		o.RawJSON += "… (truncated)"
	}
	fmt.Fprintf(w, "%s: %s, record %d%s\n    %s\n\n", sanitizeLine(o.Export), sanitizeLine(o.File), o.Index, note, sanitizeBlock(o.RawJSON))
}

func printNextOffset(w io.Writer, next *int) {
	if next != nil {
		fmt.Fprintf(w, "More with --offset %d\n", *next)
	}
}

func printPublicNotice(w io.Writer, audience archive.Audience) {
	if !audience.Private {
		fmt.Fprintln(w, "Public channels only; --private counts the others too.")
	}
}

func printCounts(w io.Writer, c archive.Counts, warnings []string) {
	fmt.Fprintf(w, "exports %d, day files %d, observations %d, rejected %d\n", c.Exports, c.Files, c.Observations, c.Rejected)
	fmt.Fprintf(w, "messages %d: with conflicting versions %d, deleted %d, missing thread parents %d\n", c.Messages, c.Conflicts, c.Deleted, c.MissingThreadParents)
	printLines(w, "warning:", warnings)
}

func printLines(w io.Writer, prefix string, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(w, prefix, sanitizeLine(line))
	}
}

func printRemoved(w io.Writer, fingerprints []string) {
	for _, fingerprint := range fingerprints {
		fmt.Fprintf(w, "removed generation %.12s\n", fingerprint)
	}
}

func printIngestResult(w io.Writer, r *archive.IngestResult) {
	outcome := "built"
	if r.Reused {
		outcome = "reused"
	}
	fmt.Fprintf(w, "%s generation %s of %s\n", outcome, r.Generation, format.EscapeControls(r.Workspace))
	printCounts(w, r.Counts, r.Warnings)
	printLines(w, "not read:", r.Skipped)
	printRemoved(w, r.Removed)
}

func printResults(w io.Writer, r *archive.Results) {
	if r.Partial {
		fmt.Fprint(w, "No message has all the words. These are the best partial matches.\n\n")
	}
	for _, m := range r.Results {
		printMessage(w, m)
	}
	if printNextOffset(w, r.NextOffset); r.Coverage != nil && r.Coverage.First != nil {
		fmt.Fprintf(w, "No message matches. The archive covers %s.\n", formatCoverage(*r.Coverage))
	} else if r.Coverage != nil {
		fmt.Fprintln(w, "No message matches. The archive has no message that this audience may read.")
	}
}

func formatCoverage(c archive.Coverage) string {
	return fmt.Sprintf("%.10s to %.10s, conversations %d", *c.First, *c.Last, c.Channels)
}
