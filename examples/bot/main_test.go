package main

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/slackio/slacksim"
)

func TestDeployNeedsTwoPeopleAndIsAnnouncedOnce(t *testing.T) {
	slack, err := slacksim.Start(slacksim.Config{})
	require.NoError(t, err)
	defer slack.Close()
	ops := slack.AddChannel(slacksim.Channel{ID: "C0OPS"})
	home := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(home, "access.json"), []byte(`{
		"allowFrom": ["U0ONE", "U0TWO"], "channels": {"C0OPS": {"requireMention": true}},
		"policy": [{"id": "two", "effect": "require_approval", "approvers": 2, "match": {"tool": "deploy"}}]}`), 0o600))

	bridge, err := postern.Open(t.Context(), home, postern.AgentFunc(answerMessage), postern.WithEnv(slack.Env()...))
	require.NoError(t, err)
	defer bridge.Close()
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- bridge.Run(ctx) }()
	require.NoError(t, slack.WaitConnected(ctx))

	asked := slack.Say(ops, "U0ONE", slacksim.Mention+" deploy v42")
	card, err := slack.WaitReply(ctx, asked, slacksim.HasButton("Allow"))
	require.NoError(t, err)
	slack.Inject("chat.postMessage", 1, slacksim.LostAnswer())
	require.NoError(t, slack.Click(ctx, card, "U0ONE", "Allow"))
	require.NoError(t, slack.Click(ctx, card, "U0TWO", "Allow"))
	_, err = slack.WaitReply(ctx, asked, slacksim.Containing("Deployed **v42**"))
	require.NoError(t, err)

	stop()
	require.NoError(t, <-done)
	require.Len(t, slack.Replies(asked), 2, "the card and one answer")
}
