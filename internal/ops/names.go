package ops

import (
	"context"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/jsonc"
)

const maxNames = 50

type namesQuery struct {
	// IDs are people's and channels', joined by commas.
	IDs string `json:"ids"`
}

// resolveNames asks Slack, so no other answer waits for it. It leaves out the ids that have no name.
func (h *Service) resolveNames(ctx context.Context, _ call, in namesQuery) (map[string]string, error) {
	ids := strings.Split(in.IDs, ",")
	if len(ids) > maxNames {
		return nil, Fail(http.StatusBadRequest, "ask for at most %d names at once", maxNames)
	}
	if status, err := h.Bridge.Status(ctx); err != nil || !status.Running {
		return nil, Fail(http.StatusConflict, "names come from Slack, and the connection is not running")
	}
	return h.lookUpNames(ctx, ids), nil
}

func (h *Service) lookUpNames(ctx context.Context, ids []string) map[string]string {
	names := map[string]string{}
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(4)
	for _, typed := range ids {
		lookUp := h.Bridge.UserName
		id, err := jsonc.ID(jsonc.User, typed)
		if err != nil {
			lookUp = admin.Of(h.Bridge).GetChannelName
			if id, err = jsonc.ID(jsonc.Channel, typed); err != nil {
				continue
			}
		}
		asking.Go(func() error {
			if name := lookUp(ctx, id); name != "" && name != id {
				mu.Lock()
				defer mu.Unlock()
				names[id] = name
			}
			return nil
		})
	}
	_ = asking.Wait() // no lookup returns an error
	return names
}
