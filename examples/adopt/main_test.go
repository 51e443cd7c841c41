package main

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/slack-go/slack"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

func TestMemberGetsOnePongAndAnUnknownUserNone(t *testing.T) {
	s := posterntest.New(t)
	api := slack.New(slacksim.BotToken, slack.OptionAPIURL(s.APIURL()), slack.OptionAppLevelToken(slacksim.AppToken))
	ctx, stop := context.WithCancel(s.Ctx)
	done := make(chan error)
	go func() {
		done <- runBot(ctx, api, filepath.Join(s.Home, "access.json"), filepath.Join(s.Home, "state.db"))
	}()
	require.NoError(t, s.WaitConnected(ctx))

	refused, asked := s.Ask(posterntest.UnknownUser, "ping"), s.Ask(posterntest.Member, "ping")
	require.NoError(t, s.Resend(asked))
	s.WaitForReply(s.Ask(posterntest.Member, "ping"), "pong")
	s.WaitForReply(asked, "pong")
	stop()
	require.ErrorIs(t, <-done, context.Canceled)
	require.Len(t, s.Replies(asked), 1)
	require.Empty(t, s.Replies(refused))
}
