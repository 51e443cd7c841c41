package state

import (
	"time"

	"github.com/postern/postern/internal/sqlstore"
)

// The tables of a home with several agents.
const (
	AgentBindings sqlstore.Records[AgentBinding] = "agent"         // by name
	SessionAgents sqlstore.Records[SessionAgent] = "agent.session" // by partition of the inbox
)

// An AgentBinding ties the name of one of a home's agents to its conversations.
type AgentBinding struct {
	// Program is the name in the agent's profile, or "".
	Program string `json:"program,omitempty"`
	// InheritsUntil is set for the agent that served the home alone until then.
	InheritsUntil time.Time `json:"inheritsUntil,omitzero"`
}

// A SessionAgent is the agent that a thread has chosen.
type SessionAgent struct {
	Chosen string `json:"chosen"`
	// Served is the agent of the latest turn. SwitchTurn is the turn with which it took over from another.
	Served     string    `json:"served,omitempty"`
	SwitchTurn string    `json:"switchTurn,omitempty"`
	SavedAt    time.Time `json:"savedAt"`
}
