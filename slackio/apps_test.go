package slackio_test

import (
	"bytes"
	"encoding/json"
	"image"
	"image/png"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

func TestAnAppIsMadeChangedAndGivenAnIcon(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	_, err := slackio.NewApps(slacksim.BotToken, r.sim.APIURL())
	require.ErrorContains(t, err, "xoxe.xoxp-")
	manifest := func(scope string) json.RawMessage {
		return json.RawMessage(`{"display_information":{"name":"a"},"features":{"bot_user":{}},"oauth_config":{"scopes":{"bot":["` + scope + `"]}}}`)
	}
	expired, err := slackio.NewApps("xoxe.xoxp-1-expired", r.sim.APIURL())
	require.NoError(t, err)
	defer expired.Close()
	_, err = expired.Create(r.ctx, manifest("chat:write"))
	require.ErrorContains(t, err, "does not accept the configuration token")

	apps, err := slackio.NewApps(slacksim.ConfigToken+"\n", r.sim.APIURL())
	require.NoError(t, err)
	defer apps.Close()
	_, err = apps.Create(r.ctx, json.RawMessage(`{"settings":{}}`))
	require.ErrorContains(t, err, "invalid_manifest")
	app, err := apps.Create(r.ctx, manifest("chat:write"))
	require.NoError(t, err)
	require.ErrorContains(t, apps.Update(r.ctx, "A0OTHER", manifest("im:read")), "invalid_app_id")
	require.NoError(t, apps.Update(r.ctx, app, manifest("im:read")))
	exported, err := apps.Export(r.ctx, app)
	require.NoError(t, err)
	assert.JSONEq(t, string(manifest("im:read")), string(exported))
	r.sim.Install()
	id, err := r.Identify(r.ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"im:read"}, id.Scopes)

	square := func(side int) []byte {
		var out bytes.Buffer
		require.NoError(t, png.Encode(&out, image.NewGray(image.Rect(0, 0, side, side))))
		return out.Bytes()
	}
	require.ErrorContains(t, apps.SetIcon(r.ctx, app, "a.png", square(511)), "512 to 2,000")
	require.NoError(t, apps.SetIcon(r.ctx, app, "a.png", square(512)))
	assert.Equal(t, string(square(512)), r.sim.App().Icon)
}

func TestSetupChecksTokensAndSendsDM(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	require.NoError(t, r.CheckAppToken(r.ctx))
	for range 2 {
		sockets, err := r.CountSockets(r.ctx)
		require.NoError(t, err)
		assert.Zero(t, sockets, "its own does not count")
		require.Eventually(t, func() bool { return r.sim.Sockets() == 0 }, time.Minute, time.Millisecond)
	}
	require.NoError(t, r.CheckPerson(r.ctx, "U100"))
	require.ErrorContains(t, r.CheckPerson(r.ctx, "U0NOBODY"), "no person")
	require.ErrorContains(t, r.CheckPerson(r.ctx, slacksim.BotUser), "no person")

	require.NoError(t, r.SendDM(r.ctx, "U100", "done <!channel>"))
	messages := r.sim.Thread(r.sim.DM("U100"), "")
	require.Len(t, messages, 1)
	assert.Empty(t, messages[0].Notifies())

	r.sim.Revoke()
	require.ErrorIs(t, r.CheckAppToken(r.ctx), slackio.ErrAuth)
	_, err := r.CountSockets(r.ctx)
	require.ErrorIs(t, err, slackio.ErrAuth)
}
