package postern

import (
	"slices"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// maxRulesPartRunes keeps an entry within journal.MaxLine, at 6 bytes for an escaped rune.
const maxRulesPartRunes = 128 << 10

// newRulesEntries returns the entries that hold the text of rules, in parts, and notes that version as journaled.
func (b *Bridge) newRulesEntries(rules *config.Rules, outcome string) (entries []txn.Entry) {
	b.journaledRules.Store(rules)
	b.lossesAtRules.Store(b.guard.CountAcceptedLosses())
	text, _ := b.firewall.RedactJSON(rules.Encode())
	for part := range slices.Chunk([]rune(string(text)), maxRulesPartRunes) {
		entries = append(entries, txn.NewEntry(audit.Config, state.Address{}, audit.Data{Name: home.Access, Outcome: outcome,
			Digest: rules.FileDigest, Policy: rules.Policy.Digest(), Count: len(entries), Rules: string(part)}))
	}
	return entries
}

// journalRules precedes a decision, which a bridge may make without running.
// An accepted loss may include the rules entries, so they are written again.
func (b *Bridge) journalRules(rules *config.Rules) {
	if b.journaledRules.Load() == nil || b.lossesAtRules.Load() != b.guard.CountAcceptedLosses() {
		b.journal.AppendAsync(b.newRulesEntries(rules, "loaded")...)
	}
}
