package history_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/slackio"
)

type singleChannelSlack struct {
	history.Slack
	channel slackio.Channel
}

func (s singleChannelSlack) Channel(context.Context, string) (slackio.Channel, error) {
	return s.channel, nil
}

func (singleChannelSlack) Members(context.Context, string) ([]string, error) {
	return []string{"U1", "UBOT"}, nil
}

func (singleChannelSlack) Identify(context.Context) (slackio.Identity, error) {
	return slackio.Identity{User: "UBOT"}, nil
}

func TestOnlyAnUnsharedPublicChannelHasPublicMembers(t *testing.T) {
	for channel, expected := range map[slackio.Channel][]string{{}: {"U1"}, {Private: true}: nil, {Shared: true}: nil, {DM: true}: nil} {
		r := history.Reader{Slack: singleChannelSlack{channel: channel}}
		members, err := r.ListPublicMembers(t.Context(), state.Address{Channel: "C1"})
		require.NoError(t, err)
		assert.Equal(t, expected, members, "%+v", channel)
	}
}
