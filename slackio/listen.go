package slackio

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"time"
)

const (
	// maxInFlight bounds the events that are read and not yet handled.
	maxInFlight = 1024
	// drainTimeout is how long handlers may run after the context of Listen is done.
	drainTimeout = 5 * time.Second
	// A socket that lasted less than stableSocketAge is replaced after a pause.
	stableSocketAge   = 5 * time.Second
	minReconnectDelay = 50 * time.Millisecond
	maxReconnectDelay = 15 * time.Second
)

// A Handler processes one event. If err is nil the event is acknowledged, with ack as the payload
// unless ack is nil. After an error Slack redelivers a message, but not a click. Slack's
// acknowledgement timeout is three seconds.
type Handler func(ctx context.Context, e Event) (ack any, err error)

// Listen passes events to handle until ctx is done, waits for running handlers, and returns nil.
// Events of one thread are handled in arrival order, and different threads concurrently. It
// reconnects when a socket closes or times out. It returns an error only for [ErrAuth], or if
// [Client.Identify] was not called.
func (c *Client) Listen(ctx context.Context, handle Handler) error {
	if c.identity.Load().User == "" {
		return errors.New("slackio: call Identify before Listen")
	}
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	l := &listener{Client: c, ctx: work, handle: handle, inFlight: make(chan struct{}, maxInFlight), partitions: map[string][]job{}}
	l.mentions.ttl = time.Minute
	err := l.runConnectLoop(ctx)

	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	defer time.AfterFunc(drainTimeout, stopWork).Stop()
	l.handlers.Wait()
	for _, s := range []*socket{l.previous, l.current} {
		if s != nil {
			s.beginClose()
		}
	}
	l.readers.Wait()
	return err
}

type listener struct {
	*Client
	ctx               context.Context
	handle            Handler
	inFlight          chan struct{}
	handlers, readers sync.WaitGroup
	mentions          cache[bool] // those whose message event has arrived, by channel and ts

	mu         sync.Mutex
	current    *socket
	previous   *socket // read until Slack closes it
	stopped    bool
	partitions map[string][]job // a key is present while a goroutine handles its partition
}

type job struct {
	event        Event
	envelope     string
	from         *socket
	isAppMention bool
}

func (l *listener) runConnectLoop(ctx context.Context) error {
	for wait := time.Duration(0); sleepContext(ctx, wait/2+rand.N(wait/2+1)) == nil; {
		s, hello, err := l.dialSocket(ctx)
		switch {
		case errors.Is(err, ErrAuth):
			return err
		case err != nil:
			if ctx.Err() == nil {
				l.log.Warn("cannot connect to Slack; trying again", "err", err)
			}
			wait = min(max(2*wait, minReconnectDelay), maxReconnectDelay)
			continue
		}
		opened := time.Now()
		l.switchSocket(s, hello)
		select {
		case <-s.retired:
		case <-ctx.Done():
		}
		if wait = min(max(2*wait, minReconnectDelay), time.Second); time.Since(opened) > stableSocketAge {
			wait = 0
		}
	}
	return nil
}

// switchSocket starts reading s. Slack may still send on the previous socket, so that is read
// until Slack closes it, or until s is replaced too.
func (l *listener) switchSocket(s *socket, hello *frame) {
	l.mu.Lock()
	old, oldest := l.current, l.previous
	l.current, l.previous = s, old
	l.mu.Unlock()
	l.sockets.recordOpen(hello.Sockets, old != nil && old.isRecentlyOpen())
	l.dispatchJob(job{event: l.decodeFrame(hello)})
	l.readers.Go(func() { s.sendPings(l.idleTimeout / 3) })
	l.readers.Go(func() {
		defer l.sockets.recordClose()
		l.readFrames(s)
	})
	if oldest != nil {
		oldest.beginClose()
	}
}

func (l *listener) readFrames(s *socket) {
	defer s.closeConn()
	for {
		f, err := s.readFrame()
		switch {
		case err != nil:
			if !s.closing.Load() && !s.isRetired() {
				l.log.Warn("the Slack socket closed or timed out; reconnecting", "err", err)
			}
			return
		case f.Type == "disconnect":
			if f.Reason == "link_disabled" {
				l.log.Error("Socket Mode is turned off; turn it on in the app's settings at https://api.slack.com/apps")
			}
			s.retire()
		case f.ID != "":
			l.dispatchJob(job{event: l.decodeFrame(f), envelope: f.ID, from: s, isAppMention: f.Payload.Event.Type == "app_mention"})
		}
	}
}

func (l *listener) dispatchJob(j job) {
	if j.event == nil {
		l.sendAck(j, nil)
		return
	}
	partitionKey := j.event.partitionKey()
	l.inFlight <- struct{}{}
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting, served := l.partitions[partitionKey]
	switch {
	case l.stopped:
		<-l.inFlight // unacknowledged, so Slack sends it again
	case served:
		l.partitions[partitionKey] = append(waiting, j)
	default:
		l.partitions[partitionKey] = nil
		l.handlers.Go(func() { l.servePartition(partitionKey, j) })
	}
}

func (l *listener) servePartition(partitionKey string, j job) {
	for {
		j = l.preferMessageEvent(partitionKey, j)
		if ack, err := l.runHandler(j.event); err != nil {
			l.log.Warn("an event was not acknowledged", "err", err)
		} else if j.envelope != "" {
			l.sendAck(j, ack)
		}
		<-l.inFlight
		l.mu.Lock()
		waiting := l.partitions[partitionKey]
		if len(waiting) == 0 {
			delete(l.partitions, partitionKey)
			l.mu.Unlock()
			return
		}
		j, l.partitions[partitionKey] = waiting[0], waiting[1:]
		l.mu.Unlock()
	}
}

func (l *listener) runHandler(event Event) (ack any, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", p, debug.Stack())
		}
	}()
	// Slack redelivers a message, so a failed lookup can be retried then. A click is not
	// redelivered, and is handled as that of an external user.
	if err := l.resolveExternal(l.ctx, event); err != nil {
		if _, again := event.(*Message); again {
			return nil, err
		}
	}
	return l.handle(l.ctx, event)
}

// sendAck acknowledges on the socket that delivered the event or, if that is closed, on the
// current one.
func (l *listener) sendAck(j job, payload any) {
	ack := struct {
		ID      string `json:"envelope_id"`
		Payload any    `json:"payload,omitempty"`
	}{j.envelope, payload}
	if j.from.writeFrame(ack) == nil {
		return
	}
	l.mu.Lock()
	current := l.current
	l.mu.Unlock()
	if err := current.writeFrame(ack); err != nil {
		l.log.Debug("an acknowledgement was not sent", "err", err)
	}
}
