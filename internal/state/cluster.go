package state

import (
	"time"

	"github.com/postern/postern/gate"
)

// A HomeBinding ties a home to one Slack bot and one agent.
type HomeBinding struct {
	Team  string `json:"Team"`
	Bot   string `json:"Bot"`
	Agent string `json:"Agent"`
}

// A SignalKind selects the handler of a Signal.
type SignalKind string

// The kinds of Signal.
const (
	SignalStop        SignalKind = "stop"   // Key is a turn
	SignalEdit        SignalKind = "edit"   // Key is a turn
	SignalWake        SignalKind = "nudge"  // Key has subscribers
	SignalCommand     SignalKind = "verb"   // run the agent's Command
	SignalInteraction SignalKind = "answer" // Key is a question, and Ciphertext an interaction with it
	SignalQueued      SignalKind = "queued" // Key is a partition of the inbox in which a message waits
	SignalBarrier     SignalKind = "roll"   // respond to Barrier
)

// A Signal is a notification for the process that owns a thread, approval or
// question. It bypasses the queues, and is lost if its receiver dies.
type Signal struct {
	Kind       SignalKind      `json:"Kind"`
	Key        string          `json:"Key"`
	Command    *CommandCall    `json:"Verb,omitempty"`
	Barrier    *BarrierRequest `json:"Call,omitempty"`
	Ciphertext []byte          `json:"Sealed,omitempty"`
}

// A CommandCall is one use of a chat command.
type CommandCall struct {
	Name    string       `json:"Name"`
	Args    string       `json:"Args"`
	Address Address      `json:"At"`
	Sender  gate.Message `json:"From"`
	Session string       `json:"Session"`
	IsAdmin bool         `json:"Admin"`
	// StopTargets, if not nil, holds the keys of the only turns that a !stop may end.
	StopTargets []string `json:"-"`
}

// A BarrierRequest asks a process to confirm that it has stored every message
// that Slack sent it for Partitions. It responds with a SignalWake for one of the keys.
type BarrierRequest struct {
	Requester  string `json:"From"`
	Partitions string `json:"Lane"` // separated by spaces
	ConfirmKey string `json:"Yes"`
	RejectKey  string `json:"No"`
}

// A SocketRegistry lists the processes among which Slack distributes events.
type SocketRegistry struct {
	// Sockets holds, by owner, when the owner was found dead, or the zero time.
	Sockets map[string]time.Time `json:"Sockets"`
	// ClosedCount counts the sockets that have closed, each possibly with unread events.
	ClosedCount int `json:"Losses"`
	// EvictedAt is when a killed process was last removed. Slack may count its socket for some time.
	EvictedAt time.Time `json:"evictedAt,omitzero"`
}

// A HostRecord is a Host with its running processes.
type HostRecord struct {
	Host   Host     `json:"Host"`
	Owners []string `json:"Owners"`
}

// A Host is a home that has run on a shared database, as it last reported itself.
type Host struct {
	// Name is the machine's name and the home's path.
	Name string `json:"name"`
	// IsLocal is true for the home that lists the hosts.
	IsLocal bool `json:"here"`
	Running bool `json:"running"`
	// AccessDigest covers its rules, without comments, layout and pairing codes.
	AccessDigest string     `json:"access"`
	Checkpoint   Checkpoint `json:"checkpoint"`
	// Lost holds earlier checkpoints whose lines are missing from its journal.
	Lost []Checkpoint `json:"lost,omitempty"`
}

// A Checkpoint identifies a line that a journal held at some time.
type Checkpoint struct {
	Line uint64    `json:"line"`
	Time time.Time `json:"time"`
	// Key is the journal's first public key.
	Key string `json:"key"`
	// Note is the signed text from journal.Writer.Checkpoint.
	Note string `json:"note"`
}
