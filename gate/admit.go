package gate

// Message is the metadata that the gate evaluates. It has no text, so message content cannot
// influence a decision.
type Message struct {
	Channel string `json:"Channel"`
	User    string `json:"User"` // the sender's user id; a bot may have none
	Bot     string `json:"Bot"`  // the sender's bot id; empty for a person
	App     string `json:"App"`  // the app that the sending bot belongs to
	Team    string `json:"Team"` // the sender's workspace

	DM       bool `json:"DM"`       // in a direct message with the bot
	Mention  bool `json:"Mention"`  // it mentions the bot
	Self     bool `json:"Self"`     // the bot itself sent it
	External bool `json:"External"` // the sender belongs to another organisation
	Shared   bool `json:"Shared"`   // the channel is shared with another organisation
	Engaged  bool `json:"Engaged"`  // a person has mentioned the bot in this thread before
	Muted    bool `json:"Muted"`    // the sender has been muted here
}

// Verdict is the gate's result for a message.
type Verdict uint8

// The verdicts. The zero value is Drop.
const (
	Drop  Verdict = iota
	Admit         // pass it to the agent
	Pair          // drop it, and reply with a pairing code
)

func (v Verdict) String() string {
	switch v {
	case Admit:
		return "admit"
	case Pair:
		return "pair"
	default:
		return "drop"
	}
}

// Decision is a verdict with its reason.
type Decision struct {
	Verdict Verdict
	Reason  Reason
	Engage  bool // remember the thread as engaged
	Alert   bool // from an alert source; the caller batches bursts of these
}

// Reason is the code for the cause of a decision. Its values are stable between releases.
type Reason string

// The reasons. The first four admit a message.
const (
	ReasonOwner          Reason = "owner"
	ReasonMember         Reason = "member"
	ReasonListedBot      Reason = "listed_bot"
	ReasonAlertSource    Reason = "alert_source"
	ReasonSelf           Reason = "self"
	ReasonNoSender       Reason = "no_sender"
	ReasonExternal       Reason = "external_sender"
	ReasonSharedChannel  Reason = "shared_channel"
	ReasonDMDisabled     Reason = "dm_disabled"
	ReasonNotOwner       Reason = "dm_not_allowed"
	ReasonPairing        Reason = "pairing"
	ReasonUnknownChannel Reason = "channel_not_listed"
	ReasonNotMember      Reason = "sender_not_listed"
	ReasonBot            Reason = "bot_not_listed"
	ReasonNoMention      Reason = "no_mention"
	ReasonMuted          Reason = "muted"
	ReasonRateLimit      Reason = "bot_rate_limit"
	ReasonCircuitBreaker Reason = "circuit_breaker"
)

// Remediation returns how an operator can admit a message that was dropped for r, or "" if no
// change applies.
func (r Reason) Remediation() string {
	switch r {
	case ReasonExternal:
		return `name the person or their organisation under "external" in access.json`
	case ReasonSharedChannel:
		return "run: postern access channel CHANNEL_ID --shared"
	case ReasonDMDisabled:
		return `set "dmPolicy" to "allowlist" in access.json`
	case ReasonNotOwner:
		return "run: postern access allow USER_ID"
	case ReasonPairing:
		return "run: postern access pair CODE"
	case ReasonUnknownChannel:
		return "run: postern access channel CHANNEL_ID"
	case ReasonNotMember:
		return "run: postern access allow USER_ID --channel CHANNEL_ID"
	case ReasonBot:
		return `add the bot to the channel's "allowBotIds" or "alertSources" in access.json`
	case ReasonNoMention:
		return "mention the bot"
	case ReasonMuted:
		return "say !unmute in the channel"
	case ReasonRateLimit:
		return `wait, or raise the channel's "peerBotRateLimit" in access.json`
	case ReasonCircuitBreaker:
		return `wait, or raise the channel's "channelCircuitBreaker" in access.json`
	default:
		return ""
	}
}

// Admit decides whether a message reaches the agent. It allocates nothing.
// Pass an admitted bot's message through [Access.Throttle] as well.
func (a *Access) Admit(m Message) Decision {
	d := a.admitSender(&m)
	switch {
	case d.Verdict != Admit:
		return d
	case m.Muted:
		return Decision{Reason: ReasonMuted}
	case m.DM || d.Alert:
		return d
	}
	person := m.Bot == ""
	if !m.Mention && (!person || !m.Engaged) && a.Channels[m.Channel].RequireMention {
		return Decision{Reason: ReasonNoMention}
	}
	d.Engage = person && m.Mention
	return d
}

// admitSender evaluates the sender and channel, ignoring mentions and mutes.
func (a *Access) admitSender(m *Message) Decision {
	if a == nil {
		a = &Access{}
	}
	switch {
	case m.Self:
		return Decision{Reason: ReasonSelf}
	case m.User == "" && m.Bot == "":
		return Decision{Reason: ReasonNoSender}
	case m.External && !containsID(a.External.Users, m.User) && !containsID(a.External.Teams, m.Team):
		return Decision{Reason: ReasonExternal}
	case m.DM:
		return a.admitDM(m)
	}
	c, ok := a.Channels[m.Channel]
	switch {
	case !ok:
		return Decision{Reason: ReasonUnknownChannel}
	case m.Shared && !c.AllowShared:
		return Decision{Reason: ReasonSharedChannel}
	case m.Bot != "" && c.isAlertSource(m):
		return Decision{Verdict: Admit, Reason: ReasonAlertSource, Alert: true}
	case m.Bot != "" && !containsID(c.AllowBotIDs, m.User):
		return Decision{Reason: ReasonBot}
	case !c.hasMember(m.User):
		return Decision{Reason: ReasonNotMember}
	case m.Bot != "":
		return Decision{Verdict: Admit, Reason: ReasonListedBot}
	}
	return Decision{Verdict: Admit, Reason: ReasonMember}
}

func (a *Access) admitDM(m *Message) Decision {
	switch {
	case m.Bot != "":
		return Decision{Reason: ReasonBot}
	case a.DMPolicy == DMDisabled:
		return Decision{Reason: ReasonDMDisabled}
	case a.IsOwner(m.User):
		return Decision{Verdict: Admit, Reason: ReasonOwner}
	case a.DMPolicy == DMPairing:
		return Decision{Verdict: Pair, Reason: ReasonPairing}
	}
	return Decision{Reason: ReasonNotOwner}
}

func (c *Channel) isAlertSource(m *Message) bool {
	return containsID(c.AlertSources, m.Bot) || containsID(c.AlertSources, m.App) || containsID(c.AlertSources, m.User)
}

// TrustLevel determines how an author's text reaches the agent in history or a quote.
type TrustLevel uint8

// The trust levels. The zero value is Hidden.
const (
	Hidden    TrustLevel = iota
	Untrusted            // shown, marked as untrusted
	Trusted
)

// TrustLevel returns the trust level of the author of m in the conversation that the agent is
// reading. It ignores Mention and Engaged. The bot's own messages are Trusted.
func (a *Access) TrustLevel(m Message) TrustLevel {
	if m.Self || !m.Muted && a.admitSender(&m).Verdict == Admit {
		return Trusted
	}
	if c, _ := a.Channel(m.Channel); !m.DM && c.UntrustedHistory && (c.AllowShared || !m.Shared) {
		return Untrusted
	}
	return Hidden
}

// ForwardTrustLevel is [Access.TrustLevel] for the author of a message that was forwarded from sourceChannel,
// which may be "". In a DM it also trusts an author who is admitted in sourceChannel, or whom any channel's
// AllowFrom names.
func (a *Access) ForwardTrustLevel(author Message, sourceChannel string) TrustLevel {
	level := a.TrustLevel(author)
	if level == Trusted || !author.DM || a == nil {
		return level
	}
	author.DM = false
	for id, c := range a.Channels {
		if author.Channel = id; (id == sourceChannel || containsID(c.AllowFrom, author.User)) && a.TrustLevel(author) == Trusted {
			return Trusted
		}
	}
	return level
}
