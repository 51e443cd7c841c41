// Package gate decides which senders reach an agent, where the agent may post, and which data may
// be sent.
//
// [Access] holds the rules of access.json, and its decisions are pure functions. The zero Access
// admits no sender and allows no destination. [AccessFile] edits that file and preserves its
// comments. [Firewall] redacts secrets from outbound data, and [Files] restricts which files may
// be sent.
package gate

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/jsonc"
)

// Version is the newest version of access.json that this package reads.
const Version = 1

// DMPolicy selects how direct messages are handled.
type DMPolicy string

// The DM policies. The zero value means DMAllowlist.
const (
	DMAllowlist DMPolicy = "allowlist" // only owners are admitted
	DMPairing   DMPolicy = "pairing"   // others get a code for the operator to redeem
	DMDisabled  DMPolicy = "disabled"  // no DM is admitted
)

// Access is the content of access.json. A nil or zero Access denies everything. It must not be
// modified while in use.
type Access struct {
	Version  int      `json:"version,omitempty" range:"1 1"`
	DMPolicy DMPolicy `json:"dmPolicy,omitempty" oneof:"allowlist pairing disabled"`
	// AllowFrom lists the owners, who may send DMs and approve.
	AllowFrom []string `json:"allowFrom,omitempty" id:"user"`
	// Channels holds the channels that are opted in, by id.
	Channels map[string]Channel `json:"channels,omitempty" id:"channel"`
	// ChannelPatterns holds, by a pattern such as "inc-*", the settings that a
	// channel gets when an owner invites the bot.
	ChannelPatterns map[string]Channel `json:"channelPatterns,omitempty"`
	// PostTo lists the channels in which the agent may post outside a turn.
	PostTo []string `json:"postTo,omitempty" id:"channel"`
	// ApproverKeys holds the public keys that may sign grants, by holder.
	ApproverKeys map[string]string `json:"approverKeys,omitempty"`
	// External lists the external users and teams that are treated as internal.
	External External `json:"external,omitzero"`
	// AllowMentions lets the agent's mentions notify people everywhere.
	AllowMentions bool `json:"allowMentions,omitempty"`
	// Pending holds the open pairing codes.
	Pending map[string]Pairing `json:"pending,omitempty"`

	// AckReaction is the emoji added to an admitted message. Empty adds none.
	AckReaction string `json:"ackReaction,omitempty"`
	// TextChunkLimit is the maximum size of one part of a reply. Zero means 4,000 bytes.
	TextChunkLimit int `json:"textChunkLimit,omitempty" range:"1 40000"`
	// ChunkMode is where a long reply is split: "newline", the default, or "length".
	ChunkMode string `json:"chunkMode,omitempty" oneof:"newline length"`

	// Policy is the unparsed list of rules, which package policy reads.
	Policy json.RawMessage `json:"policy,omitempty"`
}

// External lists Slack Connect users and teams that are exempt from the external sender check. All
// other rules still apply to them.
type External struct {
	Teams []string `json:"teams,omitempty" id:"team"`
	Users []string `json:"users,omitempty" id:"user"`
}

// Channel holds the settings of one channel.
type Channel struct {
	// RequireMention drops a message that does not mention the bot, unless a human sent it in an
	// engaged thread.
	RequireMention bool `json:"requireMention"`
	// AllowFrom lists the members. Empty admits everyone in the channel.
	AllowFrom []string `json:"allowFrom,omitempty" id:"user"`
	// AllowBotIDs lists the user IDs of the bots that are admitted. Empty admits none.
	AllowBotIDs []string `json:"allowBotIds,omitempty" id:"user"`
	// AlertSources lists bots and apps that are admitted without a mention or an entry in
	// AllowFrom, and are never throttled.
	AlertSources  []string `json:"alertSources,omitempty" id:"source"`
	AdminCommands Admins   `json:"adminCommands,omitzero"`
	// PeerBotRateLimit limits each bot, and ChannelCircuitBreaker all bots together. Nil means
	// [DefaultBotMessagesPerMinute] and [DefaultChannelBotMessagesPerMinute].
	PeerBotRateLimit      *Limit `json:"peerBotRateLimit,omitempty"`
	ChannelCircuitBreaker *Limit `json:"channelCircuitBreaker,omitempty"`
	// PerUserSessions gives each person in a thread a session of their own.
	PerUserSessions bool `json:"perUserSessions,omitempty"`
	// Audit is the detail of the audit notices posted in the thread: "off", "compact" or "full".
	// Empty means "off".
	Audit string `json:"audit,omitempty" oneof:"off compact full"`
	// AllowShared keeps the channel open when it is shared with another
	// organisation.
	AllowShared bool `json:"allowShared,omitempty"`
	// UntrustedHistory includes messages of denied senders in history and quotes, marked as
	// untrusted. By default they are omitted.
	UntrustedHistory bool `json:"untrustedHistory,omitempty"`
	// AllowMentions lets the agent's mentions notify people here.
	AllowMentions bool `json:"allowMentions,omitempty"`
	// CodeSnippets uploads the long code blocks of replies as files. Nil leaves them in the text.
	CodeSnippets *CodeSnippets `json:"codeSnippets,omitempty"`
}

// CodeSnippets selects the fenced code blocks that are uploaded: those with a known language tag and at least
// MinLines lines.
type CodeSnippets struct {
	MinLines int `json:"minLines" range:"1 1000"`
}

// Admins lists the users who may run every chat command in a channel.
type Admins struct {
	AllowFrom []string `json:"allowFrom,omitempty" id:"user"`
}

// Parse parses data as access.json. It returns an error, with name and the position, for invalid
// syntax, an unknown key, an invalid value or a version above [Version].
func Parse(name string, data []byte) (*Access, error) {
	f, err := jsonc.Parse(name, data)
	if err != nil {
		return nil, err
	}
	if err := f.CheckVersion(Version); err != nil {
		return nil, err
	}
	a := new(Access)
	if err := f.Decode(&f.Root, a); err != nil {
		return nil, err
	}
	for pattern := range a.ChannelPatterns {
		if _, err := path.Match(normalizeName(pattern), ""); err != nil || normalizeName(pattern) == "" {
			return nil, f.Errorf(f.Root.Find("/channelPatterns").StartOffset, `%q is not a pattern of channel names such as "inc-*"`, pattern)
		}
	}
	for key, channels := range map[string]map[string]Channel{"channels": a.Channels, "channelPatterns": a.ChannelPatterns} {
		for name, c := range channels {
			if c.CodeSnippets != nil && c.CodeSnippets.MinLines == 0 {
				return nil, f.Errorf(f.Root.StartOffset, `"codeSnippets" of %s in %s needs "minLines", from 1 to 1000`, name, key)
			}
		}
	}
	a.AckReaction = strings.Trim(a.AckReaction, ": \t")
	return a, nil
}

// ParseChannels parses channel IDs separated by commas or spaces, as in SLACK_ALLOWED_CHANNEL_IDS.
// It returns an error for an invalid ID.
func ParseChannels(list string) ([]string, error) {
	ids := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for i, typed := range ids {
		id, err := jsonc.ID(jsonc.Channel, typed)
		if err != nil {
			return nil, fmt.Errorf("list of channels: %w", err)
		}
		ids[i] = id
	}
	return ids, nil
}

// Channel returns a channel's settings, and whether it is opted in.
func (a *Access) Channel(id string) (Channel, bool) {
	if a == nil {
		return Channel{}, false
	}
	c, ok := a.Channels[id]
	return c, ok
}

// Owner returns the first owner, or "" if there is none.
func (a *Access) Owner() string {
	if a == nil || len(a.AllowFrom) == 0 {
		return ""
	}
	return a.AllowFrom[0]
}

// IsOwner reports whether user may send DMs and approve.
func (a *Access) IsOwner(user string) bool { return a != nil && containsID(a.AllowFrom, user) }

// IsAdmin reports whether user may run every chat command in channel.
func (a *Access) IsAdmin(channel, user string) bool {
	c, _ := a.Channel(channel)
	return containsID(c.AdminCommands.AllowFrom, user)
}

// IsMember reports whether a channel's allowFrom lets user talk to the agent.
func (a *Access) IsMember(channel, user string) bool {
	c, ok := a.Channel(channel)
	return ok && c.hasMember(user)
}

func (c *Channel) hasMember(user string) bool {
	return user != "" && (len(c.AllowFrom) == 0 || containsID(c.AllowFrom, user))
}

// CanReply reports whether the agent may still reply to user in channel: the channel is opted in
// or, if dm is set, user is an owner and DMs are enabled.
func (a *Access) CanReply(channel, user string, dm bool) bool {
	if dm {
		return a.IsOwner(user) && a.DMPolicy != DMDisabled
	}
	_, ok := a.Channel(channel)
	return ok
}

// CanPost reports whether the agent may post in channel outside a turn: channel is in PostTo or in
// extraChannels, which the caller reads from SLACK_ALLOWED_CHANNEL_IDS.
func (a *Access) CanPost(channel string, extraChannels ...string) bool {
	return a != nil && containsID(a.PostTo, channel) || containsID(extraChannels, channel)
}

// CanMention reports whether the agent's mentions may notify people in a channel.
func (a *Access) CanMention(channel string) bool {
	c, _ := a.Channel(channel)
	return c.AllowMentions || a != nil && a.AllowMentions
}

// OptIn returns the settings for a channel with that name to which inviter has
// added the bot. Only an owner's invitation counts, and the longest matching
// pattern wins. Store the result with [AccessFile.AddChannel].
func (a *Access) OptIn(name, inviter string) (Channel, bool) {
	if !a.IsOwner(inviter) || name == "" {
		return Channel{}, false
	}
	best := ""
	for pattern := range a.ChannelPatterns {
		ok, _ := path.Match(normalizeName(pattern), normalizeName(name))
		if ok && (len(pattern) > len(best) || len(pattern) == len(best) && pattern < best) {
			best = pattern
		}
	}
	return a.ChannelPatterns[best], best != ""
}

func normalizeName(typed string) string {
	return strings.ToLower(strings.TrimPrefix(strings.TrimSpace(typed), "#"))
}

// containsID is false for an empty id, which is how a missing field decodes.
func containsID(ids []string, id string) bool { return id != "" && slices.Contains(ids, id) }
