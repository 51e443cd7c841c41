package postern_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
)

// breakJournal makes every write to the journal fail until restore is called.
func (s fixture) breakJournal(b *postern.Bridge) (restore func()) {
	s.T.Helper()
	require.NoError(s.T, admin.Of(b).RecordConfigChange(s.Ctx, "ana", "test", "sealed")) // seals what is queued
	path := filepath.Join(s.Home, home.Journal)
	require.NoError(s.T, errors.Join(os.Rename(path, path+".moved"), os.Mkdir(path, 0o700)))
	return func() {
		require.NoError(s.T, errors.Join(os.Remove(path), os.Rename(path+".moved", path)))
		s.WaitUntil("the journal is writable", func() bool { return admin.Of(b).Txn.Journal.Err() == nil })
	}
}

func TestVoteThatCannotBeJournaledIsNotCounted(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "two", "effect": "require_approval", "approvers": 2, "match": {"tool": "Bash"}}]`)
	agent, b, _ := s.runBot()
	m := s.Ask(member, "run deploy")
	card := s.WaitForCard(m, "Allow")
	restore := s.breakJournal(b)
	s.ClickButton(card, owner, "Allow")
	s.waitForEphemeral(owner, "Nothing changed")
	restore()
	s.ClickButton(card, coOwner, "Allow")
	s.WaitForReply(m, "Approvals still needed: 1")
	assert.Empty(t, agent.ran.getItems())
	s.ClickButton(card, owner, "Allow")
	s.WaitForReply(m, "ran deploy")
	assert.Equal(t, []string{"allow", "allow"}, s.getOutcomes(audit.Vote))
}

func TestDenialWorksWithoutAJournalAndIsWrittenAfterRecovery(t *testing.T) {
	s := newFixture(t)
	_, b, _ := s.runBot()
	m := s.Ask(member, "run deploy")
	card := s.WaitForCard(m, "Allow")
	restore := s.breakJournal(b)
	s.ClickButton(card, owner, "Deny")
	s.WaitUntil("the card is closed", func() bool { status, _ := b.Status(s.Ctx); return status.Approvals == 0 })
	restore()
	s.WaitForReply(m, "agent got: the action was denied")
	s.WaitUntil("the vote is journaled", func() bool { return len(s.getOutcomes(audit.Vote)) > 0 })
	assert.Equal(t, []string{"deny"}, s.getOutcomes(audit.Vote))
}

func TestReplyThatIsRetriedAfterAnErrorAppearsOnce(t *testing.T) {
	s := newFixture(t)
	turns, done := make(chan *postern.Turn), make(chan struct{})
	b, _ := s.Run(postern.AgentFunc(func(_ context.Context, turn *postern.Turn) error { turns <- turn; <-done; return nil }),
		postern.WithSecrets(gate.Secret{Name: "KEY", Value: "a-declared-secret-value"}))
	m := s.Ask(member, "go")
	turn, restore := <-turns, s.breakJournal(b)
	require.NoError(t, turn.Reply(s.Ctx, "plain"), "it is stored, and waits for the journal")
	require.Error(t, turn.Reply(s.Ctx, "with a-declared-secret-value"), "its redaction cannot be journaled")
	assert.Empty(t, s.getReplyTexts(m))
	restore()
	require.NoError(t, turn.Reply(s.Ctx, "with a-declared-secret-value"))
	close(done)
	s.waitUntilIdle(b)
	assert.Equal(t, []string{"plain", "with [redacted:KEY]", "A secret was redacted from the reply: KEY"}, s.getReplyTexts(m))
}

func TestRulesAreJournaledAgainAfterAnAcceptedLoss(t *testing.T) {
	s := newFixture(t)
	_, b, _ := s.runBot()
	require.NoError(t, admin.Of(b).RecordConfigChange(s.Ctx, "ana", "test", "sealed")) // seals what is queued
	require.NoError(t, os.Remove(filepath.Join(s.Home, home.Journal)))
	_, err := admin.Of(b).AcceptJournalLoss(s.Ctx, "ana", "deleted")
	require.NoError(t, err)
	s.WaitForCard(s.Ask(member, "run deploy"), "Allow")
	entries := s.ReadJournal(audit.Config)
	require.Len(t, entries, 1)
	assert.Contains(t, entries[0].Rules, owner)
}
