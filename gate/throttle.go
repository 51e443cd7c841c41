package gate

import (
	"errors"
	"slices"
	"time"
)

// The limits of a [Channel] whose PeerBotRateLimit or ChannelCircuitBreaker is nil.
const (
	DefaultBotMessagesPerMinute        = 10
	DefaultChannelBotMessagesPerMinute = 40
)

// Limit allows Count messages in any WindowMs milliseconds. Zero in either
// turns the limit off.
type Limit struct {
	Count    int   `json:"count" range:"0 10000"`
	WindowMs int64 `json:"windowMs" range:"0 86400000"`
}

// Validate returns an error for a Count without a WindowMs, which would disable the limit by
// accident.
func (l *Limit) Validate() error {
	if l.Count > 0 && l.WindowMs == 0 {
		return errors.New(`a limit needs "windowMs" beside "count"; to turn it off, set "count" to 0`)
	}
	return nil
}

func (l *Limit) orDefault(count int) Limit {
	switch {
	case l == nil:
		return Limit{Count: count, WindowMs: time.Minute.Milliseconds()}
	case l.Count <= 0 || l.WindowMs <= 0:
		return Limit{}
	}
	return *l
}

// Traffic holds the recent bot messages of one channel. The zero value has none. It encodes as
// JSON, so that processes can share it through a store.
type Traffic struct {
	Recent []BotMessage `json:"recent,omitempty"`
}

// BotMessage records that a bot's message was admitted.
type BotMessage struct {
	Bot string `json:"bot"`
	At  int64  `json:"at"` // Unix milliseconds
}

// Throttle is [Access.Admit] plus the rate limits that stop loops between bots. It records an
// admitted bot message in t. Humans and alert sources are not counted.
func (a *Access) Throttle(t *Traffic, m Message, now time.Time) Decision {
	d := a.Admit(m)
	if d.Reason != ReasonListedBot {
		return d
	}
	c := a.Channels[m.Channel]
	each, all := c.PeerBotRateLimit.orDefault(DefaultBotMessagesPerMinute), c.ChannelCircuitBreaker.orDefault(DefaultChannelBotMessagesPerMinute)
	at := now.UnixMilli()
	t.Recent = slices.DeleteFunc(t.Recent, func(b BotMessage) bool { return at-b.At >= max(each.WindowMs, all.WindowMs) })
	own, total := 0, 0
	for _, b := range t.Recent {
		if b.Bot == m.User && at-b.At < each.WindowMs {
			own++
		}
		if at-b.At < all.WindowMs {
			total++
		}
	}
	switch {
	case each.Count > 0 && own >= each.Count:
		return Decision{Reason: ReasonRateLimit}
	case all.Count > 0 && total >= all.Count:
		return Decision{Reason: ReasonCircuitBreaker}
	}
	t.Recent = append(t.Recent, BotMessage{Bot: m.User, At: at})
	return d
}
