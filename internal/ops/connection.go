package ops

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
)

// A Connection runs a bridge, and lets operators stop and start it.
type Connection struct {
	// Changed, if set before Run, is told when the connection is stopped or started.
	Changed func(stopped bool)

	bridge  *postern.Bridge
	wishes  chan connectionRequest
	ended   chan struct{}
	stopped atomic.Bool
}

type connectionRequest struct {
	stop   bool
	result chan error
}

func newConnection(b *postern.Bridge) *Connection {
	return &Connection{Changed: func(bool) {}, bridge: b, wishes: make(chan connectionRequest), ended: make(chan struct{})}
}

// Stopped reports whether an operator has stopped it.
func (c *Connection) Stopped() bool { return c.stopped.Load() }

// Set stops or starts the connection, and returns once that is done.
func (c *Connection) Set(ctx context.Context, stop bool) error {
	w := connectionRequest{stop, make(chan error, 1)}
	for wishes := c.wishes; ; wishes = nil {
		select {
		case wishes <- w:
		case err := <-w.result:
			return err
		case <-c.ended:
			return postern.ErrShutdown
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Run is Bridge.Run, and returns its error. If a start that an operator requested fails, that operator gets the
// error, and Run continues with the connection stopped.
func (c *Connection) Run(ctx context.Context, stopped bool) error {
	defer close(c.ended)
	c.stopped.Store(stopped)
	for {
		var starters []connectionRequest
		for c.Stopped() {
			select {
			case <-ctx.Done():
				return nil
			case w := <-c.wishes:
				if w.stop {
					w.result <- nil
				} else {
					starters = append(starters, w)
					c.setStopped(false)
				}
			}
		}
		if err := c.runBridge(ctx, starters); err != nil || !c.Stopped() {
			return err
		}
	}
}

func (c *Connection) setStopped(stopped bool) {
	c.stopped.Store(stopped)
	c.Changed(stopped)
}

// runBridge calls Bridge.Run once. It responds to each start request once the bridge is ready or has failed.
func (c *Connection) runBridge(ctx context.Context, starters []connectionRequest) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- c.bridge.Run(ctx) }()
	asked := starters != nil
	tell := func(err error) {
		for _, w := range starters {
			w.result <- err
		}
		starters = nil
	}
	for {
		var look <-chan time.Time
		if starters != nil {
			look = time.After(10 * time.Millisecond)
		}
		select {
		case <-look:
			if status, _ := c.bridge.Status(ctx); status.Running {
				asked = false
				tell(nil)
			}
		case err := <-result:
			if !asked || err == nil {
				return err
			}
			c.bridge.Logger().Error("the connection did not start", "error", err)
			c.setStopped(true)
			tell(err)
			return nil
		case w := <-c.wishes:
			if !w.stop {
				starters = append(starters, w)
				continue
			}
			c.setStopped(true)
			cancel()
			tell(postern.ErrShutdown)
			w.result <- <-result
			return nil
		}
	}
}

var errNoAgent = Fail(http.StatusConflict, "no process serves an agent from this home; start one with postern acp, postern claude or postern service start")

func (h *Service) startConnection(ctx context.Context, c call, _ none) (okResponse, error) {
	if h.Connection == nil {
		return okResponse{}, errNoAgent
	}
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "connection", "started"); err != nil {
		return okResponse{}, err
	}
	return toResponse(h.Connection.Set(ctx, false))
}

func (h *Service) stopConnection(ctx context.Context, c call, _ none) (okResponse, error) {
	if h.Connection == nil {
		return okResponse{}, errNoAgent
	}
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "connection", "stopped"); err != nil {
		h.Bridge.Logger().Error("stopping without a record in the journal", "operator", c.Name, "error", err)
	}
	return toResponse(h.Connection.Set(context.WithoutCancel(ctx), true))
}
