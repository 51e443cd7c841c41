package postern

import (
	"cmp"
	"encoding/json"
	"time"
)

// The defaults of [Settings].
const (
	DefaultMaxConcurrentSessions = 64
	DefaultTurnTimeout           = time.Hour
	DefaultShutdownGrace         = 5 * time.Second
	DefaultLongTurn              = 30 * time.Second
	DefaultSettle                = 5 * time.Second
	DefaultTrust                 = time.Hour
	DefaultBotRounds             = 8
	DefaultCheckpointInterval    = 24 * time.Hour
)

// Settings configure a Bridge. They are the top level of settings.json. The zero value selects every default.
type Settings struct {
	// Version is the file's format version. Zero means 1.
	Version int `json:"version,omitempty" range:"1 1"`
	// MaxConcurrentSessions is the number of turns that one process runs at
	// once. Zero means DefaultMaxConcurrentSessions.
	MaxConcurrentSessions int `json:"maxConcurrentSessions,omitempty" range:"1 100000"`
	// TurnTimeoutMs is the maximum duration of a turn in milliseconds, excluding
	// time spent waiting for an approval or an answer. Zero means DefaultTurnTimeout.
	TurnTimeoutMs int64 `json:"turnTimeoutMs,omitempty" range:"1000 86400000"`
	// ShutdownGraceMs is how long running turns may continue after Run's context
	// ends. Zero means DefaultShutdownGrace.
	ShutdownGraceMs int64 `json:"shutdownGraceMs,omitempty" range:"1 600000"`
	// LongTurnMs is the duration beyond which the end of a turn mentions its
	// user. Zero means DefaultLongTurn.
	LongTurnMs int64 `json:"longTurnMs,omitempty" range:"100 86400000"`
	// SettleMs is how long a message whose response was lost may take to appear
	// in Slack before it is sent again. Zero means DefaultSettle.
	SettleMs int64 `json:"settleMs,omitempty" range:"100 600000"`
	// TrustMs is how long "Trust here" lasts. Zero means DefaultTrust.
	TrustMs int64 `json:"trustMs,omitempty" range:"1000 86400000"`
	// TurnsPerHour delays the turns beyond it until the next hour. Zero means no limit.
	TurnsPerHour int `json:"turnsPerHour,omitempty" range:"0 1000000"`
	// RepliesPerHour delays the agent's messages beyond it until the next hour. Zero means no limit.
	RepliesPerHour int `json:"repliesPerHour,omitempty" range:"0 1000000"`
	// Budgets limit the usage that agents report. Give every host the same ones.
	Budgets []Budget `json:"budgets,omitempty"`
	// BotRounds is the number of consecutive turns that bots and follow-ups get
	// in a thread without a message from a person. Zero means DefaultBotRounds.
	BotRounds int `json:"botRounds,omitempty" range:"1 1000"`
	// BotCooldownMs is the pause after which BotRounds starts over. Zero means that only a person's message resets it.
	BotCooldownMs int64 `json:"botCooldownMs,omitempty" range:"1000 86400000"`
	// CheckpointChannel receives signed checkpoints of the journal. Empty means that none is posted.
	CheckpointChannel string `json:"checkpointChannel,omitempty" id:"channel"`
	// CheckpointMs is the interval between those checkpoints. Zero means DefaultCheckpointInterval.
	CheckpointMs int64 `json:"checkpointMs,omitempty" range:"1000 604800000"`
	// SendableRoots are the absolute paths of the directories from which files may
	// be sent, in addition to the home's inbox and those in SLACK_SENDABLE_ROOTS.
	SendableRoots []string `json:"sendableRoots,omitempty" jsonc:"filled"`

	// DefaultAgent and ChannelAgents are the defaults of a [Router]'s Default and Channels.
	DefaultAgent  string                `json:"defaultAgent,omitempty"`
	ChannelAgents map[string]AgentNames `json:"channelAgents,omitempty" id:"channel"`
	// ChannelInstructions holds standing instructions for the agents, by channel id. See [Turn].
	ChannelInstructions map[string]string `json:"channelInstructions,omitempty" id:"channel"`

	// Sandbox configures the confinement of an agent and its commands.
	Sandbox SandboxSettings `json:"sandbox,omitzero"`

	// ACP, Agents, Claude and Console are the sections that the front ends decode.
	Agents  json.RawMessage `json:"agents,omitempty"`
	ACP     json.RawMessage `json:"acp,omitempty"`
	Claude  json.RawMessage `json:"claude,omitempty"`
	Console json.RawMessage `json:"console,omitempty"`
}

// SandboxSettings are the "sandbox" section of settings.json. Paths are absolute, or begin with ~/.
type SandboxSettings struct {
	// Mode is "on" or "off". Empty means the variable POSTERN_SANDBOX, or else "on".
	Mode string `json:"mode,omitempty" oneof:"on off"`
	// Read and Write list further paths for the agent's process and every command.
	Read  []string `json:"read,omitempty" jsonc:"filled"`
	Write []string `json:"write,omitempty" jsonc:"filled"`
	// AgentRead and AgentWrite list further paths for an ACP agent's process only.
	AgentRead  []string `json:"agentRead,omitempty" jsonc:"filled"`
	AgentWrite []string `json:"agentWrite,omitempty" jsonc:"filled"`
	// Sockets lists the Unix sockets that an elevated command can use, besides the SSH agent's.
	Sockets []string `json:"sockets,omitempty" jsonc:"filled"`
}

func durationOrDefault(milliseconds int64, defaultValue time.Duration) time.Duration {
	return cmp.Or(time.Duration(milliseconds)*time.Millisecond, defaultValue)
}
