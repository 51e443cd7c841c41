// Package archivecmd is the postern-archive command. It keeps the flags and
// variables of slack-archive-mcp.
package archivecmd

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/internal/version"
)

// New returns the postern-archive command.
func New() *cobra.Command {
	root := &cobra.Command{Use: "postern-archive", Version: version.Version, Short: "Turn overlapping Slack exports into one searchable, citable archive"}
	root.PersistentFlags().String("archive-dir", "", "the archive's `directory` (default $ARCHIVE_DIR, else .archive)")
	root.PersistentFlags().Bool("json", false, "report as JSON")
	root.AddCommand(newIngest(), newSync(), newUpgrade(), newSearch(), newList(), newThread(), newMessage(), newChannels(), newStatus(), newRejected(),
		newVerify(), newGenerations(), newUse(), newMCP(), newMCPConfig())
	return root
}

func getEnv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func getFlag(cmd *cobra.Command, name string) string {
	value, _ := cmd.Flags().GetString(name) // empty for a command without the flag
	return value
}

func getArchiveDir(cmd *cobra.Command) string {
	return cmp.Or(getFlag(cmd, "archive-dir"), getEnv("ARCHIVE_DIR"), ".archive")
}

func addFileFlag(cmd *cobra.Command) {
	cmd.Flags().String("sqlite-path", "", "one generation's `file`, in place of a directory (default $ARCHIVE_SQLITE_PATH)")
}

// getArchivePath returns the file or directory to read. Flags come before variables.
func getArchivePath(cmd *cobra.Command) (string, error) {
	file, dir := getFlag(cmd, "sqlite-path"), getFlag(cmd, "archive-dir")
	if file != "" && dir != "" {
		return "", cliutil.Usage("give --sqlite-path or --archive-dir, not both")
	}
	return cmp.Or(file, dir, getEnv("ARCHIVE_SQLITE_PATH"), getArchiveDir(cmd)), nil
}

func addReadingFlags(cmd *cobra.Command) {
	addFileFlag(cmd)
	cmd.Flags().Bool("private", false, "include private channels and DMs")
	cmd.Flags().String("as-person", "", "read only what the person with this `id` may")
	cmd.Flags().String("as-channel", "", "read only what may be shown in the conversation with this `id`")
	cmd.Flags().String("slack-url", "", "the workspace's `URL`, for permalinks (default $ARCHIVE_SLACK_URL, else https://slack.com)")
}

func parseAudience(cmd *cobra.Command) (a archive.Audience, err error) {
	// Reject a name or an empty value, which would silently select the wrong audience.
	id := func(name string, kind jsonc.Kind) string {
		if !cmd.Flags().Changed(name) {
			return ""
		}
		id, bad := jsonc.ID(kind, getFlag(cmd, name))
		if bad != nil {
			err = cliutil.Usage("--%s: %w", name, bad)
		}
		return id
	}
	a.Private, err = cmd.Flags().GetBool("private")
	a.Person, a.Channel = id("as-person", jsonc.User), id("as-channel", jsonc.Channel)
	return a, err
}

func getSlackURL(cmd *cobra.Command) string {
	return cmp.Or(getFlag(cmd, "slack-url"), getEnv("ARCHIVE_SLACK_URL"))
}

// newReadCommand makes cmd a command that reads the archive as an audience.
func newReadCommand(cmd *cobra.Command, run func(a *archive.Archive, audience archive.Audience, args []string) error) *cobra.Command {
	addReadingFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := getArchivePath(cmd)
		if err != nil {
			return err
		}
		audience, err := parseAudience(cmd)
		if err != nil {
			return err
		}
		a, err := archive.Open(path, archive.Options{SlackURL: getSlackURL(cmd),
			Logger: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))})
		if err != nil {
			return err
		}
		defer a.Close()
		if err = run(a, audience, args); errors.Is(err, archive.ErrQuery) {
			return cliutil.Usage("%w", err)
		}
		return err
	}
	return cmd
}

func addPageFlags(cmd *cobra.Command, page *archive.Page, limit int) {
	cmd.Flags().IntVar(&page.Limit, "limit", limit, "how many to show, at most 100")
	cmd.Flags().IntVar(&page.Offset, "offset", 0, "how many to skip")
	cmd.Flags().StringVar(&page.Generation, "generation", "", "fail unless this is the current generation")
}
