package ops

import (
	"context"
	"errors"
	"net/http"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/doctor"
	"github.com/postern/postern/internal/update"
	"github.com/postern/postern/internal/version"
)

type checkTarget struct {
	Target string `json:"target,omitempty" oneof:"all home slack agent"`
}

type checksResponse struct {
	OK     bool           `json:"ok"`
	Checks []doctor.Check `json:"checks"`
}

func (h *Service) runChecks(ctx context.Context, _ call, in checkTarget) (checksResponse, error) {
	checks := doctor.Run(ctx, h.Dir, h.Bridge, in.Target)
	return checksResponse{doctor.Healthy(checks), checks}, nil
}

type updateState struct {
	Current string         `json:"current"`
	Last    *update.Result `json:"last,omitempty"`
}

func (h *Service) getUpdateState(context.Context, call, none) (updateState, error) {
	last, err := update.Last(h.Dir)
	return updateState{version.Version, last}, err
}

func (h *Service) checkUpdate(ctx context.Context, _ call, _ none) (update.Release, error) {
	release, err := update.Check(ctx, h.Dir)
	if err != nil {
		err = statusError{err, http.StatusBadGateway}
	}
	return release, err
}

func (h *Service) startUpdate(ctx context.Context, c call, _ none) (update.Release, error) {
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "an update", "requested"); err != nil {
		return update.Release{}, err
	}
	release, err := update.Start(ctx, h.Dir)
	if err != nil && !errors.Is(err, update.ErrCurrent) {
		return release, statusError{err, http.StatusConflict}
	}
	return release, nil
}
