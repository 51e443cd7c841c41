package routing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// refreshInterval is how often a turn renews the retention of an unchanged choice.
const refreshInterval = 24 * time.Hour

// A Service routes threads. Until Bind has committed, every thread has the agent "". All fields are required.
type Service struct {
	Txn      *txn.Manager
	Delivery *delivery.Service
	Rules    config.Source

	routes atomic.Pointer[routes]
}

type routes struct {
	*Table
	// heir keeps the sessions that the home had before heirUntil, when it had one agent.
	heir      string
	heirUntil time.Time
}

// Bind stores which program each name stands for, and starts to route by table when u commits. programs holds the
// name in each agent's profile. It fails if a name or the home is bound to another program.
func (s *Service) Bind(u *txn.UnitOfWork, table *Table, programs map[string]string) error {
	next := &routes{Table: table}
	bindings := map[string]state.AgentBinding{}
	for _, record := range state.AgentBindings.List(u.Tx, "") {
		bindings[record.Key] = record.Value
	}
	if home, isBound := state.HomeBindings.Get(u.Tx, state.HomeBindingKey); isBound && len(bindings) == 0 {
		names := table.ListNames()
		if i := slices.IndexFunc(names, func(name string) bool { return programs[name] == home.Agent || name == home.Agent }); i >= 0 {
			bindings[names[i]] = state.AgentBinding{InheritsUntil: u.Now()}
		} else if home.Agent != "" {
			return fmt.Errorf(`this home holds the conversations of the agent %q, which is not among its agents; list it, and if its command does not show that name, add "name": %[1]q`, home.Agent)
		}
	}
	for _, name := range table.names {
		binding := bindings[name]
		if binding.Program != "" && programs[name] != "" && binding.Program != programs[name] {
			return fmt.Errorf("the agent %q holds the conversations of %q, not %q; so that it inherits none, give it another name", name, binding.Program, programs[name])
		} else if binding.Program == "" {
			binding.Program = programs[name]
			state.AgentBindings.Set(u.Tx, name, binding, 0)
		}
		if !binding.InheritsUntil.IsZero() {
			next.heir, next.heirUntil = name, binding.InheritsUntil
		}
	}
	u.OnCommit(func() { s.routes.Store(next) })
	return nil
}

// GetTable returns the table in force, or nil if the home has one agent.
func (s *Service) GetTable() *Table {
	if r := s.routes.Load(); r != nil {
		return r.Table
	}
	return nil
}

// GetScope returns what distinguishes the sessions and stored values of agent from those of the others, or "".
func (s *Service) GetScope(agent string) string {
	if r := s.routes.Load(); r == nil || agent == "" || agent == r.heir {
		return ""
	}
	return "@" + agent
}

// ListAllowed returns the agents that may serve a conversation, with its default first, or nil if the home has one agent.
func (s *Service) ListAllowed(to state.Address) []string {
	table := s.GetTable()
	if table == nil {
		return nil
	}
	return table.ListAllowed(to.Channel, to.DM && slices.Contains(s.Rules.Cached().AllowFrom, to.User))
}

// loadChoice returns the stored choice of a session, and the agent that is to serve it now.
func (s *Service) loadChoice(tx *sqlstore.Tx, session string, to state.Address) (choice state.SessionAgent, agent string) {
	choice, isStored := state.SessionAgents.Get(tx, session)
	if r := s.routes.Load(); !isStored && r.heir != "" {
		if thread, ok := state.Threads.Get(tx, to.Partition()); ok && thread.StartedAt.Before(r.heirUntil) {
			choice.Chosen, choice.Served = r.heir, r.heir
		}
	}
	allowed := s.ListAllowed(to)
	if slices.Contains(allowed, choice.Chosen) {
		return choice, choice.Chosen
	}
	return choice, allowed[0]
}

// GetAgent returns the agent that is to serve a session's next turn, or "" if the home has one agent.
func (s *Service) GetAgent(tx *sqlstore.Tx, session string, to state.Address) (agent string) {
	if s.routes.Load() != nil {
		_, agent = s.loadChoice(tx, session, to)
	}
	return agent
}

// ErrNotAllowed is wrapped by RouteTurn's error for a job whose agent may not serve its channel.
var ErrNotAllowed = errors.New("is not among the agents of this channel")

// RouteTurn returns the agent of the turn at to, and stores it as the session's choice. isSwitched
// reports whether another agent served the session's previous turn.
func (s *Service) RouteTurn(ctx context.Context, session string, to state.Address) (agent string, isSwitched bool, err error) {
	if s.routes.Load() == nil {
		return "", false, nil
	}
	required := ""
	if to.Schedule != "" && to.Agent != "" {
		if required = to.Agent; !slices.Contains(s.ListAllowed(to), required) {
			return "", false, fmt.Errorf("the agent %q %w", required, ErrNotAllowed)
		}
	}
	var stored state.SessionAgent
	var isCurrent bool
	load := func(tx *sqlstore.Tx) error {
		stored, agent = s.loadChoice(tx, session, to)
		agent = cmp.Or(required, agent)
		isCurrent = stored.Chosen == agent && stored.Served == agent && tx.Now().Sub(stored.SavedAt) < refreshInterval
		isSwitched = stored.Served != "" && stored.Served != agent || stored.SwitchTurn == to.Turn
		return nil
	}
	if err = s.Txn.DB.View(ctx, load); err != nil || isCurrent {
		return agent, isSwitched, err
	}
	err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		_ = load(u.Tx) // it returns nil
		if stored.Chosen != "" && stored.Chosen != agent && required == "" {
			s.Delivery.Notify(u, to, "agent/"+to.Turn, "The agent %s is no longer offered here, so %s takes over, with only the messages of this thread.", stored.Chosen, agent)
		}
		next := state.SessionAgent{Chosen: agent, Served: agent, SavedAt: u.Now()}
		if isSwitched {
			next.SwitchTurn = to.Turn
		}
		state.SessionAgents.Set(u.Tx, session, next, state.ThreadRetention+refreshInterval)
		return nil
	})
	return agent, isSwitched, err
}

// RunCommand serves "!agent": it lists the agents of the call's conversation, or chooses the one in its argument.
func (s *Service) RunCommand(ctx context.Context, call state.CommandCall) (response string, err error) {
	err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		allowed := s.ListAllowed(call.Address)
		choice, current := s.loadChoice(u.Tx, call.Session, call.Address)
		name := strings.ToLower(strings.Trim(call.Args, "`"))
		if !slices.Contains(allowed, name) {
			if response = "Say !agent and one of these:"; name != "" {
				response = fmt.Sprintf("There is no agent %.80q here. %s", call.Args, response)
			}
			for _, name := range allowed {
				if response += "\n" + name; name == current {
					response += " (current)"
				}
			}
			return nil
		}
		choice.Chosen, choice.SavedAt = name, u.Now()
		state.SessionAgents.Set(u.Tx, call.Session, choice, state.ThreadRetention+refreshInterval)
		u.Record(txn.NewEntry(audit.Command, call.Address, audit.Data{Name: call.Name, Outcome: "chose " + name, Agent: name}))
		if response = "This thread's agent is " + name + "."; choice.Served != "" && choice.Served != name {
			response += " It sees the messages here, but not the session or the files of " + choice.Served + "."
		}
		return nil
	})
	return response, err
}
