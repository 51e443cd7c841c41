package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/policy"
)

func newAccessCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "access", Short: "Manage who may talk to the agent, and where"}
	cmd.AddCommand(newAccessAllowCommand(env), newAccessRemoveCommand(env), newAccessPairCommand(env), newAccessChannelCommand(env), newAccessShowCommand(env))
	return cmd
}

// openAccessForEdit creates the home and returns its access.json. Every command that writes that file calls it,
// since it returns an error in static mode.
func openAccessForEdit(env *globalFlags) (gate.AccessFile, error) {
	dir, err := env.findHome()
	if err != nil {
		return "", err
	}
	if strings.EqualFold(strings.TrimSpace(dir.Getenv("SLACK_ACCESS_MODE")), "static") {
		return "", errors.New("SLACK_ACCESS_MODE is static, so access.json is never written; edit it by hand and restart, or unset that variable")
	}
	return gate.AccessFile(dir.Path(home.Access)), dir.Make()
}

// accessChange is the report of a command that edits access.json.
type accessChange struct {
	Done    string   `json:"done"`
	User    string   `json:"user,omitempty"`
	Channel string   `json:"channel,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

func (c accessChange) printReport(cmd *cobra.Command) error {
	return cliutil.Report(cmd, c, func(w io.Writer) {
		for _, line := range append([]string{c.Done}, c.Notes...) {
			fmt.Fprintln(w, format.EscapeControls(line))
		}
	})
}

// normalizeIDs replaces each typed value with its canonical ID. An invalid value is a usage error.
func normalizeIDs(kind jsonc.Kind, typed ...*string) error {
	for _, text := range typed {
		id, err := jsonc.ID(kind, *text)
		if err != nil {
			return cliutil.Usage("%w", err)
		}
		*text = id
	}
	return nil
}

// parseAccessTarget parses the user and the optional --channel of allow and remove. An empty --channel is
// rejected: treated as absent, it would make the user an owner.
func parseAccessTarget(cmd *cobra.Command, kind jsonc.Kind, user string) (c accessChange, err error) {
	c.User = user
	if cmd.Flags().Changed("channel") {
		c.Channel, _ = cmd.Flags().GetString("channel")
		err = normalizeIDs(jsonc.Channel, &c.Channel)
	}
	return c, errors.Join(normalizeIDs(kind, &c.User), err)
}

func newAccessAllowCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "allow USER_ID",
		Aliases: []string{"add"},
		Short:   "Make someone an owner, who may send DMs and approve, or a member of one channel",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := parseAccessTarget(cmd, jsonc.User, args[0])
			if err != nil {
				return err
			}
			file, err := openAccessForEdit(env)
			if err != nil {
				return err
			}
			before, err := file.Load()
			if err != nil {
				return err
			}
			if err := file.Allow(c.User, c.Channel); err != nil {
				return err
			}
			c.Done = c.User + " is an owner, and may send DMs and approve."
			if c.Channel != "" {
				c.Done = c.User + " may talk to the agent in " + c.Channel + "."
			}
			if was, known := before.Channel(c.Channel); known && len(was.AllowFrom) == 0 {
				c.Notes = append(c.Notes, "Until now everyone in "+c.Channel+" could. Now only those who are listed can.")
			}
			return c.printReport(cmd)
		},
	}
	cmd.Flags().String("channel", "", "make them a member of the channel with this `id`, not an owner")
	return cmd
}

func newAccessRemoveCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove USER_ID",
		Short: "Remove a user or bot from every list, or from one channel's",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := parseAccessTarget(cmd, jsonc.Source, args[0])
			if err != nil {
				return err
			}
			file, err := openAccessForEdit(env)
			if err != nil {
				return err
			}
			closed, removeErr := file.Remove(c.User, c.Channel)
			if removeErr != nil && !errors.Is(removeErr, gate.ErrNotListed) {
				return removeErr
			}
			after, err := file.Load()
			if err != nil {
				return err
			}
			c.Done = "Removed " + c.User + "."
			for _, id := range closed {
				c.Notes = append(c.Notes, id+" has no members left, so it is opted out: an empty list would admit everyone.")
			}
			c.Notes = append(c.Notes, describeRemainingRights(after, c.User, c.Channel)...)
			if removeErr != nil {
				return errors.New(strings.Join(append([]string{removeErr.Error() + "."}, c.Notes...), " "))
			}
			return c.printReport(cmd)
		},
	}
	cmd.Flags().String("channel", "", "remove them only from the channel with this `id`")
	return cmd
}

// describeRemainingRights lists what a removed user can still do.
func describeRemainingRights(a *gate.Access, user, only string) (notes []string) {
	for id := range a.Channels {
		if (only == "" || only == id) && a.IsMember(id, user) && (user[0] == 'U' || user[0] == 'W') {
			notes = append(notes, id+" admits everyone in it, so they can still talk there; list its members with: postern access allow USER_ID --channel "+id)
		}
	}
	slices.Sort(notes)
	if p, err := policy.Parse(home.Access, a.Policy); err == nil && only == "" {
		for _, r := range p.Rules() {
			if slices.Contains(r.ApproveBy, user) {
				notes = append(notes, fmt.Sprintf("Rule %q still names them in approveBy; edit it in access.json.", r.ID))
			}
		}
	}
	return notes
}

func newAccessPairCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "pair CODE",
		Short: "Make an owner of the person who was given this pairing code",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := openAccessForEdit(env)
			if err != nil {
				return err
			}
			p, err := file.Pair(args[0], time.Now())
			if err != nil {
				return err
			}
			return accessChange{Done: p.SenderID + " is an owner, and may send DMs and approve.", User: p.SenderID}.printReport(cmd)
		},
	}
}
