// Package apphome shows each person their own approvals, turns, jobs and usage in the app's Home tab.
package apphome

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/schedule"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/internal/usage"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const (
	actionStop    = "postern_home_stop"
	actionRefresh = "postern_home_refresh"

	// maxUpdates bounds the tabs that are being published. Further requests are dropped.
	maxUpdates     = 100
	publishTimeout = 2 * time.Minute
)

// Slack is the part of *slackio.Client that the Home tab uses.
type Slack interface {
	Author(ctx context.Context, user string) gate.Message
	Members(ctx context.Context, channel string) ([]string, error)
	PublishHome(ctx context.Context, user string, parts []json.RawMessage) error
}

// A Service publishes Home tabs. Its exported fields are required.
type Service struct {
	Txn       *txn.Manager
	Approvals *approvals.Service
	Schedules *schedule.Service
	Usage     *usage.Service
	Slack     Slack
	Rules     config.Source
	Tasks     *background.Tasks
	Log       *slog.Logger
	// GetRestore returns the latest restore, or the zero value.
	GetRestore func() state.Restore

	mu      sync.Mutex
	updates map[string]*update // by user
}

// An update is a tab that is being published.
type update struct {
	isDue  bool   // it must be published once more
	notice string // for that time
}

// Publish updates user's tab in the background, with notice at its top if that is not empty.
func (s *Service) Publish(user, notice string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := s.updates[user]; running != nil {
		running.isDue, running.notice = true, cmp.Or(notice, running.notice)
		return
	} else if len(s.updates) >= maxUpdates {
		return
	} else if s.updates == nil {
		s.updates = map[string]*update{}
	}
	s.updates[user] = &update{true, notice}
	s.Tasks.Go(func(ctx context.Context) {
		for notice, isDue := s.takeUpdate(user); isDue; notice, isDue = s.takeUpdate(user) {
			background.LogIfError(ctx, s.Log, "cannot publish a Home tab", s.publishNow(ctx, user, notice))
		}
	})
}

func (s *Service) takeUpdate(user string) (notice string, isDue bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := *s.updates[user]
	if *s.updates[user] = (update{}); !due.isDue {
		delete(s.updates, user)
	}
	return due.notice, due.isDue
}

func (s *Service) publishNow(ctx context.Context, user, notice string) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	t := &tab{Service: s, user: user, isMember: map[string]bool{}}
	if err := t.renderSections(ctx, notice); err != nil {
		return err
	}
	return s.Slack.PublishHome(ctx, user, t.parts)
}

// HandleClick handles a click in a Home tab, and publishes the tab again.
func (s *Service) HandleClick(ctx context.Context, click *slackio.Click) {
	var err error
	switch {
	case click.Action == actionStop:
		err = s.stopTurn(ctx, click.User, click.Value)
	case click.Action != actionRefresh && !s.Rules.Current().IsSuspended(s.GetRestore(), click.User):
		err = s.Approvals.HandleClick(ctx, click)
	}
	notice := ""
	if err != nil {
		notice = "Nothing changed: " + s.Txn.Journal.Sanitize(err.Error()) + "."
	}
	s.Publish(click.User, notice)
}

// stopTurn stops the running turn with that id, if it is user's.
func (s *Service) stopTurn(ctx context.Context, user, id string) error {
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		item, _ := u.Inbox().Get(id)
		message, err := state.DecodeInboxMessage(item.Body)
		if item.State != outbox.Active || err != nil || message.Address.User != user {
			return errors.New("that turn is no longer running")
		}
		u.AllowJournalFailure()
		u.Record(txn.NewEntry(audit.Command, message.Address, audit.Data{Name: "stop", Outcome: "ran"}))
		delivery.Withdraw(u, id, "the turn was stopped")
		u.RequestStop(item)
		return nil
	})
}
