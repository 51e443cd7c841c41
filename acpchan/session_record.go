package acpchan

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern"
)

// A sessionRecord is the session state that a thread stores across restarts.
type sessionRecord struct {
	Version int    `json:"Version"`
	ID      string `json:"ID"`
	Dir     string `json:"Dir"`
	Owner   string `json:"Holder"`
	// HasPrompted is true once the session has received a prompt, so it needs no thread history.
	HasPrompted bool `json:"Told,omitempty"`
	// ClearedAt excludes earlier messages from that history.
	ClearedAt     time.Time         `json:"Cleared,omitzero"`
	RedactedNames []string          `json:"Held,omitempty"` // names of the secrets redacted from the last response
	Project       string            `json:"Project,omitempty"`
	Selections    map[string]string `json:"Chosen,omitempty"` // the mode and the model
	// IsModeFromAdmin is true if an admin or an owner chose the mode in Selections.
	IsModeFromAdmin bool `json:"ModeFromAdmin,omitempty"`
	// Workspace and WorkspaceInstance identify the thread's private clone, if it has had one.
	Workspace         string `json:"Workspace,omitempty"`
	WorkspaceInstance string `json:"WorkspaceInstance,omitempty"`
	// WorkspaceNote tells the agent, in the next prompt, what has happened to its files.
	WorkspaceNote string `json:"WorkspaceNote,omitempty"`
	// Usage holds the totals of the session that have been reported.
	Usage usageBaseline `json:"Usage,omitzero"`
}

const (
	recordKey     = "acp"
	recordVersion = 1
)

var errInvalidRecord = errors.New("the stored session record of this thread is invalid")

// decodeRecord decodes a stored record. Empty text means that none was stored, and yields the zero record.
func decodeRecord(text string) (record sessionRecord, err error) {
	if text == "" {
		return record, nil
	}
	if err = json.Unmarshal([]byte(text), &record); err == nil && record.Version != recordVersion {
		err = fmt.Errorf("version %d, expected %d", record.Version, recordVersion)
	}
	if err != nil {
		return sessionRecord{}, fmt.Errorf("%w (%w); update Postern, or have an admin say !clear to discard it", errInvalidRecord, err)
	}
	return record, nil
}

func (s *session) saveRecord(ctx context.Context, t *postern.Thread) error {
	s.record.Version = recordVersion
	text, err := json.Marshal(s.record)
	if err != nil {
		return err
	}
	return t.Remember(ctx, recordKey, string(text))
}

// markPrompted stores that this opening of the session is about to get a prompt.
func (s *session) markPrompted(ctx context.Context, t *postern.Thread) error {
	m := &s.record
	if m.HasPrompted && m.Owner == s.owner && m.RedactedNames == nil {
		return nil
	}
	m.HasPrompted, m.Owner, m.RedactedNames = true, s.owner, nil
	return s.saveRecord(ctx, t)
}
