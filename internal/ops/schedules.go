package ops

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/schedule"
)

// DefaultJobLimit is the page size of GET schedules.
const DefaultJobLimit = 200

// A JobRequest is a postern.Job whose At is text: RFC 3339, or a date and time in Zone.
type JobRequest struct {
	Name    string `json:"name"`
	Prompt  string `json:"prompt"`
	Cron    string `json:"cron,omitempty"`
	At      string `json:"at,omitempty"`
	Zone    string `json:"zone,omitempty"`
	Channel string `json:"channel"`
	User    string `json:"user"`
	Agent   string `json:"agent,omitempty"`
}

func (h *Service) getSchedules(c call) postern.Schedules {
	return h.Bridge.Schedules().WithActor(approvals.NewOperatorVoter(c.Name).ID)
}

func classifyJobError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, postern.ErrInvalidJob):
		return statusError{err, http.StatusBadRequest}
	case errors.Is(err, postern.ErrUnknownJob):
		return statusError{err, http.StatusNotFound}
	}
	return statusError{err, http.StatusConflict}
}

func (h *Service) listJobs(ctx context.Context, c call, in postern.JobQuery) ([]postern.JobStatus, error) {
	in.Limit = cmp.Or(in.Limit, DefaultJobLimit)
	return h.getSchedules(c).List(ctx, in)
}

func (h *Service) addJob(ctx context.Context, c call, in JobRequest) (job postern.JobStatus, err error) {
	at, err := schedule.ParseTime(in.At, in.Zone)
	if err == nil {
		job, err = h.getSchedules(c).Add(ctx, postern.Job{Name: in.Name, Prompt: in.Prompt, Cron: in.Cron, At: at, Zone: in.Zone, Channel: in.Channel, User: in.User, Agent: in.Agent})
	}
	return job, classifyJobError(err)
}

// newJobOperation adapts a method of postern.Schedules that takes the name in the path.
func newJobOperation(route, summary string, apply func(postern.Schedules, context.Context, string) error) Operation {
	return newOperation(route, Admin, summary, func(h *Service, ctx context.Context, c call, _ none) (okResponse, error) {
		err := apply(h.getSchedules(c), ctx, c.args[0])
		return okResponse{err == nil}, classifyJobError(err)
	})
}
