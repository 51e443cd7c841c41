package postern_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func parseCode(card slacksim.Message) string {
	return regexp.MustCompile(`yes (\w+),`).FindStringSubmatch(card.Body())[1]
}

func TestOnlyAnOwnersClickRunsTheToolAndNoClickIsMetWithSilence(t *testing.T) {
	s := newFixture(t)
	agent, b, stop := s.runBot()
	m := s.Ask(member, "run git push")
	card := s.WaitForCard(m, "Allow")
	assert.ElementsMatch(t, []string{owner, coOwner}, card.Notifies())
	for _, user := range []string{member, unknownUser} {
		s.ClickButton(card, user, "Allow")
		s.waitForEphemeral(user, "not among those")
	}
	s.ClickButton(card, unknownUser, "Details")
	s.waitForEphemeral(unknownUser, "only whoever asked")
	assert.Empty(t, agent.ran.getItems())

	s.ClickButton(card, owner, "Allow")
	s.WaitForReply(m, "ran git push")
	s.ClickButton(card, coOwner, "Deny")
	s.waitForEphemeral(coOwner, "already been decided")
	s.waitUntilIdle(b)
	stop()
	assert.Contains(t, s.getReplyTexts(m)[0], "Allowed by: u0owner")
	assert.Equal(t, []string{"git push"}, agent.ran.getItems())
	assert.Equal(t, []string{"allowed", "spent"}, s.getOutcomes(audit.Grant))
	assert.Contains(t, string(s.ReadJournal(audit.Decision)[0].Action), "git push")
}

func TestAgentLearnsOnlyThatItWasDenied(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "no-rm", "effect": "deny", "match": {"command": ["rm *"]}, "reason": "keep files"}]`)
	agent, _, _ := s.runBot()
	byRule, byPerson := s.Ask(member, "run rm x"), s.Ask(member, "run ls")
	s.WaitForReply(byRule, "keep files")
	s.ClickButton(s.WaitForCard(byPerson, "Deny"), owner, "Deny")
	s.WaitForReply(byPerson, "Denied by: u0owner")
	for _, m := range []slacksim.Message{byRule, byPerson} {
		assert.Equal(t, "agent got: the action was denied", s.WaitForReply(m, "agent got").Body())
	}
	assert.Empty(t, agent.ran.getItems())
}

func TestWithNoOwnerAnActionIsDeniedAtOnce(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"allowFrom": []`)
	s.runBot()
	s.WaitForReply(s.Ask(member, "run ls"), "nobody may approve")
}

func TestQuorumCountsDistinctPeopleOfAGroupAndBarsTheRequester(t *testing.T) {
	s := newFixture(t)
	s.AddUser(slacksim.User{ID: "U0ROBOT", Bot: "B0ROBOT"})
	s.AddGroup("S0ONCALL", member, unknownUser, "U0ROBOT", "U0LEAVER")
	s.WriteAccess(`"policy": [{"id": "push", "effect": "require_approval", "approvers": 2, "approveBy": ["S0ONCALL"], "barRequester": true, "match": {"command": ["git push"]}}]`)
	agent, b, _ := s.runBot()
	m := s.Ask(member, "run git push")
	card := s.WaitForCard(m, "Allow")
	assert.Equal(t, []string{"S0ONCALL"}, card.Notifies())
	assert.False(t, slacksim.HasButton("Trust here")(card))
	s.ClickButton(card, member, "Allow")
	s.waitForEphemeral(member, "may not approve")
	s.ClickButton(card, owner, "Allow")
	s.waitForEphemeral(owner, "not among those")
	require.Error(t, admin.Of(b).Vote(s.Ctx, parseCode(card), "ana", true))
	s.ClickButton(card, "U0LEAVER", "Allow")
	s.ClickButton(card, "U0LEAVER", "Allow")
	s.waitForEphemeral("U0LEAVER", "already allowed")
	s.AddGroup("S0ONCALL", member, unknownUser, "U0ROBOT", "U0JOINER")
	s.Reply(m, "U0ROBOT", "yes "+parseCode(card))
	s.Reply(m, unknownUser, "Yes "+strings.ToUpper(parseCode(card)))
	s.WaitUntil("the vote is counted", func() bool {
		open, _ := admin.Of(b).ListApprovals(s.Ctx)
		return len(open) == 1 && slices.Equal(open[0].AllowedBy, []string{unknownUser})
	})
	assert.Empty(t, agent.ran.getItems())
	s.ClickButton(card, "U0JOINER", "Allow")
	s.WaitForReply(m, "ran git push")
}

func TestCardSurvivesARestartAndIsSpentOnce(t *testing.T) {
	s := newFixture(t)
	_, _, stop := s.runBot(asksFirst)
	m := s.Ask(member, "run deploy\nrun deploy")
	card := s.WaitForCard(m, "Allow")
	stop()
	require.NoError(t, admin.Of(s.Open(nil)).Vote(s.Ctx, parseCode(card), "ana", true))

	agent, _, _ := s.runBot(asksFirst)
	ran := s.WaitForReply(m, "ran deploy")
	second := s.WaitForCard(ran, "Allow")
	assert.NotEqual(t, parseCode(card), parseCode(second))
	assert.Equal(t, []string{"deploy"}, agent.ran.getItems())
	assert.Equal(t, "operator:ana", s.ReadJournal(audit.Vote)[0].User)
	assert.Len(t, s.ReadJournal(audit.Card), 2)
}

func TestCardExpiresAndCanBeAskedAgain(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "r", "effect": "require_approval", "expiryMs": 3000, "match": {"tool": "Bash"}}]`)
	agent, b, _ := s.runBot()
	m := s.Ask(member, "run deploy")
	card := s.WaitForCard(m, "Allow")
	expired := s.WaitForCard(m, "Ask again")
	s.ClickButton(card, owner, "Allow")
	s.waitForEphemeral(owner, "expired")
	s.waitUntilIdle(b)
	assert.True(t, slacksim.HasButton("Ask again")(s.WaitForReply(m, "Not finished: nobody approved Bash deploy")))
	assert.Empty(t, agent.ran.getItems())

	s.WriteAccess("")
	s.ClickButton(expired, member, "Ask again")
	s.ClickButton(expired, member, "Ask again")
	s.waitForEphemeral(member, "asked again already")
	s.ClickButton(s.WaitForCard(card, "Allow"), owner, "Allow")
	s.WaitForReply(m, "ran deploy")
}

func TestRemovedPersonLosesPendingApprovals(t *testing.T) {
	s := newFixture(t)
	agent, _, _ := s.runBot()
	m := s.Ask(member, "run deploy")
	card := s.WaitForCard(m, "Allow")
	s.WriteAccess(`"channels": {"` + ops + `": {"allowFrom": ["` + owner + `"]}}`)
	s.ClickButton(card, owner, "Allow")
	s.waitForEphemeral(owner, "Nothing changed")
	s.WaitForReply(m, "Withdrawn")
	assert.Empty(t, agent.ran.getItems())
}

func TestApprovalIsJudgedByThePolicyAtTheTimeOfUse(t *testing.T) {
	s := newFixture(t)
	agent, _, _ := s.runBot()
	denied, stricter := s.Ask(member, "run a"), s.Ask(member, "run b")
	first, second := s.WaitForCard(denied, "Allow"), s.WaitForCard(stricter, "Allow")
	s.WriteAccess(`"policy": [{"id": "a", "effect": "deny", "match": {"command": ["a"]}}, {"id": "b", "effect": "require_approval", "approvers": 2, "match": {"command": ["b"]}}]`)
	s.ClickButton(first, owner, "Allow")
	s.ClickButton(second, owner, "Allow")
	s.WaitForReply(denied, "agent got")
	assert.Contains(t, s.WaitForCard(second, "Allow").Body(), "still needed: 2")
	assert.Empty(t, agent.ran.getItems())
}

func TestTrustIsNarrowRevocableAndBelowADeny(t *testing.T) {
	s := newFixture(t)
	agent, _, _ := s.runBot()
	m := s.Ask(member, "run make test")
	s.ClickButton(s.WaitForCard(m, "Trust here"), owner, "Trust here")
	s.WaitForReply(m, "ran make test")
	s.WaitForReply(s.Reply(m, member, "run make test"), "ran make test")
	s.WaitForReply(s.Reply(m, member, "!trust"), "make test")
	s.WaitForCard(s.Ask(member, "run make test"), "Allow")
	s.ClickButton(s.WaitForCard(s.Reply(m, member, "run make install"), "Deny"), owner, "Deny")

	s.WriteAccess(`"policy": [{"id": "no", "effect": "deny", "match": {"command": ["make *"]}}]`)
	s.WaitForReply(s.Reply(m, member, "run make test"), "Denied by no")
	s.WriteAccess("")
	s.WaitForReply(s.Reply(m, member, "!untrust"), "No longer")
	s.WaitForCard(s.Reply(m, member, "run make test"), "Allow")
	assert.Len(t, agent.ran.getItems(), 2)
	assert.Equal(t, []string{"given", "revoked"}, s.getOutcomes(audit.Trust))
}

func TestRuleWithTTLCoversLaterCallsAndSaysSo(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(formatChannelAccess(`"audit": "full"`) + `, "policy": [{"id": "git", "effect": "require_approval", "ttlMs": 600000, "match": {"command": ["git *"]}}]`)
	s.runBot()
	m := s.Ask(member, "run git pull\nrun git push")
	card := s.WaitForCard(m, "Allow")
	assert.Contains(t, card.Body(), "Allow also covers")
	s.ClickButton(card, owner, "Allow")
	s.WaitForReply(m, "ran git push")
	s.WaitForReply(m, "Receipt: Bash git pull, allowed by "+owner)
}

func TestPersonCanSeeAllThatIsBound(t *testing.T) {
	s := newFixture(t)
	long := policy.Action{Tool: "Write", Partial: true, Args: map[string]any{"content": "<!channel>\u202e" + slacksim.BotToken + " " + strings.Repeat("x", 20000) + "THE END"}}
	errs := make(chan error, 2)
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		errs <- t.Authorize(ctx, policy.Action{Tool: "Write", Args: map[string]any{"content": strings.Repeat("x", 300<<10)}})
		errs <- t.Authorize(ctx, long)
		return nil
	}))
	card := s.WaitForCard(s.Ask(member, "go"), "Details")
	require.ErrorIs(t, <-errs, postern.ErrDenied)
	assert.Contains(t, card.Body(), "truncated")
	assert.Contains(t, card.Body(), "only a part")
	assert.NotContains(t, card.Notifies(), "channel")
	s.ClickButton(card, owner, "Details")
	view, err := s.WaitView(s.Ctx, owner)
	require.NoError(t, err)
	assert.Contains(t, view.Body, "THE END")
	for _, hidden := range []string{"\u202e", slacksim.BotToken} {
		assert.NotContains(t, card.Body()+view.Body, hidden)
	}
	assert.NotContains(t, s.readStoredText(), slacksim.BotToken)
}

func TestActionOfNoThreadIsAskedInTheOwnersDM(t *testing.T) {
	s := newFixture(t)
	_, b, _ := s.runBot()
	done := make(chan error)
	go func() { done <- b.Authorize(s.Ctx, newBashAction("ls")) }()
	card, err := s.Wait(s.Ctx, s.DM(owner), "", slacksim.HasButton("Allow"))
	require.NoError(t, err)
	s.Say(s.DM(owner), owner, "y "+parseCode(card))
	require.NoError(t, <-done)
}

func TestUnaskedToolIsJournaledAndJudged(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "ok", "effect": "auto_approve", "match": {"command": ["ls"]}}]`)
	s.runInTurn(func(ctx context.Context, turn *postern.Turn) {
		assert.NoError(t, turn.RecordUnauthorized(ctx, newBashAction("ls")))
		assert.ErrorIs(t, turn.RecordUnauthorized(ctx, newBashAction("rm x")), postern.ErrDenied)
		turn.Report(newBashAction("ls"), "completed")
	})
	s.waitForTurnEnd("answered")
	assert.Equal(t, []string{"ran unasked", "ran unasked", "completed"}, s.getOutcomes(audit.Tool))
}

func TestWithoutAJournalNothingIsAllowedButRefusingAndStoppingWork(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "ok", "effect": "auto_approve", "match": {"command": ["ls"]}}, {"id": "no", "effect": "deny", "match": {"command": ["rm"]}}]`)
	turns, causes := make(chan *postern.Turn, 1), make(chan error, 1)
	b := s.Open(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		turns <- t
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return nil
	}))
	ctx, cancel := context.WithCancel(s.Ctx)
	done := make(chan error)
	go func() { done <- b.Run(ctx) }()
	require.NoError(t, s.WaitConnected(s.Ctx))
	m := s.Ask(member, "go")
	turn := <-turns
	require.NoError(t, postern.CloseJournal(b))
	err := turn.Authorize(s.Ctx, newBashAction("ls"))
	assert.True(t, err != nil && !errors.Is(err, postern.ErrDenied), err)
	require.ErrorIs(t, turn.Authorize(s.Ctx, newBashAction("rm")), postern.ErrDenied)
	_ = turn.Reply(s.Ctx, "unrecorded")
	s.Reply(m, member, "!stop")
	require.ErrorIs(t, <-causes, postern.ErrStopped)
	cancel()
	require.Error(t, <-done)
	assert.Zero(t, s.Calls("chat.postMessage"))
}

func TestReasonOfADenialReachesTheAgentOnlyFromAnAdmittedPerson(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "r", "effect": "require_approval", "approveBy": ["` + owner + `", "` + unknownUser + `"], "match": {"tool": "Bash"}}]`)
	s.runBot()
	typed, inDialog, unadmitted, noDialog := s.Ask(member, "run a"), s.Ask(member, "run b"), s.Ask(member, "run c"), s.Ask(member, "run d")
	s.Reply(typed, owner, "no "+parseCode(s.WaitForCard(typed, "Deny"))+" use `staging`, not "+slacksim.BotToken)
	assert.NotContains(t, s.WaitForReply(typed, "agent got: the action was denied; the approver's reason: use `staging`, not").Body(), slacksim.BotToken)

	s.DenyCard(s.WaitForCard(inDialog, "Deny"), owner, "after the release")
	s.WaitForReply(inDialog, "the approver's reason: after the release")

	s.Reply(unadmitted, unknownUser, "no "+parseCode(s.WaitForCard(unadmitted, "Deny"))+" unadmitted text")
	s.WaitForReply(unadmitted, "reason is omitted")
	s.waitForEphemeral(unknownUser, "was not passed on")
	assert.NotContains(t, s.readStoredText(), "unadmitted text")

	s.Inject("views.open", 1, slacksim.Refuse("expired_trigger_id"))
	require.NoError(t, s.Click(s.Ctx, s.WaitForCard(noDialog, "Deny"), owner, "Deny"))
	assert.Equal(t, "agent got: the action was denied", s.WaitForReply(noDialog, "agent got").Body())
}

func TestExpiryIsDistinguishableFromADenial(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "r", "effect": "require_approval", "expiryMs": 1, "match": {"command": ["expires"]}}]`)
	errs := make(chan error, 1)
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		errs <- t.Authorize(ctx, newBashAction(t.Text))
		return nil
	}))
	s.Ask(member, "expires")
	err := <-errs
	require.ErrorIs(t, err, postern.ErrDenied)
	require.ErrorIs(t, err, postern.ErrApprovalExpired)
	assert.Empty(t, postern.DenialReason(err))

	s.DenyCard(s.WaitForCard(s.Ask(member, "deploy"), "Deny"), owner, "use staging")
	err = <-errs
	require.ErrorIs(t, err, postern.ErrDenied)
	require.NotErrorIs(t, err, postern.ErrApprovalExpired)
	assert.Equal(t, "use staging", postern.DenialReason(err))
}

func TestEditIsShownAsADiffAndIsVoidOnceTheFileChanges(t *testing.T) {
	s, dir := newFixture(t), t.TempDir()
	s.WriteAccess(`"policy": [{"id": "r", "effect": "auto_approve", "match": {"tool": "Read"}}]`)
	path, outside := filepath.Join(dir, "main.go"), filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(path, []byte("one\ntwo\n"), 0o600))
	require.NoError(t, os.WriteFile(outside, []byte("private content\n"), 0o600))
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if err := t.Authorize(ctx, policy.Action{Tool: "Edit", Dir: dir, Args: map[string]any{"file_path": path, "old_string": "two", "new_string": "2"}}); err != nil {
			return err
		}
		return t.Authorize(ctx, policy.Action{Tool: "Write", Dir: dir, Args: map[string]any{"file_path": outside, "content": "new\n"}})
	}))
	m := s.Ask(member, "go")
	first := s.WaitForCard(m, "Allow")
	assert.Contains(t, first.Body(), "\n one\n-two\n+2")
	assert.Contains(t, first.Text, "Edit main.go")
	require.NoError(t, os.WriteFile(path, []byte("uno\ntwo\n"), 0o600))
	s.ClickButton(first, owner, "Allow")
	s.WaitForReply(m, "Withdrawn: Edit main.go")
	second := s.WaitForCard(first, "Allow")
	assert.Contains(t, second.Body(), "\n uno\n-two\n+2")
	s.ClickButton(second, owner, "Allow")
	assert.NotContains(t, s.WaitForReply(first, "Allowed by").Body(), "two")
	write := s.WaitForCard(second, "Allow").Body()
	assert.Contains(t, write, "+new")
	assert.NotContains(t, write, "private content")
}

func TestApprovalIsVoidIfTheFileChangesBetweenTheVoteAndItsUse(t *testing.T) {
	s, dir := newFixture(t), t.TempDir()
	s.WriteAccess(`"policy": [{"id": "r", "effect": "auto_approve", "match": {"tool": "Read"}}]`)
	path := filepath.Join(dir, "main.go")
	require.NoError(t, os.WriteFile(path, []byte("one\ntwo\n"), 0o600))
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		ctx = authflow.WithWaitHooks(ctx, authflow.WaitHooks{BeforeAsk: func() {}, AfterApproval: func(context.Context) error {
			return os.WriteFile(path, []byte("uno\ntwo\n"), 0o600)
		}})
		return t.Authorize(ctx, policy.Action{Tool: "Edit", Dir: dir, Args: map[string]any{"file_path": path, "old_string": "two", "new_string": "2"}})
	}))
	m := s.Ask(member, "go")
	first := s.WaitForCard(m, "Allow")
	s.ClickButton(first, owner, "Allow")
	s.WaitForReply(m, "Withdrawn: Edit main.go")
	assert.Contains(t, s.WaitForCard(first, "Allow").Body(), "\n uno\n-two\n+2")
}

func TestWaitingTurnTakesNoSlotAndRejoinsItsVotesAfterARestart(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "r", "effect": "require_approval", "approvers": 2, "match": {"tool": "Bash"}}]`)
	_, _, stop := s.runBot(asksFirst, postern.WithSettings(postern.Settings{MaxConcurrentSessions: 1}))
	m := s.Ask(member, "run deploy")
	card := s.WaitForCard(m, "Allow")
	s.WaitForReply(s.Ask(member, "hello"), "echo hello")
	s.ClickButton(card, owner, "Allow")
	stop()
	s.runBot(asksFirst)
	s.ClickButton(card, coOwner, "Allow")
	s.WaitForReply(m, "ran deploy")
	assert.Len(t, s.ReadJournal(audit.Card), 1)
}

func TestRerunWithdrawsItsEarlierCardOnlyIfItAsksForANewAction(t *testing.T) {
	for firstCommand, expectedOpenCount := range map[string]int{"build": 2, "lint": 1} {
		t.Run(firstCommand, func(t *testing.T) {
			s := newFixture(t)
			newAgent := func(commands ...string) postern.Agent {
				return postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
					for _, command := range commands {
						if err := turn.Authorize(ctx, policy.Action{Tool: "Bash", Args: map[string]any{"command": command}, ReadOnly: true}); err != nil {
							return err
						}
					}
					return turn.Reply(ctx, "done")
				})
			}
			_, stop := s.Run(newAgent("build", "deploy"), asksFirst)
			m := s.Ask(member, "go")
			s.ClickButton(s.WaitForCard(m, "Allow"), owner, "Allow")
			s.WaitForReply(m, "Approval needed: Bash deploy")
			stop()
			s.Run(newAgent(firstCommand, "deploy"), asksFirst)
			s.WaitForReply(m, "Approval needed: Bash "+firstCommand)
			s.WaitUntil("only the current cards are open", func() bool {
				return strings.Count(strings.Join(posterntest.Bodies(s.Replies(m)), "\n"), "Approval needed") == expectedOpenCount
			})
		})
	}
}

func TestReminderByDMHasWorkingButtons(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(`"policy": [{"id": "r", "effect": "require_approval", "expiryMs": 12000, "match": {"tool": "Bash"}}]`)
	s.runBot()
	m := s.Ask(member, "run deploy")
	reminder, err := s.Wait(s.Ctx, s.DM(coOwner), "", slacksim.HasButton("Allow"))
	require.NoError(t, err)
	s.ClickButton(reminder, coOwner, "Allow")
	s.WaitForReply(m, "ran deploy")
}
