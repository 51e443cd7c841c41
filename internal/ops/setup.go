package ops

import (
	"context"
	"net/http"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/setup"
)

// progress says which steps of the set-up are done.
type progress struct {
	Features []setup.Feature `json:"features"`
	Tokens   bool            `json:"tokens"`
	Owners   []string        `json:"owners"`
}

func (h *Service) getSetupProgress(context.Context, call, none) (progress, error) {
	dir, err := home.Find(h.Dir.Path()) // .env may have changed since the start
	if err != nil {
		return progress{}, err
	}
	tokens := dir.Getenv(setup.BotToken) != "" && dir.Getenv(setup.AppToken) != ""
	return progress{setup.Features(), tokens, orEmpty(h.Bridge.Access().AllowFrom)}, nil
}

type app struct {
	Name     string   `json:"name,omitempty"`
	Features []string `json:"features,omitempty"`
}

type link struct {
	Link string `json:"link"`
}

func (h *Service) getManifestLink(_ context.Context, _ call, in app) (link, error) {
	address, err := setup.ManifestLink(in.Name, in.Features...)
	if err != nil {
		err = statusError{err, http.StatusBadRequest}
	}
	return link{address}, err
}

// tokens are Slack's. An empty one stays as it is.
type tokens struct {
	Bot string `json:"bot,omitempty"`
	App string `json:"app,omitempty"`
}

func (tokens) describeFormat() string { return `{"bot": "xoxb-…", "app": "xapp-…"}` }

func (h *Service) setTokens(ctx context.Context, c call, in tokens) (okResponse, error) {
	if in == (tokens{}) {
		return okResponse{}, Fail(http.StatusBadRequest, "give the bot token, the app token, or both")
	}
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "a Slack token", "submitted"); err != nil {
		return okResponse{}, err
	}
	if err := setup.SaveTokens(ctx, h.Dir, in.Bot, in.App); err != nil {
		return okResponse{}, Fail(http.StatusBadRequest, "%w; nothing was changed", err)
	}
	return okResponse{true}, nil
}

type ownerRequest struct {
	User string `json:"user" id:"user"`
}

// setOwner names only the first, so that a repeated set-up adds nobody.
func (h *Service) setOwner(ctx context.Context, c call, in ownerRequest) (okResponse, error) {
	if in.User == "" {
		return okResponse{}, Fail(http.StatusBadRequest, "give a member's id, such as U012AB3CD")
	}
	unlock, err := lockHome(ctx, h.Dir)
	if err != nil {
		return okResponse{}, err
	}
	defer unlock()
	file := gate.AccessFile(h.Dir.Path(home.Access))
	switch now, err := file.Load(); {
	case err != nil:
		return toResponse(err)
	case len(now.AllowFrom) > 0:
		return okResponse{}, Fail(http.StatusConflict, "this home has an owner; add others with: postern access allow USER_ID")
	}
	if err := h.checkAccessIsWritable(); err != nil {
		return okResponse{}, err
	}
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "the owner", "set to "+in.User); err != nil {
		return okResponse{}, err
	}
	return toResponse(file.Allow(in.User, ""))
}
