package slackio

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/slack-go/slack"
)

// HomeOpened reports that User has opened the app's Home tab.
type HomeOpened struct{ User string }

func (h *HomeOpened) partitionKey() string { return h.User }

// PublishHome replaces user's Home tab with parts, each the Blocks of a [Card]. It returns [ErrCannotShow] for more than 100 blocks.
func (c *Client) PublishHome(ctx context.Context, user string, parts []json.RawMessage) error {
	view := slack.HomeTabViewRequest{Type: slack.VTHomeTab}
	for _, part := range parts {
		blocks, err := parseRawBlocks(part)
		if err != nil {
			return err
		}
		view.Blocks.BlockSet = append(view.Blocks.BlockSet, blocks...)
	}
	if count := len(view.Blocks.BlockSet); count > maxModalBlocks {
		return fmt.Errorf("%w: it has %d blocks, and the limit is %d", ErrCannotShow, count, maxModalBlocks)
	}
	_, err := callForResult(ctx, c, "views.publish", func(ctx context.Context) (*slack.ViewResponse, error) {
		return c.api.PublishViewContext(ctx, slack.PublishViewContextRequest{UserID: user, View: view})
	})
	return err
}
