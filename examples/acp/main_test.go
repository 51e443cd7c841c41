package main

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/posterntest"
)

func TestMain(m *testing.M) {
	fakeagent.Main()
	os.Exit(m.Run())
}

func TestTheAgentAnswersInSlack(t *testing.T) {
	s := posterntest.New(t)
	t.Setenv("POSTERN_HOME", s.Home)
	agent, err := fakeagent.Start(fakeagent.Script{Prompt: func(c *fakeagent.Call) string { c.Say("heard " + c.Text()); return "" }})
	require.NoError(t, err)
	defer agent.Close()
	ctx, stop := context.WithCancel(s.Ctx)
	defer stop()
	done := make(chan error)
	go func() { done <- runAgent(ctx, agent.Command) }()
	require.NoError(t, s.WaitConnected(ctx))
	s.WaitForReply(s.Ask(posterntest.Member, "hello"), "heard hello")
	stop()
	require.NoError(t, <-done)
}
