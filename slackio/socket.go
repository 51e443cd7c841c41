package slackio

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
)

const (
	openMethod   = "apps.connections.open"
	maxFrame     = 16 << 20
	dialTimeout  = 15 * time.Second
	writeTimeout = 5 * time.Second
	// closeTimeout is how long a closing socket is still read for events in transit.
	closeTimeout = time.Second
)

// Health is the state of the connection to Slack.
type Health struct {
	// Connected means that a socket is open and has received data within [Config.Silence].
	Connected bool
	// Since is when Connected last changed.
	Since time.Time
	// Sockets is the app's number of open sockets at the last hello, and Ours how many of them
	// belong to this client. Slack distributes events over all of them.
	Sockets, Ours int
}

// Health reports on [Client.Listen]'s connection.
func (c *Client) Health() Health {
	c.sockets.mu.Lock()
	defer c.sockets.mu.Unlock()
	return c.sockets.health
}

type socketSet struct {
	mu     sync.Mutex
	open   int
	health Health
}

// recordOpen records a hello. The reported count may include the socket being replaced.
func (s *socketSet) recordOpen(reported int, replacing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open++; s.open == 1 {
		s.health.Connected, s.health.Since = true, time.Now()
	}
	s.health.Sockets, s.health.Ours = reported, s.open
	if replacing && reported > 1 {
		s.health.Ours = max(s.open, 2)
	}
}

func (s *socketSet) recordClose() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open--; s.open == 0 {
		s.health.Connected, s.health.Since = false, time.Now()
	}
}

type socket struct {
	conn        *websocket.Conn
	idleTimeout time.Duration
	buffer      bytes.Buffer
	writing     sync.Mutex
	closing     atomic.Bool
	endedAt     atomic.Pointer[time.Time]
	// retired is closed when the socket must be replaced, and ended when it is closed.
	retired, ended chan struct{}
	retire         func()
}

// dialSocket opens a socket and reads its hello.
func (c *Client) dialSocket(ctx context.Context) (*socket, *frame, error) {
	url, err := callForResult(ctx, c, openMethod, func(ctx context.Context) (string, error) {
		_, url, err := c.api.StartSocketModeContext(ctx)
		return url, err
	})
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, _, err := c.dialer.DialContext(ctx, url, nil) //nolint:bodyclose // The dialer owns the body.
	if err != nil {
		return nil, nil, fmt.Errorf("opening the socket: %w", err)
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	s := &socket{conn: conn, idleTimeout: c.idleTimeout, retired: make(chan struct{}), ended: make(chan struct{})}
	s.retire = sync.OnceFunc(func() { close(s.retired) })
	conn.SetReadLimit(maxFrame)
	pong := conn.PingHandler()
	conn.SetPingHandler(func(data string) error { s.extendDeadline(); return pong(data) })
	conn.SetPongHandler(func(string) error { s.extendDeadline(); return nil })
	hello, err := s.readFrame()
	if !keep() {
		err = ctx.Err()
	} else if err == nil && hello.Type != "hello" {
		err = fmt.Errorf("got %q (%s); an app can have ten sockets", hello.Type, hello.Reason)
	}
	if err != nil {
		s.closeConn()
		return nil, nil, fmt.Errorf("waiting for Slack's hello: %w", err)
	}
	return s, hello, nil
}

func (s *socket) extendDeadline() { _ = s.conn.SetReadDeadline(time.Now().Add(s.idleTimeout)) }

// readFrame returns the next frame that is JSON.
func (s *socket) readFrame() (*frame, error) {
	for {
		s.extendDeadline()
		_, r, err := s.conn.NextReader()
		if err != nil {
			return nil, err
		}
		s.buffer.Reset()
		if _, err := s.buffer.ReadFrom(r); err != nil {
			return nil, err
		}
		if f := new(frame); unmarshalLenient(s.buffer.Bytes(), f) {
			return f, nil
		}
	}
}

func (s *socket) writeFrame(v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	_ = s.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if err = s.conn.WriteMessage(websocket.TextMessage, data); err != nil && !s.closing.Load() {
		_ = s.conn.Close() // it could still be read, but nothing could be acknowledged
	}
	return err
}

// sendPings sends a ping at each interval until the socket is closed.
func (s *socket) sendPings(every time.Duration) {
	tick := time.NewTicker(every)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			_ = s.conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(writeTimeout))
		case <-s.ended:
			return
		}
	}
}

// beginClose sends a close frame and leaves the socket readable for events in transit.
func (s *socket) beginClose() {
	s.closing.Store(true)
	_ = s.conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Now().Add(closeTimeout))
	time.AfterFunc(closeTimeout, func() { _ = s.conn.Close() })
}

func (s *socket) closeConn() {
	_ = s.conn.Close()
	s.endedAt.Store(new(time.Now()))
	close(s.ended)
	s.retire()
}

func (s *socket) isRetired() bool {
	select {
	case <-s.retired:
		return true
	default:
		return false
	}
}

// isRecentlyOpen reports whether Slack may still count the socket as open.
func (s *socket) isRecentlyOpen() bool {
	at := s.endedAt.Load()
	return at == nil || time.Since(*at) < s.idleTimeout
}
