package postern_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

// describeTurn replies with all that the turn holds.
func describeTurn(ctx context.Context, t *postern.Turn) error {
	text := fmt.Sprintf("text=%s quotes=%v omitted=%v", t.Text, t.Quotes, t.Omitted)
	for _, f := range t.Files {
		data, err := t.Download(ctx, f)
		text += fmt.Sprintf(" file=%s:%q:%v:%s", f.Name, data, err, f.Transcript)
	}
	return t.Reply(ctx, text)
}

func startDescribingBridge(t *testing.T, access string) *posterntest.Fixture {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	s.WriteAccess(access)
	s.Run(postern.AgentFunc(describeTurn))
	return s
}

func TestEveryKindOfFileReachesTheAgent(t *testing.T) {
	s := startDescribingBridge(t, `"channels": {"C0OPS": {"requireMention": true}, "C0SHARED": {"requireMention": true, "allowShared": true}}`)
	s.AddChannel(slacksim.Channel{ID: "C0SHARED", Name: "shared", Shared: true})
	notes := slacksim.WithFile("notes.txt", []byte("hello"))
	const expected = `file=notes.txt:"hello":<nil>`
	s.WaitForReply(s.Ask(posterntest.Member, "pdf", slacksim.WithFile("a.pdf", []byte("%PDF-1.4"))), `file=a.pdf:"%PDF-1.4":<nil>`)
	s.WaitForReply(s.Say("C0SHARED", posterntest.Member, slacksim.Mention+" id only", notes), expected)
	s.WaitForReply(s.Ask(posterntest.Member, "forward", slacksim.Forwarding(s.Say(posterntest.Channel, posterntest.Owner, "see notes", notes))), expected)
	s.WaitForReply(s.Ask(posterntest.Member, "clip", slacksim.WithVoiceClip("restart the server")), ":restart the server")

	m := s.Ask(posterntest.Member, "late", notes, slacksim.WithEventDelay(50*time.Millisecond))
	s.WaitForReply(m, expected)
	assert.Len(t, s.Replies(m), 1)
}

func TestADownloadErrorHasNoSignedURL(t *testing.T) {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		t.Files[0].URL = strings.Replace(t.Files[0].URL, "/download/", "/", 1) // url_private, which redirects
		return describeTurn(ctx, t)
	}))
	reply := s.WaitForReply(s.Ask(posterntest.Member, "pdf", slacksim.WithFile("a.pdf", []byte("%PDF-1.4"))), "downloading")
	assert.NotContains(t, reply.Body(), "signature")
}

func TestFilesThatArriveAfterTheTurnBeganRestartIt(t *testing.T) {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	s.Run(postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error {
		if len(t.Files) == 0 {
			<-ctx.Done()
		}
		return describeTurn(ctx, t)
	}), postern.WithProfile(postern.Profile{AsksFirst: true}))
	s.WaitForReply(s.Ask(posterntest.Member, "late", slacksim.WithFile("a.txt", []byte("x")), slacksim.WithEventDelay(time.Second)), "file=a.txt")
}

func TestAForwardToADMIsQuotedIfItsAuthorIsAdmittedInThisHome(t *testing.T) {
	s := startDescribingBridge(t, "")
	forward := func(author string) slacksim.Message {
		return s.Say(s.DM(posterntest.Owner), posterntest.Owner, "look", slacksim.Forwarding(s.Say(posterntest.Channel, author, "the disk is full")))
	}
	s.WaitForReply(forward(posterntest.Member), "quotes=[{U0MEMBER the disk is full false}]")
	m := forward(posterntest.UnknownUser)
	s.WaitForReply(m, "quotes=[] omitted=[1 forwarded message")
	s.ClickButton(s.WaitForCard(m, "Include"), posterntest.Owner, "Include")
	s.WaitForReply(m, "quotes=[{U0STRANGER the disk is full true}]")
}

func TestAnOmittedAlertIsReportedAndCanBeIncluded(t *testing.T) {
	s := startDescribingBridge(t, "")
	s.AddUser(slacksim.User{ID: "U0ALERT", Bot: "B0ALERT", App: "A0ALERT"})
	m := s.Reply(s.Say(posterntest.Channel, "U0ALERT", "db1 is down"), posterntest.Member, slacksim.Mention+" look into this")
	s.WaitForReply(m, "quotes=[] omitted=[1 earlier message")
	card := s.WaitForCard(m, "Include")
	findInclusions := func() []posterntest.Entry {
		return slices.DeleteFunc(s.ReadJournal(audit.Admit), func(e posterntest.Entry) bool { return e.Reason != "included_untrusted" })
	}
	s.ClickButton(card, posterntest.UnknownUser, "Include")
	s.ClickButton(card, posterntest.Member, "Include")
	s.WaitForReply(m, "quotes=[{U0ALERT db1 is down true}]")
	s.WaitUntil("the inclusion is journaled", func() bool { return len(findInclusions()) > 0 })
	require.Len(t, findInclusions(), 1)
	assert.Equal(t, posterntest.Member, findInclusions()[0].User)
}

func TestAPersonIsToldOnceThatAMessageThroughAnAppIsIgnored(t *testing.T) {
	s := startDescribingBridge(t, "")
	first := s.Ask(posterntest.Member, "one", slacksim.ViaApp("A0OTHER"))
	s.WaitForReply(first, "sent through an app")
	s.Reply(first, posterntest.Member, slacksim.Mention+" two", slacksim.ViaApp("A0OTHER"))
	s.WaitForReply(s.Reply(first, posterntest.Member, slacksim.Mention+" three"), "text=three")
	assert.Equal(t, 1, strings.Count(fmt.Sprint(posterntest.Bodies(s.Replies(first))), "sent through an app"))
	assert.Len(t, s.ReadJournal(audit.Turn), 1)
}

func TestAMentionInCodeStartsNoTurn(t *testing.T) {
	s := startDescribingBridge(t, "")
	m := s.Say(posterntest.Channel, posterntest.Member, "type `"+slacksim.Mention+"` or ```"+slacksim.Mention+"```")
	s.WaitForReply(s.Reply(m, posterntest.Member, slacksim.Mention+" now"), "text=now")
	assert.Len(t, s.Replies(m), 1)
}

func TestTheMentionThatInvitesTheBotIsAnswered(t *testing.T) {
	for name, scopes := range map[string][]string{
		"with app_mention":    slacksim.AllScopes(),
		"without app_mention": slices.DeleteFunc(slacksim.AllScopes(), func(scope string) bool { return scope == "app_mentions:read" }),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := posterntest.NewWith(t, slacksim.Config{Scopes: scopes})
			s.WriteAccess(`"channelPatterns": {"inc-*": {"requireMention": true}}`)
			s.Run(postern.AgentFunc(describeTurn))
			s.AddChannel(slacksim.Channel{ID: "C0INC", Name: "inc-1", WithoutBot: true})
			s.WaitForReply(s.Say("C0INC", posterntest.Owner, slacksim.Mention+" help", slacksim.AsInvitation()), "text=help")
		})
	}
}
