package database

import (
	"context"
	"errors"
	"sync"
)

// Pool holds idle connections. It returns the most recently used one, whose pages are cached and mapped.
type Pool struct {
	available chan struct{} // one value for each element of idle
	mu        sync.Mutex
	idle      []*Conn
}

// NewPool returns an empty pool for up to size connections.
func NewPool(size int) *Pool { return &Pool{available: make(chan struct{}, size)} }

// Release clears the error of d, and adds d to the pool.
func (p *Pool) Release(d *Conn) {
	d.Err = nil
	p.mu.Lock()
	p.idle = append(p.idle, d)
	p.mu.Unlock()
	p.available <- struct{}{}
}

// Acquire waits for an idle connection, or returns the error of ctx.
func (p *Pool) Acquire(ctx context.Context) (*Conn, error) {
	select {
	case <-p.available:
		return p.popIdle(), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// TryAcquire returns an idle connection, or nil if there is none.
func (p *Pool) TryAcquire() *Conn {
	select {
	case <-p.available:
		return p.popIdle()
	default:
		return nil
	}
}

func (p *Pool) popIdle() *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return d
}

// Close closes the idle connections.
func (p *Pool) Close() (err error) {
	for d := p.TryAcquire(); d != nil; d = p.TryAcquire() {
		err = errors.Join(err, d.Close())
	}
	return err
}
