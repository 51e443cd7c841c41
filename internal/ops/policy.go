package ops

import (
	"cmp"
	"context"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/doctor"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
)

type policyResponse struct {
	Digest   string           `json:"digest"`
	Rules    []policy.Rule    `json:"rules"`
	Findings []policy.Finding `json:"findings"`
}

func (h *Service) getPolicy(context.Context, call, none) (policyResponse, error) {
	p := admin.Of(h.Bridge).GetPolicy()
	return policyResponse{p.Digest(), orEmpty(p.Rules()), orEmpty(p.Check())}, nil
}

type explainRequest struct {
	Agent   string         `json:"agent,omitempty"`
	Tool    string         `json:"tool" jsonc:"filled"`
	Args    map[string]any `json:"args,omitempty"`
	Channel string         `json:"channel,omitempty" id:"channel"`
	Thread  string         `json:"thread,omitempty"`
	User    string         `json:"user,omitempty" id:"user"`
	// Dir is the working directory; the agent's, else this process's.
	Dir string `json:"dir,omitempty"`
}

type explanation struct {
	policy.Explanation
	Dir string `json:"dir"`
}

func (h *Service) explainAction(_ context.Context, _ call, in explainRequest) (explanation, error) {
	if in.Tool == "" {
		return explanation{}, Fail(http.StatusBadRequest, "name the tool, such as %s", policy.ToolBash)
	}
	agents, _ := doctor.ListAgentConfigs(h.Bridge) // an invalid file names no directory
	in.Agent = strings.ToLower(in.Agent)
	if allowed := admin.Of(h.Bridge).Routes.ListAllowed(state.Address{Channel: in.Channel}); in.Agent == "" && allowed != nil {
		in.Agent = allowed[0]
	}
	var agent acpchan.Config
	for name, cfg := range agents {
		if strings.EqualFold(name, in.Agent) {
			agent = cfg
		}
	}
	own := cmp.Or(agent.Projects[agent.Channels[in.Channel]], agent.Channels[in.Channel], agent.Dir)
	dir := cmp.Or(in.Dir, own, ".")
	var err error
	if dir[0] == '~' {
		dir, err = policy.ResolveLinks(dir)
	} else {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return explanation{}, statusError{err, http.StatusBadRequest}
	}
	a := policy.Action{Tool: in.Tool, Args: in.Args, Channel: in.Channel, Thread: in.Thread, User: in.User, Dir: dir, Agent: in.Agent}
	return explanation{admin.Of(h.Bridge).GetPolicy().Explain(a, policy.ResolveLinks), dir}, nil
}
