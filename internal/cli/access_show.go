package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/home"
)

func newAccessShowCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "show",
		Aliases: []string{"status"},
		Short:   "Show who has access, and where",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := env.findHome()
			if err != nil {
				return err
			}
			a, err := gate.AccessFile(dir.Path(home.Access)).Load()
			if err != nil {
				return err
			}
			also, err := gate.ParseChannels(dir.Getenv("SLACK_ALLOWED_CHANNEL_IDS"))
			if err != nil {
				return fmt.Errorf("SLACK_ALLOWED_CHANNEL_IDS: %w", err)
			}
			a.PostTo = slices.Compact(slices.Sorted(slices.Values(append(a.PostTo, also...))))
			a.DMPolicy = cmp.Or(a.DMPolicy, gate.DMAllowlist)
			maps.DeleteFunc(a.Pending, func(_ string, p gate.Pairing) bool { return p.ExpiresAt <= time.Now().UnixMilli() })
			return cliutil.Report(cmd, a, func(w io.Writer) { printAccessTable(w, a) })
		},
	}
}

func printAccessTable(w io.Writer, a *gate.Access) {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	defer out.Flush()
	row := func(label, value string) {
		if value != "" {
			fmt.Fprintf(out, "%s\t%s\n", format.EscapeControls(label), format.EscapeControls(value))
		}
	}
	row("Owners", cmp.Or(joinIDs(a.AllowFrom), "nobody; add one with: postern access allow USER_ID"))
	row("DMs", string(a.DMPolicy))
	if len(a.Channels) == 0 {
		row("Channels", "none; add one with: postern access channel CHANNEL_ID")
	}
	for _, id := range slices.Sorted(maps.Keys(a.Channels)) {
		row("Channel "+id, describeChannel(a.Channels[id]))
	}
	for _, pattern := range slices.Sorted(maps.Keys(a.ChannelPatterns)) {
		row("Pattern "+pattern, describeChannel(a.ChannelPatterns[pattern]))
	}
	row("Posts to", cmp.Or(joinIDs(a.PostTo), "nowhere"))
	row("External", joinIDs(slices.Concat(a.External.Teams, a.External.Users)))
	row("Approver keys", joinIDs(slices.Sorted(maps.Keys(a.ApproverKeys))))
	for _, code := range slices.Sorted(maps.Keys(a.Pending)) {
		p := a.Pending[code]
		row("Pairing", p.SenderID+", until "+time.UnixMilli(p.ExpiresAt).Format("15:04"))
	}
}

func joinIDs(ids []string) string { return strings.Join(ids, ", ") }

func describeChannel(c gate.Channel) string {
	facts := []string{cmp.Or(joinIDs(c.AllowFrom), "everyone in it")}
	note := func(holds bool, fact string) {
		if holds {
			facts = append(facts, fact)
		}
	}
	note(c.RequireMention, "on mention")
	note(!c.RequireMention, "every message")
	note(len(c.AdminCommands.AllowFrom) > 0, "admins "+joinIDs(c.AdminCommands.AllowFrom))
	note(len(c.AllowBotIDs) > 0, "bots "+joinIDs(c.AllowBotIDs))
	note(len(c.AlertSources) > 0, "alerts from "+joinIDs(c.AlertSources))
	note(c.AllowShared, "may be shared")
	note(c.PerUserSessions, "a session for each person")
	note(c.UntrustedHistory, "untrusted history is shown")
	note(c.AllowMentions, "mentions notify")
	return strings.Join(facts, "; ")
}
