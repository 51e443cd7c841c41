package postern

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/internal/routing"
	"github.com/postern/postern/internal/usage"
)

// A Router is a [Service] made of named agents, which share one Slack app. Each thread is served
// by its channel's default agent until a person chooses another with "!agent NAME".
//
// [Thread.Agent] has the name, and rules match it with "agent". An agent sees neither the
// [Thread.Session] nor the stored values of another. An agent that served the home alone keeps its own.
//
// Set the fields before [Bridge.Run].
type Router struct {
	// Agents holds the agents by name: up to 64 letters, digits, hyphens or underscores, in any
	// letter case. The Router starts and closes each one that is a [Service].
	Agents map[string]Agent
	// Profiles declares the profiles of the agents that are not a Service, by their key in Agents.
	Profiles map[string]Profile
	// Default serves the conversations that Channels does not list. Empty means
	// Settings.DefaultAgent, or else the only agent.
	Default string
	// Channels lists the agents of a channel, by its id; the first is its default. A listed agent other
	// than Default is offered only there and in the owners' DMs. Nil means Settings.ChannelAgents.
	Channels map[string]AgentNames

	agents   map[string]Agent // by stored name
	services []Service        // that have started
}

// AgentNames is a list of the names of agents. In JSON, one name may stand for the list.
type AgentNames []string

// UnmarshalJSON accepts a string or an array of strings.
func (n *AgentNames) UnmarshalJSON(data []byte) error {
	var name string
	if json.Unmarshal(data, &name) == nil {
		*n = AgentNames{name}
	} else if json.Unmarshal(data, (*[]string)(n)) != nil {
		return errors.New("expected the name of an agent, or a list of names")
	}
	return nil
}

// routedProfiles is the part of a Router's Profile that only the bridge reads.
type routedProfiles struct {
	table    *routing.Table
	profiles map[string]Profile // by stored name
}

// Validate returns an error that names the value if a name is invalid or unknown, given the bridge's settings.
func (r *Router) Validate(settings Settings) error {
	_, err := r.newTable(settings)
	return err
}

func (r *Router) newTable(settings Settings) (*routing.Table, error) {
	channels := r.Channels
	if channels == nil {
		channels = settings.ChannelAgents
	}
	table, err := routing.NewTable(slices.Sorted(maps.Keys(r.Agents)), cmp.Or(r.Default, settings.DefaultAgent), channels)
	if err != nil {
		return nil, err
	}
	for i, budget := range settings.Budgets {
		if budget.By != usage.ByAgent || budget.ID == "" {
			continue
		} else if _, err := table.FindName(budget.ID); err != nil {
			return nil, fmt.Errorf("budgets[%d]: %w", i, err)
		}
	}
	return table, nil
}

// Start starts the agents that are a [Service]. The bridge calls it. It returns the errors of
// [Router.Validate], or the first error of an agent, after closing those that have started.
func (r *Router) Start(ctx context.Context, b *Bridge) (Profile, error) {
	table, err := r.newTable(b.Settings())
	if err != nil {
		return Profile{}, err
	}
	routed := &routedProfiles{table, map[string]Profile{}}
	r.agents = map[string]Agent{}
	for _, key := range slices.Sorted(maps.Keys(r.Agents)) {
		name, _ := table.FindName(key) // the table has every key
		agent, profile := r.Agents[key], r.Profiles[key]
		switch service := agent.(type) {
		case nil, *Router:
			err = errors.New("it is nil, or itself a Router")
		case Service:
			if profile, err = service.Start(context.WithValue(ctx, agentNameKey{}, name), b); err == nil {
				r.services = append(r.services, service)
			}
		}
		if err != nil {
			return Profile{}, errors.Join(fmt.Errorf("the agent %q: %w", name, err), r.Close())
		}
		r.agents[name], routed.profiles[name] = agent, profile
	}
	return Profile{AsksFirst: b.options.profile.AsksFirst, Verbs: routed.mergeVerbs(), routed: routed}, nil
}

type agentNameKey struct{}

// GetAgentName returns the name under which a [Router] starts a [Service], given the context of its Start, or "".
func GetAgentName(ctx context.Context) string {
	name, _ := ctx.Value(agentNameKey{}).(string)
	return name
}

// Close closes the agents that Start has started, and returns their errors. The bridge calls it.
func (r *Router) Close() (err error) {
	for _, service := range r.services {
		err = errors.Join(err, service.Close())
	}
	r.services = nil
	return err
}

// Serve passes t to the agent that [Thread.Agent] names. The bridge calls it.
func (r *Router) Serve(ctx context.Context, t *Turn) error {
	agent := r.agents[t.handle.Address().Agent]
	if agent == nil {
		return errors.New("the Router was not started; pass it to Open, or call its Start from the agent that wraps it, and return that Profile")
	}
	return agent.Serve(ctx, t)
}

// mergeVerbs returns one Verb for each name that an agent declares. It has the restrictions of all
// that share the name, and runs that of the thread's agent.
func (p *routedProfiles) mergeVerbs() (merged []Verb) {
	for _, agent := range p.table.ListNames() {
		for _, verb := range p.profiles[agent].Verbs {
			hasName := func(v Verb) bool { return v.Name == verb.Name }
			if i := slices.IndexFunc(merged, hasName); i >= 0 {
				merged[i].Admin, merged[i].Confirm = merged[i].Admin || verb.Admin, merged[i].Confirm || verb.Confirm
				continue
			}
			verb.Run = func(ctx context.Context, c Call) (string, error) {
				verbs := p.profiles[c.Agent].Verbs
				if i := slices.IndexFunc(verbs, hasName); i >= 0 {
					return verbs[i].Run(ctx, c)
				}
				return fmt.Sprintf("The agent %s has no !%s.", c.Agent, verb.Name), nil
			}
			merged = append(merged, verb)
		}
	}
	return merged
}

// getPrograms returns the name in each agent's profile.
func (p *routedProfiles) getPrograms() map[string]string {
	programs := map[string]string{}
	for name, profile := range p.profiles {
		programs[name] = profile.Name
	}
	return programs
}

// doesAskFirst returns Profile.AsksFirst of the agent with that name, which is empty without a Router.
func (b *Bridge) doesAskFirst(agent string) bool {
	profile := b.profile.Load()
	if profile.routed != nil && agent != "" {
		return profile.routed.profiles[agent].AsksFirst
	}
	return profile.AsksFirst
}

// checkAgent returns an error unless the agent with that name may serve channel. A bridge that runs no Router goes by its settings.
func (b *Bridge) checkAgent(typed, channel string) (err error) {
	table := b.routes.GetTable()
	if table == nil {
		var listed map[string]json.RawMessage
		if json.Unmarshal(b.settings.Agents, &listed) != nil {
			return fmt.Errorf("there is no agent %+.80q, since this home does not name several; leave the agent out", typed)
		}
		if table, err = routing.NewTable(slices.Collect(maps.Keys(listed)), b.settings.DefaultAgent, b.settings.ChannelAgents); err != nil {
			return err
		}
	}
	name, err := table.FindName(typed)
	if allowed := table.ListAllowed(channel, false); err == nil && !slices.Contains(allowed, name) {
		err = fmt.Errorf("the agent %q is not among those of %s: %s", name, channel, strings.Join(allowed, ", "))
	}
	return err
}
