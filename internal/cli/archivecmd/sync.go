package archivecmd

import (
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/cli/cliutil"
)

const day = 24 * time.Hour

// maxWindowDays keeps a window within the range of time.Duration.
const maxWindowDays = 36_500

func newSync() *cobra.Command {
	var opts archive.SyncOptions
	var interval time.Duration
	var windowDays, threadDays int
	cmd := &cobra.Command{
		Use: "sync", Short: "Add what is new in Slack, for the channels that the bot is in", Args: cobra.NoArgs,
		Long: `Read new messages, replies, edits, deletions and memberships from Slack's API, and add them
as one more source. The token is SLACK_BOT_TOKEN. An interrupted sync resumes when it is run again.
Use an app that your own organization created: Slack's API terms restrict what other apps may store.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case min(windowDays, threadDays) < 1 || max(windowDays, threadDays) > maxWindowDays:
				return cliutil.Usage("--window-days and --thread-days must be 1 to %d", maxWindowDays)
			case cmd.Flags().Changed("interval") && interval < time.Second:
				return cliutil.Usage("invalid --interval %v: expected at least 1s", interval)
			}
			if err := checkKeepFlag(cmd, opts.Keep); err != nil {
				return err
			}
			limitMemory()
			opts.BotToken, opts.APIURL = getEnv("SLACK_BOT_TOKEN"), getEnv("SLACK_API_URL")
			opts.Window, opts.ThreadWindow = time.Duration(windowDays)*day, time.Duration(threadDays)*day
			opts.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return repeatSync(cmd, opts, interval)
		},
	}
	f := cmd.Flags()
	f.StringVar(&opts.Workspace, "workspace", "", "the `name` in ids and citations (default the archive's, else Slack's team id)")
	f.IntVar(&windowDays, "window-days", int(archive.DefaultSyncWindow/day), "detect edits and deletions of messages up to this many `days` old")
	f.IntVar(&threadDays, "thread-days", int(archive.DefaultSyncThreadWindow/day), "detect new replies in threads that started up to this many `days` ago")
	f.IntVar(&opts.Keep, "keep", 0, fmt.Sprintf("retain only the newest `N` generations (default %d from syncs, and all from ingests)", archive.DefaultSyncKeep))
	f.DurationVar(&interval, "interval", 0, "repeat after this `duration`, such as 1h, until interrupted")
	return cmd
}

// repeatSync returns the error of the first sync, which usually indicates a wrong setting, and logs later ones.
func repeatSync(cmd *cobra.Command, opts archive.SyncOptions, interval time.Duration) error {
	ctx := cmd.Context()
	for isFirst := true; ; isFirst = false {
		opts.Progress = newSyncReporter(cmd.ErrOrStderr())
		result, err := archive.Sync(ctx, getArchiveDir(cmd), opts)
		if err == nil {
			err = cliutil.Report(cmd, result, func(w io.Writer) { printSyncResult(w, result) })
		}
		switch {
		case ctx.Err() != nil && interval > 0:
			return nil
		case ctx.Err() != nil && err != nil:
			return fmt.Errorf("interrupted; run sync again to resume: %w", err)
		case interval == 0 || err != nil && isFirst:
			return err
		case err != nil:
			opts.Logger.Error("sync failed; the next one resumes it", "error", err, "delay", interval)
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil
		}
	}
}

// newSyncReporter writes a line for each finished channel, and every progressInterval within a channel.
func newSyncReporter(w io.Writer) func(archive.SyncProgress) {
	done, last := 0, time.Now()
	return func(p archive.SyncProgress) {
		if p.Done > done || time.Since(last) > progressInterval {
			done, last = p.Done, time.Now()
			fmt.Fprintf(w, "#%s: new records %d; %d of %d channels\n", sanitizeLine(p.Channel), p.Records, p.Done, p.Total)
		}
	}
}

func printSyncResult(w io.Writer, r *archive.SyncResult) {
	outcome := "nothing new; kept"
	if r.Changed {
		outcome = "built"
	}
	fmt.Fprintf(w, "%s generation %s of %s\n", outcome, r.Generation, sanitizeLine(r.Workspace))
	fmt.Fprintf(w, "channels %d: messages added %d, edited %d, deleted %d\n", r.Channels, r.Added, r.Edited, r.Deleted)
	if r.Channels == 0 {
		fmt.Fprintln(w, "The bot is in no channel. Invite it to the channels to archive.")
	}
	if r.Resumed {
		fmt.Fprintln(w, "This resumed an interrupted sync. The next one adds what has changed since in the channels already read.")
	}
	printRemoved(w, r.Removed)
	printLines(w, "warning:", r.Problems)
}
