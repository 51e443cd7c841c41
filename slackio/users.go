package slackio

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/slack-go/slack"

	"github.com/postern/postern/gate"
)

const (
	cacheSize = 4096
	// lookupTimeout leaves time to store and acknowledge the event.
	lookupTimeout       = 2 * time.Second
	maxResolvedMentions = 20
)

// A cache is cleared when it is older than ttl or full.
type cache[V any] struct {
	ttl     time.Duration
	mu      sync.Mutex
	since   time.Time
	entries map[string]V
}

func (c *cache[V]) getValue(key string) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, ok := c.entries[key]
	return v, ok && time.Since(c.since) < c.ttl
}

func (c *cache[V]) putValue(key string, v V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil || len(c.entries) >= cacheSize || time.Since(c.since) >= c.ttl {
		c.entries, c.since = map[string]V{}, time.Now()
	}
	c.entries[key] = v
}

type userProfile struct{ name, team, enterprise, bot string }

func (c *Client) isInternalUser(p userProfile) bool {
	return p.team != "" && !c.isExternalTeam(p.team) || p.enterprise != "" && p.enterprise == c.identity.Load().Enterprise
}

// Author returns the gate's metadata for user, the author of a [Quote]. A user whose lookup fails
// is External.
func (c *Client) Author(ctx context.Context, user string) gate.Message {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var p userProfile
	if user != "" {
		p, _ = c.lookupUser(ctx, user)
	}
	return gate.Message{User: user, Bot: p.bot, Team: p.team, External: !c.isInternalUser(p)}
}

// LookupSender returns the gate's metadata for a message that user would write in channel now.
// Unlike [Client.Author], it returns the error of a failed lookup.
func (c *Client) LookupSender(ctx context.Context, channel, user string) (gate.Message, error) {
	isShared, isCached := c.shared.getValue(channel)
	if !isCached {
		info, err := c.Channel(ctx, channel)
		if err != nil {
			return gate.Message{}, err
		}
		isShared = info.Shared
	}
	p, err := c.lookupUser(ctx, user)
	return gate.Message{Channel: channel, User: user, Bot: p.bot, Team: p.team, External: !c.isInternalUser(p), Shared: isShared}, err
}

// lookupUser returns the profile of user. A permanent error is cached as an empty profile.
func (c *Client) lookupUser(ctx context.Context, user string) (userProfile, error) {
	if p, ok := c.users.getValue(user); ok {
		return p, nil
	}
	u, err := callForResult(ctx, c, "users.info", func(ctx context.Context) (*slack.User, error) { return c.api.GetUserInfoContext(ctx, user) })
	var p userProfile
	switch {
	case err == nil:
		p = userProfile{cmp.Or(u.Profile.DisplayName, u.RealName, u.Name), u.TeamID, u.Enterprise.EnterpriseID, ""}
		if u.IsBot {
			p.bot = cmp.Or(u.Profile.BotID, user)
		}
	case !IsPermanent(err):
		return p, err
	}
	c.users.putValue(user, p)
	return p, nil
}

// UserName returns the display name of user, or user itself if the lookup fails. Users choose
// their own names: treat the result as untrusted text.
func (c *Client) UserName(ctx context.Context, user string) string {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	p, _ := c.lookupUser(ctx, user)
	return cmp.Or(p.name, user)
}

var mentionedUser = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\B@[UW][A-Z0-9]{2,}\b`) })

// NameMentions turns each "@U123" of a [Message.Text] into "@name (U123)". It
// may call Slack, so use it on admitted messages only.
func (c *Client) NameMentions(ctx context.Context, text string) string {
	if !strings.Contains(text, "@") {
		return text
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	left := maxResolvedMentions
	return mentionedUser().ReplaceAllStringFunc(text, func(mention string) string {
		if left--; left >= 0 {
			if p, _ := c.lookupUser(ctx, mention[1:]); p.name != "" {
				return "@" + p.name + " (" + mention[1:] + ")"
			}
		}
		return mention
	})
}

func (c *Client) isExternalTeam(team string) bool {
	id := c.identity.Load()
	return team != "" && team != id.Team && team != id.Enterprise
}

// resolveExternal clears External if users.info shows that the sender is internal. The event alone
// does not show that in a Grid organisation, or when it has no team.
func (c *Client) resolveExternal(ctx context.Context, event Event) error {
	var user, team string
	var external *bool
	switch e := event.(type) {
	case *Message:
		user, team, external = e.User, e.Team, &e.External
	case *Click:
		user, team, external = e.User, e.Team, &e.External
	}
	id := c.identity.Load()
	if user == "" || !*external || team != "" && id.Enterprise == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	p, err := c.lookupUser(ctx, user)
	if c.isInternalUser(p) {
		*external = false
	}
	return err
}
