package outbox

import (
	"context"
	"errors"
	"sync"
)

// Echo reports that the message with key was observed at the service with receipt. It reconciles a
// lost response without a read, and detects a late duplicate. An unknown key is ignored. It
// returns the error of [Store.Confirm].
func (c *Courier) Echo(ctx context.Context, key, receipt string) error {
	if c.echoes.absorbEcho(key, receipt) {
		return nil
	}
	stored, err := c.worker.Store.Confirm(ctx, key, receipt)
	switch {
	case errors.Is(err, ErrNotFound):
	case err != nil:
		return err
	case stored.Receipt != receipt && c.opts.Duplicate != nil:
		c.opts.Duplicate(stored, receipt)
	case stored.State != Done:
		c.Wake()
	}
	return nil
}

const maxCachedEchoes = 2048

// echoCache avoids a store write for the usual echo: that of a send which is running in this
// process or has just succeeded.
type echoCache struct {
	mu            sync.Mutex
	sending       map[string]string // key → the echo seen so far
	recent, older map[string]string // key → receipt
}

func (e *echoCache) beginSend(key string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.sending == nil {
		e.sending = map[string]string{}
	}
	e.sending[key] = ""
}

// endSend records receipt, and returns the echo that arrived during the send.
func (e *echoCache) endSend(key, receipt string) (echo string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	echo = e.sending[key]
	delete(e.sending, key)
	if receipt != "" {
		if e.recent == nil || len(e.recent) >= maxCachedEchoes {
			e.older, e.recent = e.recent, map[string]string{}
		}
		e.recent[key] = receipt
	}
	return echo
}

func (e *echoCache) absorbEcho(key, receipt string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.recent[key] == receipt || e.older[key] == receipt {
		return true
	}
	echo, sending := e.sending[key]
	if sending && echo == "" {
		e.sending[key], echo = receipt, receipt
	}
	return echo == receipt
}
