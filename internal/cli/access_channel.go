package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/jsonc"
)

// The flags of "access channel" that set one setting each.
var (
	channelBoolFlags = []struct {
		name, usage string
		field       func(*gate.Channel) *bool
	}{
		{"mention", "admit only mentions, and members' messages in threads where the bot was mentioned (on for a new channel)", func(c *gate.Channel) *bool { return &c.RequireMention }},
		{"shared", "keep the channel enabled when it is shared with another organisation", func(c *gate.Channel) *bool { return &c.AllowShared }},
		{"per-user-sessions", "give each person in a thread their own session", func(c *gate.Channel) *bool { return &c.PerUserSessions }},
		{"untrusted-history", "show the agent messages from senders who are not admitted, marked as untrusted", func(c *gate.Channel) *bool { return &c.UntrustedHistory }},
		{"allow-mentions", "let the agent's mentions notify people", func(c *gate.Channel) *bool { return &c.AllowMentions }},
	}
	channelListFlags = []struct {
		name, usage string
		kind        jsonc.Kind
		field       func(*gate.Channel) *[]string
	}{
		{"allow", "add members by their `ids`; without members, everyone in the channel is admitted", jsonc.User, func(c *gate.Channel) *[]string { return &c.AllowFrom }},
		{"admin", "add admins by their `ids`", jsonc.User, func(c *gate.Channel) *[]string { return &c.AdminCommands.AllowFrom }},
		{"bot", "add bots by their member `ids`", jsonc.User, func(c *gate.Channel) *[]string { return &c.AllowBotIDs }},
		{"alert", "add alert sources by their bot or app `ids`", jsonc.Source, func(c *gate.Channel) *[]string { return &c.AlertSources }},
	}
)

func newAccessChannelCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "channel CHANNEL_ID",
		Short:   "Enable or disable a channel, or change its settings",
		Long:    "Enable or disable a channel, or change its settings. Only the settings that are named change; turn one off as in --mention=false.",
		Example: "  postern access channel C01OPS --allow U01OWNER,U02MEMBER --post",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			id := args[0]
			if err := normalizeIDs(jsonc.Channel, &id); err != nil {
				return err
			}
			if id[0] == 'D' {
				return cliutil.Usage("%s is a direct message; admit its user with: postern access allow USER_ID", id)
			}
			file, err := openAccessForEdit(env)
			if err != nil {
				return err
			}
			if out, _ := cmd.Flags().GetBool("remove"); out {
				if err := file.RemoveChannel(id); err != nil {
					return err
				}
				return accessChange{Done: id + " is opted out.", Channel: id}.printReport(cmd)
			}
			c := accessChange{Channel: id}
			if err := file.Update(func(a *gate.Access) error { return applyChannelFlags(cmd, a, &c) }); err != nil {
				return err
			}
			return c.printReport(cmd)
		},
	}
	cmd.Flags().Bool("remove", false, "disable the channel")
	cmd.Flags().Bool("post", false, "add the channel to postTo, which allows posts and scheduled jobs")
	cmd.MarkFlagsMutuallyExclusive("remove", "post")
	for _, flag := range channelBoolFlags {
		cmd.Flags().Bool(flag.name, false, flag.usage)
		cmd.MarkFlagsMutuallyExclusive("remove", flag.name)
	}
	for _, flag := range channelListFlags {
		cmd.Flags().StringSlice(flag.name, nil, flag.usage)
		cmd.MarkFlagsMutuallyExclusive("remove", flag.name)
	}
	return cmd
}

func applyChannelFlags(cmd *cobra.Command, a *gate.Access, report *accessChange) error {
	flags, id := cmd.Flags(), report.Channel
	c, known := a.Channel(id)
	c.RequireMention = c.RequireMention || !known
	for _, flag := range channelBoolFlags {
		if flags.Changed(flag.name) {
			*flag.field(&c), _ = flags.GetBool(flag.name)
		}
	}
	for _, flag := range channelListFlags {
		typed, _ := flags.GetStringSlice(flag.name)
		if len(typed) == 0 && flags.Changed(flag.name) {
			return cliutil.Usage("--%s needs at least one id", flag.name)
		}
		for _, member := range typed {
			if err := normalizeIDs(flag.kind, &member); err != nil {
				return err
			}
			if ids := flag.field(&c); !slices.Contains(*ids, member) {
				*ids = append(*ids, member)
			}
		}
	}
	for _, member := range slices.Concat(c.AllowBotIDs, c.AdminCommands.AllowFrom) {
		if len(c.AllowFrom) > 0 && !slices.Contains(c.AllowFrom, member) {
			report.Notes = append(report.Notes, member+" is not a member, and so is not heard; add them with --allow.")
		}
	}
	if post, _ := flags.GetBool("post"); post && !a.CanPost(id) {
		a.PostTo = append(a.PostTo, id)
	} else if !post && flags.Changed("post") {
		a.PostTo = slices.DeleteFunc(a.PostTo, func(listed string) bool { return listed == id })
	}
	if a.Channels == nil {
		a.Channels = map[string]gate.Channel{}
	}
	a.Channels[id] = c
	report.Done = id + ": " + describeChannel(c) + "."
	return nil
}
