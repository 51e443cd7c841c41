package ops

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/postern/postern"
)

type usageQuery struct {
	By string `json:"by,omitempty" oneof:"total user channel agent schedule day"`
	ID string `json:"id,omitempty"`
	// Since is a day in UTC. Empty means the first of this month.
	Since string `json:"since,omitempty"`
}

func (h *Service) getUsage(ctx context.Context, _ call, in usageQuery) (report postern.UsageReport, err error) {
	q := postern.UsageQuery{By: in.By, ID: in.ID}
	if in.Since != "" {
		if q.Since, err = time.Parse(time.DateOnly, in.Since); err != nil {
			return report, Fail(http.StatusBadRequest, "invalid since %.40q: expected a date such as 2030-01-31", in.Since)
		}
	}
	if report, err = h.Bridge.Usage(ctx, q); errors.Is(err, postern.ErrInvalidUsageQuery) {
		err = statusError{err, http.StatusBadRequest}
	}
	return report, err
}
