package audit_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/journal"
)

func TestEveryKindReadsAsASentence(t *testing.T) {
	for _, kind := range audit.Kinds {
		assert.Regexp(t, `^[A-Z][^{}<]*\.$`, audit.Describe(kind, "U1", []byte(`{"name":"Bash","outcome":"denied"}`)), kind)
	}
	assert.Equal(t, "The approval of Bash by U1, U2 was used.", audit.Describe(audit.Grant, "U3", []byte(`{"name":"Bash","outcome":"spent","by":["U1","U2"]}`)))
	assert.Equal(t, "Ignored 1 message(s) from U1 (it does not mention the bot).", audit.Describe(audit.Drop, "U1", []byte(`{"reason":"no_mention"}`)))
	assert.Equal(t, `The rule "r" denied {user} x.`, audit.Describe(audit.Decision, "U1", []byte(`{"name":"{user}","rule":"r","outcome":"deny","action":{"text":"x"}}`)))
	assert.Equal(t, "U1 voted to allow request k (refund).", audit.Describe(audit.Vote, "U1", []byte(`{"name":"refund","key":"k","outcome":"allow"}`)))
	assert.Equal(t, "U1 voted to deny request k.", audit.Describe(audit.Vote, "U1", []byte(`{"key":"k","outcome":"deny"}`)))
	assert.Equal(t, "[1]", audit.Describe("other", "", []byte("[1]")))
}

func TestEntriesAreJoinedIntoActions(t *testing.T) {
	type entry struct{ kind, data string }
	allowed, asked := entry{audit.Decision, `"outcome":"auto_approve"`}, entry{audit.Decision, `"outcome":"require_approval","action":{"user":"U1"}`}
	card, vote := entry{audit.Card, `"key":"k"`}, entry{audit.Vote, `"key":"k","name":"ana"`}
	grant := func(outcome string) entry {
		return entry{audit.Grant, `"key":"k","by":["U1"],"outcome":"` + outcome + `"`}
	}
	completed := entry{audit.Tool, `"outcome":"completed"`}
	for name, c := range map[string]struct {
		entries  []entry
		expected []string
	}{
		"denied by a rule":  {[]entry{{audit.Decision, `"outcome":"deny"`}}, []string{"denied [] not run"}},
		"the same twice":    {[]entry{allowed, allowed, completed, {audit.TurnEnd, `"outcome":"answered"`}, completed}, []string{"allowed [] completed", "allowed [] unknown"}},
		"exit status":       {[]entry{allowed, {audit.Exit, `"exitStatus":0`}, completed}, []string{"allowed [] completed, exit status 0"}},
		"allowed by a vote": {[]entry{asked, card, vote, grant("allowed"), grant("spent"), completed}, []string{"allowed [{U1 ana}] completed"}},
		"denied by a vote":  {[]entry{asked, card, vote, grant("denied")}, []string{"denied [{U1 ana}] not run"}},
		"a vote names the tool": {[]entry{{audit.Decision, `"outcome":"require_approval","name":"refund"`}, card, {audit.Vote, `"key":"k","name":"refund"`}, grant("denied")},
			[]string{"denied [{U1 }] not run"}},
		"withdrawn":                {[]entry{asked, card, grant("allowed"), grant("void")}, []string{"withdrawn [{U1 }] not run"}},
		"open":                     {[]entry{asked, card}, []string{"open [] "}},
		"rejoined":                 {[]entry{asked, card, {audit.TurnEnd, `"outcome":"parked"`}, asked, grant("spent"), completed}, []string{"allowed [{U1 }] completed"}},
		"rejoined on another host": {[]entry{asked, grant("spent"), completed}, []string{"allowed [{U1 }] completed"}},
		"signed grant":             {[]entry{asked, {audit.Grant, `"outcome":"allowed","by":["operator:ana"]`}}, []string{"allowed [{operator:ana }] unknown"}},
		"unasked":                  {[]entry{{audit.Tool, `"outcome":"ran unasked","action":{}`}}, []string{"not asked [] ran unasked"}},
	} {
		var rows []string
		for a, err := range audit.ListActions(func(yield func(journal.Record, error) bool) {
			for _, e := range c.entries {
				yield(journal.Record{Time: time.Now(), Kind: e.kind, ID: "turn", User: "U1", Data: json.RawMessage(`{"digest":"d",` + e.data + `}`)}, nil)
			}
		}) {
			require.NoError(t, err)
			rows = append(rows, fmt.Sprintf("%s %v %s", a.Decision, a.DecidedBy, a.Outcome))
		}
		assert.Equal(t, c.expected, rows, name)
	}
}

func TestActionsAcrossAGapOrRestore(t *testing.T) {
	newRecord := func(kind, data string) journal.Record {
		return journal.Record{Time: time.Now(), Kind: kind, ID: "turn", User: "U1", Data: json.RawMessage(`{"digest":"d","key":"k",` + data + `}`)}
	}
	listRows := func(records ...journal.Record) (rows []string) {
		for a, err := range audit.ListActions(func(yield func(journal.Record, error) bool) {
			for _, record := range records {
				if slices.Contains(audit.ActionKinds, record.Kind) {
					yield(record, nil)
				}
			}
		}) {
			require.NoError(t, err)
			rows = append(rows, fmt.Sprintf("%s %v %s", a.Decision, a.DecidedBy, a.Outcome))
		}
		return rows
	}
	decision, card := newRecord(audit.Decision, `"outcome":"require_approval"`), newRecord(audit.Card, `"count":1`)
	spent, completed := newRecord(audit.Grant, `"outcome":"spent","by":["U2"],"action":{"user":"U1"}`), newRecord(audit.Tool, `"outcome":"completed"`)
	assert.Equal(t, []string{"allowed [{U2 }] completed"}, listRows(spent, completed), "the decision entry is lost")
	assert.Equal(t, []string{"unknown [] unknown"}, listRows(decision, card, newRecord(audit.Restore, `"outcome":"detected"`)))
	assert.Equal(t, []string{"allowed [{U2 }] completed"}, listRows(decision, card, newRecord(audit.Restore, `"outcome":"confirmed"`), spent, completed))
}

func TestReadAheadYieldsWhatReadDoes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal.jsonl")
	w, err := journal.Open(path, journal.Options{})
	require.NoError(t, err)
	entries := make([]journal.Entry, 200) // more than the queue holds
	for i := range entries {
		entries[i] = journal.Entry{Kind: audit.Decision, ID: fmt.Sprint(i), Data: strings.Repeat("x", 8<<10)}
	}
	require.NoError(t, errors.Join(w.Append(t.Context(), entries...), w.Close()))
	collect := func(records iter.Seq2[journal.Record, error]) (all []string) {
		for r, err := range records {
			all = append(all, fmt.Sprint(r.Seq, r.ID, len(r.Data), err))
		}
		return all
	}
	expected := collect(journal.Read(t.Context(), path, journal.Query{}))
	require.Len(t, expected, len(entries))
	assert.Equal(t, expected, collect(audit.ReadAhead(t.Context(), path, journal.Query{})))

	for r := range audit.ReadAhead(t.Context(), path, journal.Query{}) { // it must return, though the queue is full
		assert.Equal(t, "0", r.ID)
		break
	}

	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, bytes.Replace(text, []byte(`"id":"50"`), []byte(`"id":5000`), 1), 0o600))
	expected = collect(journal.Read(t.Context(), path, journal.Query{}))
	require.Len(t, expected, 51, "50 records and the error")
	assert.Equal(t, expected, collect(audit.ReadAhead(t.Context(), path, journal.Query{})))
}
