package slacksim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// ErrClosed is returned when the server closes during a wait.
var ErrClosed = errors.New("slacksim: closed")

// A Kind is the type of a [Change].
type Kind string

// The kinds of change.
const (
	Posted    Kind = "posted"
	Updated   Kind = "updated"
	Deleted   Kind = "deleted"
	Reacted   Kind = "reacted"   // a reaction was added or removed
	Whispered Kind = "whispered" // an ephemeral message
	Modal     Kind = "modal"     // a modal was opened or updated
	Connected Kind = "connected" // a socket opened
)

// A Change is an event that is visible to users or to the app's administrator.
type Change struct {
	Kind    Kind
	Message Message
	View    View
}

// A topic narrows the changes that wake a watcher. The zero topic is all.
type topic struct{ channel, root string }

// A queue never blocks its producer, who holds the server's lock.
type queue[T any] struct {
	mu    sync.Mutex
	items []T
	ready chan struct{}
}

func newQueue[T any]() *queue[T] { return &queue[T]{ready: make(chan struct{}, 1)} }

func (q *queue[T]) pushItem(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

func (q *queue[T]) takeItems() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}

func (s *Server) notifyWatchers(c Change) {
	topics := []topic{{}, {c.Message.Channel, ""}, {c.Message.Channel, c.Message.Root()}}
	if c.Message.Channel == "" {
		topics = topics[:1]
	}
	for _, t := range topics {
		for _, q := range s.watchers[t] {
			q.pushItem(c)
		}
	}
}

// addWatcher takes s.mu and starts a queue with the changes that seed returns.
func (s *Server) addWatcher(t topic, seed func() []Change) *queue[Change] {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := newQueue[Change]()
	q.items = seed()
	s.watchers[t] = append(s.watchers[t], q)
	return q
}

// waitForChange returns the first change that matches, and ends the watch. It runs
// without s.mu, so match may call the server.
func (s *Server) waitForChange(ctx context.Context, t topic, q *queue[Change], match func(Change) bool) (Change, error) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watchers[t] = slices.DeleteFunc(s.watchers[t], func(other *queue[Change]) bool { return other == q })
		if len(s.watchers[t]) == 0 {
			delete(s.watchers, t)
		}
	}()
	for {
		for _, c := range q.takeItems() {
			if match(c) {
				return c, nil
			}
		}
		select {
		case <-q.ready:
		case <-ctx.Done():
			return Change{}, ctx.Err()
		case <-s.done:
			return Change{}, ErrClosed
		}
	}
}

// Subscribe calls f with every later change, in order, on a goroutine of its
// own; f may call the server. Stop waits for that goroutine, so f must not
// call it.
func (s *Server) Subscribe(f func(Change)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	q := s.addWatcher(topic{}, func() []Change { return nil })
	var wg sync.WaitGroup
	wg.Go(func() {
		_, _ = s.waitForChange(ctx, topic{}, q, func(c Change) bool { f(c); return false })
		for _, c := range q.takeItems() {
			f(c)
		}
	})
	return func() { cancel(); wg.Wait() }
}

// Containing matches a message whose [Message.Body] holds text.
func Containing(text string) func(Message) bool {
	return func(m Message) bool { return strings.Contains(m.Body(), text) }
}

// HasButton matches a message that has a button with this label.
func HasButton(label string) func(Message) bool {
	return func(m Message) bool { _, ok := m.findButton(label); return ok }
}

// Wait returns the first message in a thread that matches, now or after a
// change. Ephemeral messages count, and so do edits and reactions. An empty
// root means the whole channel; a nil match means any message.
func (s *Server) Wait(ctx context.Context, channel, root string, match func(Message) bool) (Message, error) {
	return s.waitAfter(ctx, topic{channel, root}, "", match)
}

// WaitReply is [Server.Wait] for the bot's messages in the thread of m, after m.
func (s *Server) WaitReply(ctx context.Context, m Message, match func(Message) bool) (Message, error) {
	return s.waitAfter(ctx, topic{m.Channel, m.Root()}, m.TS, func(r Message) bool {
		return r.FromBot() && (match == nil || match(r))
	})
}

func (s *Server) waitAfter(ctx context.Context, t topic, after string, match func(Message) bool) (Message, error) {
	q := s.addWatcher(t, func() (seed []Change) {
		c := s.mustChannel(t.channel)
		for _, m := range c.takeSnapshot(t.root, after) {
			seed = append(seed, Change{Kind: Posted, Message: m})
		}
		for _, m := range c.ephemerals {
			if t.root == "" || m.Thread == t.root {
				seed = append(seed, Change{Kind: Whispered, Message: m})
			}
		}
		return seed
	})
	found, err := s.waitForChange(ctx, t, q, func(c Change) bool {
		return c.Kind != Deleted && c.Message.TS > after && (match == nil || match(c.Message))
	})
	if err != nil {
		return Message{}, fmt.Errorf("slacksim: no message matched: %w; the last were:%s", err, s.formatLastMessages(t))
	}
	return found.Message, nil
}

// formatLastMessages describes a conversation's end, for a failed test to print.
func (s *Server) formatLastMessages(t topic) string {
	all := s.Thread(t.channel, t.root)
	var b strings.Builder
	for _, m := range all[max(0, len(all)-10):] {
		fmt.Fprintf(&b, "\n  %s: %.300q", m.User, m.Body())
	}
	return b.String()
}

// takeSnapshot copies a thread's messages, or the channel's, that follow a ts.
func (c *conversation) takeSnapshot(root, after string) []Message {
	var all []Message
	if root == "" {
		for _, m := range c.byTS {
			all = append(all, *m)
		}
		slices.SortFunc(all, func(a, b Message) int { return cmp.Compare(a.TS, b.TS) })
		return all
	}
	if m := c.byTS[root]; m != nil && root > after {
		all = append(all, *m)
	}
	from, _ := searchByTS(c.replies[root], after)
	for _, m := range c.replies[root][from:] {
		all = append(all, *m)
	}
	return all
}

// Thread returns a root and its replies, oldest first. An empty root means
// every message in the channel, replies too.
func (s *Server) Thread(channel, root string) []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mustChannel(channel).takeSnapshot(root, "")
}

// Replies returns the bot's messages in m's thread, oldest first.
func (s *Server) Replies(m Message) []Message {
	return slices.DeleteFunc(s.Thread(m.Channel, m.Root()), func(r Message) bool { return r.Thread == "" || !r.FromBot() })
}

// Message returns one message as it is now.
func (s *Server) Message(channel, ts string) (m Message, ok bool) {
	err := s.withMessage(Message{Channel: channel, TS: ts}, func(_ *conversation, stored *Message) { m = *stored })
	return m, err == nil
}

// Ephemerals returns what the bot showed to one user alone in a channel.
func (s *Server) Ephemerals(channel, user string) []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.mustChannel(channel).ephemerals), func(m Message) bool { return m.To != user })
}

// WaitConnected waits until the app has a socket open. Messages posted earlier produce no event.
// Its error wraps ctx.Err() or [ErrClosed].
func (s *Server) WaitConnected(ctx context.Context) error {
	q := s.addWatcher(topic{}, func() []Change {
		if slices.ContainsFunc(s.sockets, func(k *socket) bool { return !k.silent.Load() && !k.disconnecting }) {
			return []Change{{Kind: Connected}}
		}
		return nil
	})
	if _, err := s.waitForChange(ctx, topic{}, q, func(c Change) bool { return c.Kind == Connected }); err != nil {
		return fmt.Errorf("slacksim: the app opened no socket: %w", err)
	}
	return nil
}
