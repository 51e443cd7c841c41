package postern

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
)

const (
	maxValueBytes    = 64 << 10
	maxGoalBytes     = 4000
	maxFollowUpDelay = 24 * time.Hour
)

// A Thread is a conversation from which a message was admitted: a Slack thread,
// or the top level of a DM. It stays usable after its turn has ended. Its
// methods are safe for concurrent use.
//
// While its turn is cancelled, its methods return the cause, such as
// [ErrStopped]. Once its user is no longer allowed, they return [ErrUnknownThread].
//
// The fields are copies: changing them redirects nothing.
type Thread struct {
	// Channel is the id of the channel or DM.
	Channel string
	// Root is the ts of the thread's first message. It is empty at the top level of a DM.
	// In the run of a [Job] it is a placeholder, which [Bridge.Thread] and [Query] accept as a ts.
	Root string
	// User is the id of the person or bot on whose behalf the agent acts.
	User string
	// DM reports whether the conversation is a direct message.
	DM bool
	// Session identifies the agent's session: the thread's or, with perUserSessions, this user's in it.
	// Each agent of a [Router] has its own.
	Session string
	// Agent is the name of the thread's agent in a [Router], in lower case. It is empty without one.
	Agent string

	bridge *Bridge
	handle *executor.Thread
}

func (b *Bridge) wrapThread(handle *executor.Thread) *Thread {
	a := handle.Address()
	return &Thread{Channel: a.Channel, Root: a.Root, User: a.User, DM: a.DM, Session: handle.GetAgentSession(), Agent: a.Agent, bridge: b, handle: handle}
}

// Thread returns the thread that holds the message at ts, which is empty for the
// top level of a DM. While a turn runs there, it acts for that turn. The error
// wraps [ErrUnknownThread] if no admitted message came from the thread.
func (b *Bridge) Thread(ctx context.Context, channel, ts string) (*Thread, error) {
	handle, err := b.executor.FindThread(ctx, channel, ts)
	if err != nil {
		return nil, err
	}
	return b.wrapThread(handle), nil
}

// ThreadInfo describes a thread, without its content.
type ThreadInfo struct {
	Channel string `json:"channel"`
	Root    string `json:"thread"`
	// User sent the last admitted message.
	User string `json:"user"`
	DM   bool   `json:"dm"`
	// Agent is the name of its agent in a [Router], or "".
	Agent string `json:"agent,omitempty"`
	// Turn is that message's id in the journal.
	Turn string `json:"turn"`
	// Started and Active are when the first and the last message were admitted.
	Started time.Time `json:"started"`
	Active  time.Time `json:"active"`
}

// Threads returns the threads of the last 30 days that are still allowed, most recently active first.
func (b *Bridge) Threads(ctx context.Context) ([]ThreadInfo, error) {
	infos, rules := []ThreadInfo{}, b.rules.Current()
	err := b.db.View(ctx, func(tx *sqlstore.Tx) error {
		infos = infos[:0]
		for _, record := range state.Threads.List(tx, "") {
			if t := record.Value; rules.IsAdmitted(t.Sender) {
				infos = append(infos, ThreadInfo{t.Channel, t.Root, t.User, t.DM, b.routes.GetAgent(tx, t.Session, t.Address), t.Turn, t.StartedAt, t.ActiveAt})
			}
		}
		return nil
	})
	slices.SortFunc(infos, func(a, b ThreadInfo) int { return b.Active.Compare(a.Active) })
	return infos, err
}

// Link returns the thread's URL in Slack.
func (t *Thread) Link() string {
	address, _, _ := t.handle.ResolveAddress(context.Background(), t.handle.Address()) // without a root, the channel's link serves
	return t.bridge.slack.Permalink(t.handle.Address().Channel, address.Root, "")
}

// IsOwnerDM reports whether the thread is in the first owner's DM.
func (t *Thread) IsOwnerDM() bool { return t.bridge.history.IsOwnerDM(t.handle.Address()) }

// Remember stores value under key with the session, for 30 days and across
// restarts. An empty value deletes the key. The error wraps [ErrTooLarge] if key
// and value exceed 64 KiB together.
func (t *Thread) Remember(ctx context.Context, key, value string) error {
	if len(key)+len(value) > maxValueBytes {
		return fmt.Errorf("the value is %w: a session stores at most %d KiB under a key", ErrTooLarge, maxValueBytes>>10)
	}
	return t.handle.SetValue(ctx, key, value)
}

// Recall returns the value that [Thread.Remember] stored under key, or "".
func (t *Thread) Recall(ctx context.Context, key string) (string, error) {
	return t.handle.GetValue(ctx, key)
}

// FollowUp schedules one later turn in the thread, with goal as its text, and
// replaces any that is scheduled. The turn survives a restart, and a person's
// message cancels it. delay is from one second to 24 hours, and goal has 1 to 4,000 bytes.
func (t *Thread) FollowUp(ctx context.Context, delay time.Duration, goal string) error {
	if delay < time.Second || delay > maxFollowUpDelay || goal == "" || len(goal) > maxGoalBytes {
		return fmt.Errorf("a follow-up needs a delay from a second to a day, and a goal of at most 4,000 bytes; got %s and %d bytes", delay, len(goal))
	}
	return t.handle.ScheduleFollowUp(ctx, delay, goal)
}
