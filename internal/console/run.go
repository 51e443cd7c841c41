package console

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
)

// pollInterval is how often a process that does not serve the API polls the one that does.
const pollInterval = 500 * time.Millisecond

// Run is Bridge.Run plus the API. One process of a home serves the API; the others stop and start with it, and
// take over when it exits.
//
// It fails if the API cannot be served as configured. If only the automatically chosen port is in use, it serves
// Slack and waits for the port.
func Run(ctx context.Context, h *ops.Service, listen endpoint.Listen) error {
	leave, err := endpoint.Join(h.Dir)
	if err != nil {
		return err
	}
	defer leave()
	leader, _ := endpoint.Find(h.Dir) // without one, nobody has stopped it
	r := &runner{home: h, listen: listen, stopped: leader.Stopped}
	if err = r.tryServeAPI(leader.Stopped); err != nil && !errors.Is(err, errKeptPort) {
		return err
	}
	r.logOnce(err)
	if leader.Stopped {
		h.Bridge.Logger().Warn("an operator has stopped this home's connection; start it with: postern start")
	}
	h.Connection.Changed = func(stopped bool) {
		if s := r.server.Load(); s != nil {
			s.publishStopped(stopped)
		}
	}
	following, end := context.WithCancel(ctx)
	var follower sync.WaitGroup
	follower.Go(func() { r.followLeader(following) })
	defer func() {
		end()
		follower.Wait()
		if s := r.server.Load(); s != nil {
			s.Close()
		}
	}()
	return h.Connection.Run(ctx, leader.Stopped)
}

type runner struct {
	home      *ops.Service
	listen    endpoint.Listen
	server    atomic.Pointer[Server]
	stopped   bool // as the serving process last reported
	complaint string
}

func (r *runner) tryServeAPI(stopped bool) error {
	if r.listen.Off {
		return nil
	}
	s, err := Start(r.home, r.listen, stopped)
	if s != nil {
		r.server.Store(s)
		r.home.Bridge.Logger().Info("the console is up; sign in with: postern console", "url", s.URL())
	}
	return err
}

func (r *runner) followLeader(ctx context.Context) {
	for r.server.Load() == nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
		}
		leader, err := endpoint.Find(r.home.Dir)
		if err == nil && leader.Stopped != r.stopped {
			r.stopped = leader.Stopped
			err = r.home.Connection.Set(ctx, r.stopped)
		} else if errors.Is(err, endpoint.ErrNotServed) {
			err = r.tryServeAPI(r.home.Connection.Stopped())
		}
		if ctx.Err() == nil {
			r.logOnce(err)
		}
	}
}

// logOnce logs each distinct error once.
func (r *runner) logOnce(err error) {
	if err != nil && err.Error() != r.complaint {
		r.complaint = err.Error()
		r.home.Bridge.Logger().Error(r.complaint)
	}
}
