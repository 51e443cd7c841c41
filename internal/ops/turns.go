package ops

import (
	"context"

	"github.com/postern/postern/internal/admin"
)

func (h *Service) listTurns(ctx context.Context, _ call, _ none) ([]admin.RunningTurn, error) {
	return admin.Of(h.Bridge).ListRunningTurns(ctx)
}

type turnReference struct {
	ID string `json:"id"`
}

func (h *Service) stopTurn(ctx context.Context, c call, in turnReference) (okResponse, error) {
	return toResponse(admin.Of(h.Bridge).StopTurn(ctx, in.ID, c.Name))
}
