package slacksim

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
)

const (
	maxSockets = 10
	// refreshGrace is how long a socket lasts after it is asked to refresh.
	refreshGrace = 10 * time.Second
)

type socket struct {
	conn          *websocket.Conn
	out           *queue[[]byte]
	silent        atomic.Bool
	disconnecting bool
}

// An envelope is an event or an interaction that waits for its ack.
type envelope struct {
	id, kind string
	payload  []byte
	attempt  int
	timer    *time.Timer
	// ackPayload gets an interaction's ack payload, or is closed without one.
	ackPayload chan json.RawMessage
}

func (s *Server) connectionsOpen(*request) (any, string) {
	ticket := s.newID("ticket")
	s.tickets[ticket] = true
	return object{"ok": true, "url": "ws" + strings.TrimPrefix(s.base, "http") + "/link/?ticket=" + ticket + "&app_id=" + AppID}, ""
}

func (s *Server) serveSocket(w http.ResponseWriter, r *http.Request) {
	ticket := r.URL.Query().Get("ticket")
	s.mu.Lock()
	valid := s.tickets[ticket]
	delete(s.tickets, ticket)
	s.mu.Unlock()
	if !valid {
		http.Error(w, "a socket's URL works once", http.StatusUnauthorized)
		return
	}
	upgrader := websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }}
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	k := &socket{conn: conn, out: newQueue[[]byte]()}
	gone := make(chan struct{})
	if !s.registerSocket(k, gone) {
		_ = conn.WriteMessage(websocket.TextMessage, encodeDisconnect("too_many_websockets"))
		return
	}
	defer s.wg.Done()
	s.readAcks(k)
	close(gone)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sockets = slices.DeleteFunc(s.sockets, func(other *socket) bool { return other == k })
}

// registerSocket locks s.mu, adds k and sends its hello. It returns false at the socket limit.
func (s *Server) registerSocket(k *socket, gone <-chan struct{}) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(s.sockets) >= maxSockets {
		return false
	}
	s.sockets = append(s.sockets, k)
	k.out.pushItem(encodeJSON(object{
		"type": "hello", "num_connections": len(s.sockets), "connection_info": object{"app_id": AppID},
		"debug_info": object{"host": "slacksim", "approximate_connection_time": 18060},
	}))
	s.wg.Add(1)
	s.wg.Go(func() { k.runWriteLoop(s.cfg.PingEvery, gone) })
	s.notifyWatchers(Change{Kind: Connected})
	return true
}

func (k *socket) runWriteLoop(pingEvery time.Duration, gone <-chan struct{}) {
	ping := time.NewTicker(pingEvery)
	defer ping.Stop()
	for {
		select {
		case <-gone:
			return
		case <-ping.C:
			k.sendFrame(websocket.PingMessage, []byte("Ping from slacksim"))
		case <-k.out.ready:
			for _, frame := range k.out.takeItems() {
				k.sendFrame(websocket.TextMessage, frame)
			}
		}
	}
}

func (k *socket) sendFrame(kind int, frame []byte) {
	if !k.silent.Load() && k.conn.WriteMessage(kind, frame) != nil {
		_ = k.conn.Close()
	}
}

// readAcks runs without s.mu until the socket closes.
func (s *Server) readAcks(k *socket) {
	pong := k.conn.PingHandler()
	k.conn.SetPingHandler(func(data string) error {
		if k.silent.Load() {
			return nil
		}
		return pong(data)
	})
	for {
		_, frame, err := k.conn.ReadMessage()
		if err != nil {
			return
		}
		var ack struct {
			ID      string          `json:"envelope_id"`
			Payload json.RawMessage `json:"payload"`
		}
		if k.silent.Load() || json.Unmarshal(frame, &ack) != nil {
			continue
		}
		s.mu.Lock()
		if e := s.pending[ack.ID]; e != nil {
			delete(s.pending, ack.ID)
			e.timer.Stop()
			if e.ackPayload != nil {
				e.ackPayload <- ack.Payload
			}
		}
		s.mu.Unlock()
	}
}

// deliverEnvelope sends a new envelope, and reports whether anyone was connected.
func (s *Server) deliverEnvelope(e *envelope) bool {
	if len(s.sockets) == 0 || s.closed {
		s.lost++
		return false
	}
	s.sendAttempt(e)
	return true
}

// sendAttempt gives e to one socket, under a new id, and waits for the ack.
func (s *Server) sendAttempt(e *envelope) {
	delete(s.pending, e.id)
	e.id = s.newID("envelope-")
	s.pending[e.id] = e
	if len(s.sockets) > 0 {
		reason := ""
		if e.attempt > 0 {
			reason = "timeout"
		}
		s.socketCursor++
		s.sockets[s.socketCursor%len(s.sockets)].out.pushItem(fmt.Appendf(make([]byte, 0, len(e.payload)+160),
			`{"envelope_id":"%s","payload":%s,"type":"%s","accepts_response_payload":%t,"retry_attempt":%d,"retry_reason":"%s"}`,
			e.id, e.payload, e.kind, e.ackPayload != nil, e.attempt, reason))
	}
	s.unlessAcked(e, s.cfg.AckTimeout, func() { s.handleAckTimeout(e) })
}

func (s *Server) unlessAcked(e *envelope, d time.Duration, f func()) {
	id := e.id
	e.timer = s.scheduleAfter(d, func() {
		if s.pending[id] == e {
			f()
		}
	})
}

func (s *Server) handleAckTimeout(e *envelope) {
	switch {
	case e.ackPayload != nil:
		delete(s.pending, e.id)
		close(e.ackPayload)
	case e.attempt >= len(s.cfg.Retries):
		delete(s.pending, e.id)
		s.abandonedCount++
	default:
		s.unlessAcked(e, s.cfg.Retries[e.attempt], func() { e.attempt++; s.sendAttempt(e) })
	}
}

// Redeliver sends every event that still waits for its ack again now, without
// waiting for the schedule.
func (s *Server) Redeliver() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.pending)) {
		if e := s.pending[id]; e.ackPayload == nil {
			e.timer.Stop()
			e.attempt++
			s.sendAttempt(e)
		}
	}
}

// Unacked counts the envelopes that wait for an ack, and the events whose
// retries ran out.
func (s *Server) Unacked() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pending) + s.abandonedCount
}

// Lost counts the events that happened while no socket was open.
func (s *Server) Lost() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lost
}

// Sockets counts the open sockets, silent ones too.
func (s *Server) Sockets() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sockets)
}

func encodeDisconnect(reason string) []byte {
	return encodeJSON(object{"type": "disconnect", "reason": reason, "debug_info": object{"host": "slacksim"}})
}

// Disconnect sends every socket a disconnect message, with the reason
// "warning", "refresh_requested" or "link_disabled". A socket gets its share
// of events until the app closes it, or for ten seconds.
func (s *Server) Disconnect(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range s.sockets {
		k.disconnecting = true
		k.out.pushItem(encodeDisconnect(reason))
		s.scheduleAfter(refreshGrace, func() { _ = k.conn.Close() })
	}
}

// DropSockets closes every socket without a disconnect message.
func (s *Server) DropSockets() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range s.sockets {
		_ = k.conn.Close()
	}
	s.sockets = nil
}

// Silence makes the open sockets unresponsive without closing them: they are still assigned
// events, but transmit nothing, not even pings.
func (s *Server) Silence() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range s.sockets {
		k.silent.Store(true)
	}
}
