package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/slackio"
)

// An Address is a conversation, and the user on whose behalf the bot writes there.
type Address struct {
	Channel string `json:"c"`
	Root    string `json:"r,omitempty"` // empty at the top level of a DM
	User    string `json:"u,omitempty"`
	DM      bool   `json:"d,omitzero"`
	Turn    string `json:"t,omitempty"` // the id in the journal
	// Agent is the name of the agent that serves the conversation, if the home has several.
	Agent string `json:"a,omitempty"`
	// Schedule is the name of the job whose firing is this turn.
	Schedule string `json:"s,omitempty"`
}

// AddressOf returns where replies to m go.
func AddressOf(m *slackio.Message) Address {
	address := Address{Channel: m.Channel, Root: m.Root(), User: cmp.Or(m.User, m.Bot), DM: m.DM, Turn: TurnID(m.Channel, m.TS)}
	if m.DM && !m.OpensThread {
		address.Root = m.Thread // a DM is one conversation, unless the user starts a thread
	}
	return address
}

// Partition returns the conversation's partition key in the outbox.
func (a Address) Partition() string { return a.Channel + ":" + a.Root }

// WithUser returns a copy of a for another user.
func (a Address) WithUser(user string) Address { a.User = user; return a }

// A Thread exists for each conversation from which a message was admitted.
type Thread struct {
	Address
	PreviousTurn string            `json:"Previous,omitempty"`
	Session      string            `json:"Session"`           // the partition key in the inbox
	Sender       gate.Message      `json:"From"`              // of the last message
	FirstMention map[string]string `json:"Engaged,omitempty"` // a ts, by user
	StartedAt    time.Time         `json:"Started"`
	ActiveAt     time.Time         `json:"Active"`
	BotRounds    int               `json:"BotRounds,omitzero"` // turns since a person's last message
	BotTurnAt    time.Time         `json:"BotTurn,omitzero"`
	FollowUpTurn string            `json:"FollowUp,omitempty"` // scheduled by the agent
	// PlaceholderRoot is the root under which a job's run opened the thread. Its sessions keep that root.
	PlaceholderRoot string `json:"Placeholder,omitempty"`
}

// Save stores the thread for ThreadRetention.
func (t *Thread) Save(tx *sqlstore.Tx) { Threads.Set(tx, t.Partition(), *t, ThreadRetention) }

// RecordMessage saves that m was admitted, which lets the agent reply in the thread.
func (t *Thread) RecordMessage(tx *sqlstore.Tx, m *slackio.Message, session string) {
	t.PreviousTurn = t.Turn
	t.Address, t.Sender, t.Session, t.ActiveAt = AddressOf(m), m.From(), session, tx.Now()
	if t.StartedAt.IsZero() {
		t.StartedAt = tx.Now()
	}
	if m.Bot == "" {
		t.BotRounds = 0
		t.CancelFollowUp(tx)
		if first, ok := t.FirstMention[m.User]; m.Mention && (!ok || m.TS < first) {
			if t.FirstMention == nil {
				t.FirstMention = map[string]string{}
			}
			t.FirstMention[m.User] = m.TS
		}
	}
	t.Save(tx)
}

// CancelFollowUp drops the scheduled turn, if any. The caller saves the thread.
func (t *Thread) CancelFollowUp(tx *sqlstore.Tx) {
	if t.FollowUpTurn != "" {
		_ = tx.Queue(InboxQueue).Drop(t.FollowUpTurn) // it may have run already
		t.FollowUpTurn = ""
	}
}

// IsMuted reports whether a bot is muted under any of its ids. People are never muted.
func IsMuted(tx *sqlstore.Tx, sender gate.Message) bool {
	return sender.Bot != "" && slices.ContainsFunc([]string{sender.User, sender.Bot, sender.App}, func(id string) bool {
		_, muted := Mutes.Get(tx, sender.Channel+"/"+id)
		return muted
	})
}

// An AlertBurst counts the turns of one alert source in the minute that began at Since.
type AlertBurst struct {
	Since     time.Time `json:"Since"`
	TurnCount int       `json:"Turns"`
	BatchTurn string    `json:"Batch"` // the pending turn that collects further alerts
	BatchSize int       `json:"Size"`
}

// A ScanCursor records, by Slack's clock, up to when every message has been
// read. Nothing from before FirstStart is fetched.
type ScanCursor struct {
	FirstStart time.Time `json:"First"`
	ScannedAt  time.Time `json:"Scanned"`
}

// A ChannelCursor replaces ScanCursor.ScannedAt for one channel.
type ChannelCursor struct {
	ScannedAt time.Time `json:"scannedAt"`
	// Error is why the channel's last scan failed, or "".
	Error string `json:"error,omitempty"`
}

// A SessionStatus is what the agent interface shows on a thread while the turn in Address runs.
type SessionStatus struct {
	Address Address `json:"address"`
	Status  string  `json:"status"`
}
