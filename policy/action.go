package policy

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
)

// Tools that the policy knows by name.
const (
	ToolBash  = "Bash"  // its "command" is a shell line
	ToolRead  = "Read"  // a redirection from a file counts as this too
	ToolWrite = "Write" // a redirection to a file counts as this too
	// ToolNetwork is a connection from a confined command. Its arguments are "host" and "port".
	ToolNetwork = "Network"

	// Only a rule that names ToolReply or ToolVerb matches them, and only one that names ToolPost
	// approves it: "*" covers the agent's tools only.
	ToolReply  = "reply"
	ToolVerb   = "verb" // its argument is "name"
	ToolPost   = "post"
	ToolUpload = "upload"
	// ToolSchedule creates a job. Its text is the prompt, and its arguments include "name", "channel" and "cron".
	ToolSchedule = "schedule"
)

// The values of [Action.Actor]. Empty means ActorAgent.
const (
	ActorAgent  = "claude_process"
	ActorPerson = "session_owner"
)

// Action is an operation that an agent is about to perform.
type Action struct {
	Tool string         `json:"tool"`
	Args map[string]any `json:"args,omitempty"`
	// Paths lists files that it touches besides those in the usual arguments.
	Paths []string `json:"paths,omitempty"`
	// Dir is the absolute working directory. Empty means unknown.
	Dir string `json:"dir,omitempty"`
	// Partial means that Args is truncated or unknown.
	Partial bool `json:"partial,omitempty"`
	// Sandboxed means that the caller runs this command in the sandbox. Elevated means that it does
	// so with the user's credentials; see [Policy.RequestsElevation]. Never take either from an agent.
	Sandboxed bool `json:"sandboxed,omitempty"`
	Elevated  bool `json:"elevated,omitempty"`
	// Clone is the root of a private clone of the directory Project. A rule that names a path in
	// Project also matches that path in Clone. Both are absolute and have no symbolic links.
	Clone   string `json:"clone,omitempty"`
	Project string `json:"project,omitempty"`

	// ReadOnly means that the action changes nothing. Revertible means that the caller reverts its
	// changes before an interrupted turn runs again. Either lets such a turn run again by itself.
	// They affect neither the decision nor the digest. Never take either from an agent.
	ReadOnly   bool `json:"-"`
	Revertible bool `json:"-"`

	Channel string `json:"channel,omitempty"`
	Thread  string `json:"thread,omitempty"`
	User    string `json:"user,omitempty"` // the requester
	Actor   string `json:"actor,omitempty"`
	Turn    string `json:"turn,omitempty"`
	// Agent is the agent's name, if the home has several. Schedule is the name of the job that began the turn.
	Agent    string `json:"agent,omitempty"`
	Schedule string `json:"schedule,omitempty"`

	// ActivityMet holds, by rule id, whether the rule's [MinActivity] is reached; see [Policy.ListActivityRules].
	// A rule without an entry never approves, and may restrict. It is no part of the digest.
	ActivityMet map[string]bool `json:"-"`

	Text  string   `json:"text,omitempty"`  // the text of a reply or post
	Files []string `json:"files,omitempty"` // digests of the bytes that it sends
}

// Digest returns the hex SHA-256 that an approval is bound to. It covers every JSON field, and is
// unchanged by a JSON round trip that keeps numbers exact. It returns an error if a value cannot
// be encoded as JSON or is not valid UTF-8.
func (a Action) Digest() (string, error) {
	sum, err := computeDigest("postern action 1", a)
	if err != nil {
		return "", fmt.Errorf("the action cannot be bound to an approval: %w", err)
	}
	return sum, nil
}

func computeDigest(domain string, v any) (string, error) {
	var plain any
	if err := convertByJSON(v, &plain); err != nil {
		return "", err
	}
	sorted, err := json.Marshal(plain)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(append([]byte(domain+"\n"), sorted...))
	return hex.EncodeToString(sum[:]), nil
}

// convertByJSON turns v into maps, lists, strings and exact numbers.
func convertByJSON(v, into any) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	// The encoder writes this escape only for a byte that is not UTF-8, and
	// would make two different values look the same.
	if bytes.Contains(text, []byte(`\ufffd`)) && bytes.Contains(bytes.ReplaceAll(text, []byte(`\\`), nil), []byte(`\ufffd`)) {
		return errors.New("it contains text that is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}
