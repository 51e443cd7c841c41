package continuity_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/testutil/pgtest"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// Each history is: work, a backup while a card is open, work, a restore, a replay of all earlier work, and again.
func TestRestoreRepeatsNoEffect(t *testing.T) {
	for _, store := range []string{"sqlite", "postgres"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			var server *pgtest.Server
			if store == "postgres" {
				server = pgtest.New(t)
			}
			rapid.Check(t, func(rt *rapid.T) { checkHistory(rt, newFixture(t, server)) })
		})
	}
}

func checkHistory(t *rapid.T, f *fixture) {
	var (
		texts    []string
		messages []slacksim.Message
		posts    []postern.Post
	)
	sendMessage := func(prefix string) slacksim.Message {
		texts = append(texts, fmt.Sprint(prefix, len(texts)))
		messages = append(messages, f.Ask(member, texts[len(texts)-1]))
		return messages[len(messages)-1]
	}
	doWork := func() {
		for _, step := range rapid.SliceOfN(rapid.SampledFrom([]string{"message", "post", "restart"}), 1, 4).Draw(t, "work") {
			switch step {
			case "message":
				f.WaitForReply(sendMessage("say "), "done")
			case "post":
				posts = append(posts, f.newGrantedPost(fmt.Sprint("post ", len(posts))))
				_, err := f.bridge.Post(f.Ctx, posts[len(posts)-1])
				require.NoError(t, err)
			case "restart":
				require.NoError(t, f.stop())
				f.startBridge()
				require.False(t, f.getStatus().RestoreUnconfirmed)
			}
		}
	}
	f.startBridge()
	for range 2 {
		doWork()
		request := sendMessage("run ")
		card := f.WaitForCard(request, "Allow")
		restoreDatabase, restoreHome := f.saveState()
		f.ClickButton(card, owner, "Allow")
		f.WaitForReply(request, "done")
		doWork()
		f.waitUntilIdle()
		require.NoError(t, f.stop())
		thread := posterntest.Bodies(f.Replies(request))

		kind := rapid.SampledFrom([]string{"database", "home", "empty"}).Draw(t, "restore")
		map[string]func(){"database": restoreDatabase, "home": restoreHome, "empty": f.replaceDatabase}[kind]()
		f.startBridge()
		require.True(t, f.getStatus().RestoreUnconfirmed)
		require.NoError(t, admin.Of(f.bridge).ConfirmRestore(f.Ctx, "ana"))
		for _, post := range posts {
			_, err := f.bridge.Post(f.Ctx, post)
			require.ErrorIs(t, err, postern.ErrDenied)
		}
		for _, m := range messages {
			require.NoError(t, f.Edit(m, slacksim.Mention+" edited"))
		}
		require.Error(t, admin.Of(f.bridge).Vote(f.Ctx, f.ReadJournal(audit.Card)[0].Key, "ana", true))
		f.WaitForReply(sendMessage("say "), "done")
		f.waitUntilIdle()
		require.Equal(t, thread, posterntest.Bodies(f.Replies(request)), "the card and the answer are unchanged")
		require.Zero(t, f.getStatus().Approvals)
		require.Zero(t, f.getTurnCount("edited"))
		for _, text := range texts {
			require.Equal(t, 1, f.getTurnCount(text), text)
		}
	}
	require.NoError(t, f.stop())
}

func TestOnlyTheFirstOwnerIsServedUntilARestoreIsConfirmed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, nil)
	f.startBridge()
	require.ErrorContains(t, admin.Of(f.bridge).ConfirmRestore(f.Ctx, "ana"), "no restore")
	_, restoreHome := f.saveState()
	require.NoError(t, f.stop())
	restoreHome()
	f.startBridge()

	removed, kept := f.Ask(member, "from a removed member"), f.Ask(posterntest.CoOwner, "from a co-owner")
	f.WaitForReply(removed, "until the owner has confirmed")
	request := f.Ask(owner, "run deploy")
	card := f.WaitForCard(request, "Allow")
	f.ClickButton(card, posterntest.CoOwner, "Allow")
	f.WaitUntil("the click is rejected", func() bool { return len(f.Ephemerals(channel, posterntest.CoOwner)) > 0 })
	f.ClickButton(card, owner, "Allow")
	f.WaitForReply(request, "done")
	_, err := f.bridge.Post(f.Ctx, f.newGrantedPost("text"))
	require.ErrorContains(t, err, "until the restore is confirmed")
	assert.Zero(t, f.getTurnCount("from a co-owner"))

	f.WriteAccess(`"channels": {"` + channel + `": {"allowFrom": ["` + posterntest.CoOwner + `"]}}`)
	require.NoError(t, admin.Of(f.bridge).ConfirmRestore(f.Ctx, "ana"))
	f.WaitForReply(kept, "done")
	f.waitUntilIdle()
	assert.Zero(t, f.getTurnCount("from a removed member"))
	assert.Empty(t, f.getStatus().Problems)
}

func TestJournalAloneShowsAnOlderOrANewDatabase(t *testing.T) {
	for _, expected := range []string{"older than the journal", "the database is new"} {
		t.Run(expected, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, nil)
			f.startBridge()
			restore, _ := f.saveState()
			f.WaitForReply(f.Ask(member, "hello"), "done")
			require.NoError(t, f.stop())
			if expected == "the database is new" {
				restore = f.replaceDatabase
			}
			restore()
			require.NoError(t, os.Remove(f.getPath("store.revision"))) // it may lag after a crash
			f.bridge, _ = f.openBridge()
			assert.Contains(t, fmt.Sprint(f.getStatus().Problems), expected)
			require.Error(t, admin.Of(f.bridge).DropItem(f.Ctx, "absent", "ana"))
			assert.Len(t, f.ReadJournal(audit.Restore), 1, "an operator's decision applies the restore first")
		})
	}
}

func TestRestoreReportsOnlyTheUnansweredMessages(t *testing.T) {
	for _, kind := range []string{"database", "home", "empty"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, nil)
			f.startBridge()
			restoreDatabase, restoreHome := f.saveState()
			answered, continued := f.Ask(member, "one"), f.Ask(member, "two")
			f.WaitForReply(answered, "done")
			f.WaitForReply(continued, "done")
			f.waitUntilIdle()
			require.NoError(t, f.stop())
			f.Reply(continued, member, "missed")
			missed, notAdmitted := f.Ask(member, "missed"), f.Ask(posterntest.UnknownUser, "missed")
			missedDM := f.Say(f.DM(owner), owner, "missed")
			map[string]func(){"database": restoreDatabase, "home": restoreHome, "empty": f.replaceDatabase}[kind]()
			f.startBridge()
			for _, m := range []slacksim.Message{continued, missed, missedDM} {
				f.WaitForReply(m, "I was restored from a backup, and have not answered 1 message(s)")
			}
			f.WaitForReply(f.Ask(member, "!status"), "!status was not run")
			f.waitUntilIdle()
			assert.Len(t, f.Replies(answered), 1)
			assert.Len(t, f.Replies(missed), 1)
			assert.Empty(t, f.Replies(notAdmitted))
			assert.Zero(t, f.getTurnCount("missed"))
		})
	}
}
