package outboxtest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/postern/postern/outbox"
)

// A fault is what happens to one call of the service.
type fault string

const (
	healthy      fault = ""
	limited      fault = "429"
	revoked      fault = "revoked token"
	failed       fault = "5xx with no effect"
	lostResponse fault = "lost response"
	lateEffect   fault = "effect after the response was lost"
	veryLate     fault = "effect after the reconcile delay"
	slowSuccess  fault = "slow response"
)

var (
	faults   = []fault{limited, revoked, failed, lostResponse, lateEffect, veryLate, slowSuccess}
	errFault = errors.New("injected fault")
)

type postedMessage struct{ key, receipt, body string }

// service is a chat service with no idempotency keys, and scripted faults.
type service struct {
	echo    func(key, receipt string)
	pending sync.WaitGroup

	mu       sync.Mutex
	script   []fault
	messages []*postedMessage
	serial   int
}

func (s *service) nextFault() (f fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.script) > 0 {
		f, s.script = s.script[0], s.script[1:]
	}
	return f
}

func (s *service) runAfter(d time.Duration, fn func()) {
	s.pending.Go(func() { time.Sleep(d); fn() })
}

func (s *service) applyDelivery(d outbox.Delivery) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.Receipt != "" {
		for _, p := range s.messages {
			if p.receipt == d.Receipt {
				p.body = string(d.Body)
			}
		}
		return d.Receipt
	}
	s.serial++
	receipt := strconv.Itoa(s.serial)
	s.messages = append(s.messages, &postedMessage{d.Key, receipt, string(d.Body)})
	// An echo comes during the send, soon after it, or long after it.
	s.runAfter([]time.Duration{0, time.Second, 20 * time.Second}[s.serial%3], func() { s.echo(d.Key, receipt) })
	return receipt
}

func (s *service) Send(ctx context.Context, d *outbox.Delivery) (string, error) {
	switch f := s.nextFault(); f {
	case healthy:
		return s.applyDelivery(*d), nil
	case limited:
		return "", outbox.RetryAfter(errFault, time.Second)
	case revoked:
		return "", outbox.PauseQueue(errFault)
	case lostResponse:
		s.applyDelivery(*d)
	case lateEffect:
		s.runAfter(2*time.Second, func() { s.applyDelivery(*d) })
	case veryLate:
		s.runAfter(12*time.Second, func() { s.applyDelivery(*d) })
	case slowSuccess:
		receipt := s.applyDelivery(*d)
		select {
		case <-time.After(3 * time.Second):
			return receipt, nil
		case <-ctx.Done():
		}
	}
	return "", errFault
}

func (s *service) Find(_ context.Context, d *outbox.Delivery) (string, error) {
	switch s.nextFault() {
	case limited:
		return "", outbox.RetryAfter(errFault, time.Second)
	case failed, lostResponse:
		return "", errFault
	}
	for _, p := range s.listPosted() {
		if p.key == d.Key {
			return p.receipt, nil
		}
	}
	return "", nil
}

func (s *service) removeMessage(_ outbox.Item, receipt string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.messages = slices.DeleteFunc(s.messages, func(p *postedMessage) bool { return p.receipt == receipt })
}

func (s *service) listPosted() (shown []postedMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.messages {
		shown = append(shown, *p)
	}
	return shown
}
