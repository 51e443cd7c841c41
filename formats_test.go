package postern_test

import (
	"context"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

var writeHome = flag.String("write-home", "", "store a home of today's formats in this new directory, such as testdata/homes/v2")

var ownersDM = slacksim.Channel{ID: "D0OWNER", DMUser: posterntest.Owner}

// TestWriteHome leaves something of each kind: a memory, a follow-up, a
// quarantined turn, an open card, an unsent reply, and a journal under its second key.
func TestWriteHome(t *testing.T) {
	if *writeHome == "" {
		t.Skip("needs -write-home")
	}
	s := posterntest.NewUnlimited(t)
	s.WriteFile(home.Settings, "// Comments are allowed.\n{\"version\": 1, \"maxConcurrentSessions\": 7}\n")
	b, stop := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		switch turn.Text {
		case "fail":
			return assert.AnError
		case "ask":
			return turn.Authorize(ctx, policy.Action{Tool: "deploy"})
		}
		require.NoError(t, turn.Remember(ctx, "colour", "green"))
		require.NoError(t, turn.FollowUp(ctx, time.Minute, "the follow-up"))
		return turn.Reply(ctx, "the unsent reply")
	}), postern.WithProfile(postern.Profile{AsksFirst: true}))
	s.WaitForReply(s.Ask(posterntest.Member, "fail"), "!retry")
	s.WaitForCard(s.Ask(posterntest.Member, "ask"), "Allow")
	calls := s.Calls("chat.postMessage")
	s.Inject("chat.postMessage", -1, slacksim.RateLimit(time.Minute))
	s.Say(s.AddChannel(ownersDM), posterntest.Owner, "remember")
	s.WaitUntil("the reply is refused", func() bool { return s.Calls("chat.postMessage") > calls })
	stop()
	require.NoError(t, b.Close())

	dir, err := home.Find(s.Home)
	require.NoError(t, err)
	w, err := dir.OpenJournal()
	require.NoError(t, err)
	_, err = w.RotateKey()
	require.NoError(t, err)
	require.NoError(t, w.Close())
	require.NoError(t, errors.Join(os.Remove(dir.Path(home.Env)), os.Remove(dir.Path("journal.lock"))))
	require.NoError(t, os.CopyFS(*writeHome, os.DirFS(s.Home)))
}

func TestStoredHomesOpenWhole(t *testing.T) {
	homes, err := filepath.Glob("testdata/homes/v*")
	require.NoError(t, err)
	require.NotEmpty(t, homes)
	for _, stored := range homes {
		t.Run(filepath.Base(stored), func(t *testing.T) {
			s := posterntest.NewUnlimited(t)
			dm := s.AddChannel(ownersDM)
			copyStoredHome(s, stored)
			path := filepath.Join(s.Home, home.Journal)
			before, err := journal.Verify(s.Ctx, path, journal.VerifyOptions{})
			require.NoError(t, err)

			// The bubble's clock stands in the past, so nothing has expired there.
			synctest.Test(t, func(t *testing.T) {
				b, err := postern.Open(t.Context(), s.Home, nil)
				require.NoError(t, err)
				defer func() { require.NoError(t, b.Close()) }()
				assert.Equal(t, 7, b.Settings().MaxConcurrentSessions)
				threads, err := b.Threads(t.Context())
				require.NoError(t, err)
				assert.Len(t, threads, 3)
				cards, err := admin.Of(b).ListApprovals(t.Context())
				require.NoError(t, err)
				require.Len(t, cards, 1)
				assert.Equal(t, "deploy", cards[0].Tool)
				status, err := b.Status(t.Context())
				require.NoError(t, err)
				assert.Equal(t, 1, status.Inbox["dead"])
				thread, err := b.Thread(t.Context(), dm, "")
				require.NoError(t, err)
				colour, err := thread.Recall(t.Context(), "colour")
				require.NoError(t, err)
				assert.Equal(t, "green", colour)
			})

			_, stop := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error { return turn.Reply(ctx, turn.Text) }))
			for _, text := range []string{"the unsent reply", "the follow-up"} {
				_, err = s.Wait(s.Ctx, dm, "", slacksim.Containing(text))
				require.NoError(t, err, text)
			}
			stop()
			after, err := journal.Verify(s.Ctx, path, journal.VerifyOptions{})
			require.NoError(t, err)
			assert.Greater(t, after.Entries, before.Entries)
		})
	}
}

func TestFilesOfALaterVersionAreRefusedAsSuch(t *testing.T) {
	for _, name := range []string{home.Settings, home.Access} {
		s := posterntest.NewUnlimited(t)
		s.WriteFile(name, `{"version": 2, "newKey": true}`)
		_, err := postern.Open(t.Context(), s.Home, nil)
		require.ErrorContains(t, err, "update Postern", name)
	}
}

func copyStoredHome(s *posterntest.Fixture, dir string) {
	files, err := os.ReadDir(dir)
	require.NoError(s.T, err)
	for _, file := range files {
		if data, err := os.ReadFile(filepath.Join(dir, file.Name())); !file.IsDir() && assert.NoError(s.T, err) {
			s.WriteFile(file.Name(), string(data))
		}
	}
}

// inFlightHome was copied from a running process of the first release. It holds
// a card with one of two votes, a used grant, and one DM each with a turn that
// has deployed, an uncertain reply and a queued reply.
const inFlightHome = "testdata/in-flight/v1"

func TestStoredVoteAndUsedGrantSurviveAnUpgrade(t *testing.T) {
	s := posterntest.NewUnlimited(t)
	copyStoredHome(s, inFlightHome)
	text, err := os.ReadFile(filepath.Join(inFlightHome, "used-grant.txt"))
	require.NoError(t, err)
	usedGrant, err := approval.ParseGrant(string(text))
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(usedGrant.Expires.Add(-59 * time.Minute))) // to a minute after the home was stored
		b, err := postern.Open(t.Context(), s.Home, nil)
		require.NoError(t, err)
		defer func() { require.NoError(t, b.Close()) }()
		_, err = b.Post(t.Context(), withGrants(summary, string(text)))
		require.ErrorIs(t, err, approval.ErrSpent)

		open, err := admin.Of(b).ListApprovals(t.Context())
		require.NoError(t, err)
		require.Len(t, open, 1)
		assert.Equal(t, []string{owner}, open[0].AllowedBy)
		assert.Equal(t, 1, open[0].Missing)
		require.NoError(t, admin.Of(b).Vote(t.Context(), open[0].Code, "ana", true))
	})
	grants := s.ReadJournal(audit.Grant)
	assert.Equal(t, []string{owner, "operator:ana"}, grants[len(grants)-1].By)
}

func TestStoredWorkInFlightIsNeitherLostNorRepeated(t *testing.T) {
	s := newFixture(t)
	copyStoredHome(s.Fixture, inFlightHome)
	openDM := func(user string) slacksim.Message {
		return slacksim.Message{Channel: s.AddChannel(slacksim.Channel{ID: "D" + user[1:], DMUser: user})}
	}
	deployed, uncertain, queued := openDM(owner), openDM(coOwner), openDM("U0THIRD")
	// This Slack lacks the stored messages, which would count as deleted.
	s.Inject("conversations.history", -1, slacksim.Refuse("missing_scope"))
	var deployments stringLog
	b, _ := s.Run(postern.AgentFunc(func(ctx context.Context, turn *postern.Turn) error {
		if turn.Text != "deploy" {
			return nil
		}
		deployments.addItem(turn.Text)
		return turn.Reply(ctx, "already done: "+strings.Join(turn.PriorActions, ", "))
	}), asksFirst)
	s.WaitForReply(queued, "the queued reply")
	s.WaitForReply(deployed, "after an action had been allowed")
	s.WaitUntil("the turn is quarantined", func() bool { status, _ := b.Status(s.Ctx); return status.Inbox["dead"] == 1 })
	assert.Empty(t, deployments.getItems())
	s.Say(deployed.Channel, owner, "!retry")
	s.WaitForReply(deployed, `already done: deploy { "version": "1.2" }`)
	assert.Empty(t, s.Thread(uncertain.Channel, ""), "it may have been sent")
	s.Heal()
	s.WaitForReply(uncertain, "the uncertain reply")
}
