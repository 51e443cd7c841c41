package postern_test

import (
	"context"
	"testing"

	"github.com/postern/postern"
	"github.com/postern/postern/posterntest"
)

type verbAgent struct{ postern.AgentFunc }

func newStaticVerb(name, answer string) postern.Verb {
	return postern.Verb{Name: name, Run: func(context.Context, postern.Call) (string, error) { return answer, nil }}
}

func (verbAgent) Start(context.Context, *postern.Bridge) (postern.Profile, error) {
	return postern.Profile{Verbs: []postern.Verb{newStaticVerb("theirs", "from the agent")}}, nil
}

func (verbAgent) Close() error { return nil }

func TestAddedVerbsStandBesideTheAgents(t *testing.T) {
	t.Parallel()
	s := posterntest.NewUnlimited(t)
	b := s.Open(verbAgent{})
	b.AddCommands(newStaticVerb("ours", "from the program"))
	ctx, stop := context.WithCancel(s.Ctx)
	done := make(chan error)
	go func() { done <- b.Run(ctx) }()
	defer func() { stop(); <-done }()
	s.WaitUntil("a socket is open", func() bool { status, _ := b.Status(ctx); return status.Connected })
	s.WaitForReply(s.Ask(posterntest.Member, "!ours"), "from the program")
	s.WaitForReply(s.Ask(posterntest.Member, "!theirs"), "from the agent")
}
