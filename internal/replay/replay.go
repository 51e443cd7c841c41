// Package replay finds the journaled decisions that another policy would change.
package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
)

// A ChangedDecision is a journaled decision for which the policy now has a different effect.
type ChangedDecision struct {
	Seq     uint64          `json:"seq"`
	Time    time.Time       `json:"time"`
	Action  policy.Action   `json:"action"`
	Was     policy.Effect   `json:"was"`
	WasRule string          `json:"wasRule,omitempty"`
	Now     policy.Decision `json:"now"`
}

// A Report is the result of Run.
type Report struct {
	Decisions int `json:"decisions"`
	// Skipped counts the entries that hold no action that can be read.
	Skipped int               `json:"skipped"`
	Changed []ChangedDecision `json:"turned"`
}

// Run decides again, by p, each decision in the journal at path that query selects.
func Run(ctx context.Context, p *policy.Policy, path string, query journal.Query) (Report, error) {
	report := Report{Changed: []ChangedDecision{}}
	query.Kinds = []string{audit.Decision}
	for record, err := range journal.Read(ctx, path, query) {
		if err != nil {
			return report, err
		}
		report.addRecord(p, record)
	}
	return report, nil
}

func (r *Report) addRecord(p *policy.Policy, record journal.Record) {
	var data audit.Data
	var a policy.Action
	err := record.Decode(&data)
	decoder := json.NewDecoder(bytes.NewReader(data.Action))
	decoder.UseNumber()
	if err != nil || decoder.Decode(&a) != nil || a.Tool == "" {
		r.Skipped++
		return
	}
	r.Decisions++
	was, now := policy.Effect(data.Outcome), p.Decide(a, policy.ResolveLinks)
	// These passed without a rule of the file, and would again.
	needsNoRule := !now.Matched && (a.Tool == policy.ToolReply || a.Tool == policy.ToolVerb)
	trusted := !now.Matched && strings.HasPrefix(data.Rule, "trust-")
	remembered := now.Remember > 0 && now.Rule == data.Rule && data.Policy == now.Policy
	if needsNoRule && was != policy.RequireApproval || was == policy.AutoApprove && (trusted || remembered) {
		now.Effect = policy.AutoApprove
	}
	if data.ReadsWithCommands {
		now = p.ApplyReadRules(now, a, policy.ResolveLinks)
	}
	// No rule changes a built-in denial, such as that of a post without a grant.
	if now.Effect != was && (was != policy.Deny || data.Rule != "") {
		r.Changed = append(r.Changed, ChangedDecision{record.Seq, record.Time, a, was, data.Rule, now})
	}
}
