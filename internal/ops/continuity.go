package ops

import (
	"context"
	"net/http"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/journal"
)

// Restore is the state of the latest restore.
type Restore struct {
	Unconfirmed bool   `json:"unconfirmed"`
	Reason      string `json:"reason,omitempty"`
	ConfirmedBy string `json:"confirmedBy,omitempty"`
	// Admitted is whom a confirmation would admit.
	Admitted Admitted `json:"admitted"`
}

func (h *Service) getRestore(ctx context.Context, _ call, _ none) (Restore, error) {
	restore, err := admin.Of(h.Bridge).Guard.FindRestore(ctx)
	return Restore{restore.NeedsConfirmation(), restore.Reason, restore.ConfirmedBy, listAdmitted(h.Bridge.Access())}, err
}

func (h *Service) confirmRestore(ctx context.Context, c call, _ none) (okResponse, error) {
	return toResponse(admin.Of(h.Bridge).ConfirmRestore(ctx, c.Name))
}

type lossAcceptance struct {
	Reason string `json:"reason"`
}

func (h *Service) acceptJournalLoss(ctx context.Context, c call, in lossAcceptance) (journal.Head, error) {
	lost, err := admin.Of(h.Bridge).AcceptJournalLoss(ctx, c.Name, in.Reason)
	if err != nil {
		err = statusError{err, http.StatusConflict}
	}
	return lost, err
}
