package slackio

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/slack-go/slack"
)

// A Channel is a conversation.
type Channel struct {
	// User is the other side of a DM.
	ID, Name, User string
	// Shared means shared with another organisation, or about to be. Member
	// means that our bot is in it.
	DM, Private, Shared, Member bool
}

func (c *Client) convertChannel(ch *slack.Channel) Channel {
	info := Channel{
		ID: ch.ID, Name: ch.Name, User: ch.User, DM: ch.IsIM, Private: ch.IsPrivate || ch.IsIM || ch.IsMpIM,
		Shared: ch.IsExtShared || ch.IsPendingExtShared, Member: ch.IsMember || ch.IsIM,
	}
	c.shared.putValue(info.ID, info.Shared)
	return info
}

// Channel returns the conversation id from conversations.info.
func (c *Client) Channel(ctx context.Context, id string) (Channel, error) {
	ch, err := callForResult(ctx, c, "conversations.info", func(ctx context.Context) (*slack.Channel, error) {
		return c.api.GetConversationInfoContext(ctx, &slack.GetConversationInfoInput{ChannelID: id})
	})
	if err != nil {
		return Channel{}, err
	}
	return c.convertChannel(ch), nil
}

// listAllPages returns the items of every page.
func listAllPages[T any](ctx context.Context, c *Client, method string, page func(ctx context.Context, cursor string) ([]T, string, error)) ([]T, error) {
	var list []T
	for cursor := ""; ; {
		next, err := callForResult(ctx, c, method, func(ctx context.Context) (string, error) {
			items, next, err := page(ctx, cursor)
			list = append(list, items...)
			return next, err
		})
		switch {
		case err != nil:
			return nil, err
		case next == "":
			return list, nil
		case next == cursor:
			return nil, errors.New(method + ": the cursor does not advance")
		}
		cursor = next
	}
}

// Members returns the ids of everyone in a conversation.
func (c *Client) Members(ctx context.Context, channel string) ([]string, error) {
	return listAllPages(ctx, c, "conversations.members", func(ctx context.Context, cursor string) ([]string, string, error) {
		return c.api.GetUsersInConversationContext(ctx, &slack.GetUsersInConversationParameters{ChannelID: channel, Cursor: cursor, Limit: pageSize})
	})
}

// Conversations returns the channels and DMs that the bot is in, of the kinds
// that its scopes let it list.
func (c *Client) Conversations(ctx context.Context) ([]Channel, error) {
	scopes := "," + strings.Join(c.identity.Load().Scopes, ",") + ","
	var kinds []string
	for _, k := range [][2]string{{"public_channel", "channels"}, {"private_channel", "groups"}, {"im", "im"}, {"mpim", "mpim"}} {
		if scopes == ",," || strings.Contains(scopes, ","+k[1]+":read,") {
			kinds = append(kinds, k[0])
		}
	}
	teams, err := c.listTeams(ctx)
	var list []Channel
	isListed := map[string]bool{} // a channel may belong to several workspaces
	for _, team := range teams {
		found, listErr := listAllPages(ctx, c, "users.conversations", func(ctx context.Context, cursor string) ([]slack.Channel, string, error) {
			return c.api.GetConversationsForUserContext(ctx, &slack.GetConversationsForUserParameters{Types: kinds, Cursor: cursor, Limit: pageSize, ExcludeArchived: true, TeamID: team})
		})
		err = errors.Join(err, listErr)
		for i := range found {
			if !isListed[found[i].ID] {
				isListed[found[i].ID], found[i].IsMember = true, true // this method leaves IsMember out
				list = append(list, c.convertChannel(&found[i]))
			}
		}
	}
	return list, err
}

// listTeams returns the workspaces of an org-wide token, whose team is its organisation. For any
// other token it returns one empty id.
func (c *Client) listTeams(ctx context.Context) (ids []string, err error) {
	if id := c.identity.Load(); id.Enterprise == "" || id.Team != id.Enterprise && id.Team != "" {
		return []string{""}, nil
	}
	teams, err := listAllPages(ctx, c, "auth.teams.list", func(ctx context.Context, cursor string) ([]slack.Team, string, error) {
		return c.api.ListTeamsContext(ctx, slack.ListTeamsParameters{Cursor: cursor})
	})
	for _, team := range teams {
		ids = append(ids, team.ID)
	}
	return ids, err
}

// GroupMembers returns who is in a user group now.
func (c *Client) GroupMembers(ctx context.Context, group string) ([]string, error) {
	return callForResult(ctx, c, "usergroups.users.list", func(ctx context.Context) ([]string, error) {
		return c.api.GetUserGroupMembersContext(ctx, group)
	})
}

// OpenDM returns the id of the bot's DM with a user.
func (c *Client) OpenDM(ctx context.Context, user string) (string, error) {
	return callForResult(ctx, c, "conversations.open", func(ctx context.Context) (string, error) {
		ch, _, _, err := c.api.OpenConversationContext(ctx, &slack.OpenConversationParameters{Users: []string{user}})
		if err != nil || ch == nil {
			return "", cmp.Or(err, errors.New("the response has no channel"))
		}
		return ch.ID, nil
	})
}

// PostEphemeral shows plain text to one user. Slack does not keep it.
func (c *Client) PostEphemeral(ctx context.Context, channel, thread, user, text string) error {
	options := []slack.MsgOption{slack.MsgOptionText(truncateEscaped(Escape(text), maxText), false), slack.MsgOptionParse(false)}
	if thread != "" {
		options = append(options, slack.MsgOptionTS(thread))
	}
	return c.callMethod(ctx, "chat.postEphemeral", func(ctx context.Context) error {
		_, err := c.api.PostEphemeralContext(ctx, channel, user, options...)
		return err
	})
}

// Delete removes a message of ours, if it is still there.
func (c *Client) Delete(ctx context.Context, channel, ts string) error {
	return c.callMethod(ctx, "chat.delete", func(ctx context.Context) error { return c.deleteMessage(ctx, channel, ts) }, "message_not_found")
}

// Pins returns a channel's pinned messages.
func (c *Client) Pins(ctx context.Context, channel string) ([]*Message, error) {
	items, err := callForResult(ctx, c, "pins.list", func(ctx context.Context) ([]slack.Item, error) {
		items, _, err := c.api.ListPinsContext(ctx, channel)
		if err != nil && !strings.Contains(err.Error(), " ") { // slack-go returns only the error name
			err = slack.SlackErrorResponse{Err: err.Error(), Needed: "pins:read"}
		}
		return items, err
	})
	if err != nil {
		return nil, err
	}
	var found []wireMessage
	for _, item := range items {
		if w := new(wireMessage); item.Message != nil && unmarshalLenient(encodeJSON(item.Message), w) {
			found = append(found, *w)
		}
	}
	return c.decodeHistory(ctx, channel, found)
}

// Pin pins a message, unless it is pinned.
func (c *Client) Pin(ctx context.Context, channel, ts string) error {
	return c.callMethod(ctx, "pins.add", func(ctx context.Context) error {
		return c.api.AddPinContext(ctx, channel, slack.NewRefToMessage(channel, ts))
	}, "already_pinned")
}

// Unpin unpins a message, if it is pinned.
func (c *Client) Unpin(ctx context.Context, channel, ts string) error {
	return c.callMethod(ctx, "pins.remove", func(ctx context.Context) error {
		return c.api.RemovePinContext(ctx, channel, slack.NewRefToMessage(channel, ts))
	}, "no_pin", "not_pinned", "message_not_found")
}

// Permalink returns a message's address, or with an empty ts the channel's,
// without calling Slack.
func (c *Client) Permalink(channel, ts, thread string) string {
	link := strings.TrimSuffix(cmp.Or(c.identity.Load().URL, "https://slack.com"), "/") + "/archives/" + url.PathEscape(channel)
	if ts == "" {
		return link
	}
	link += "/p" + url.PathEscape(strings.Replace(ts, ".", "", 1))
	if normalizeThread(ts, thread) != "" {
		link += "?thread_ts=" + url.QueryEscape(thread) + "&cid=" + url.QueryEscape(channel)
	}
	return link
}
