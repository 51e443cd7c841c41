package slacksim_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/slackio/slacksim"
)

func TestBoltSDKWorksAgainstTheSimulator(t *testing.T) {
	modules := testenv.NodeModules(t, "@slack/bolt")
	ctx, sim := startServer(t, slacksim.Config{AckTimeout: waitTimeout, TriggerTTL: waitTimeout, PageSize: 2})
	bot := exec.CommandContext(ctx, testenv.Program(t, "node"), "testdata/bolt.cjs")
	bot.Env = append(sim.Env(), "NODE_PATH="+modules, "HOME="+t.TempDir())
	bot.Stdout, bot.Stderr = t.Output(), t.Output()
	require.NoError(t, bot.Start())
	t.Cleanup(func() { _ = bot.Wait() }) // ctx has ended by then
	require.NoError(t, sim.WaitConnected(ctx))

	question := sim.Say("C1", "U1", slacksim.Mention+" ship it")
	card, err := sim.WaitReply(ctx, question, slacksim.HasButton("Deploy"))
	require.NoError(t, err)
	require.NoError(t, sim.Click(ctx, card, "U1", "Deploy"))
	view, err := sim.WaitView(ctx, "U1")
	require.NoError(t, err)
	assert.Equal(t, "Deploy v7", view.Title)

	problems, err := sim.Submit(ctx, view, map[string][]string{"Reason": {"x"}})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"reason": "Say more"}, problems)
	problems, err = sim.Submit(ctx, view, map[string][]string{"Reason": {"a fix"}})
	require.NoError(t, err)
	assert.Empty(t, problems)
	card, err = sim.WaitReply(ctx, question, slacksim.Containing("U1 deployed: a fix"))
	require.NoError(t, err)
	assert.Empty(t, card.Buttons())

	share, err := sim.WaitReply(ctx, sim.Reply(question, "U1", "transcript"), nil)
	require.NoError(t, err)
	require.Len(t, share.Files, 1)
	assert.Equal(t, question.Text+"\nU1 deployed: a fix\ntranscript\nchannel_not_found", string(share.Files[0].Data))
	waitUntil(t, func() bool { return sim.Unacked() == 0 })
}
