package slackio

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/slack-go/slack"
)

// Apps creates and updates Slack apps on behalf of the owner of a configuration token.
type Apps struct {
	c     *Client
	token string
}

// NewApps returns an Apps, or an error if token or apiURL is malformed. It makes no API call.
// apiURL is as [Config.APIURL].
func NewApps(token, apiURL string) (*Apps, error) {
	token = strings.TrimSpace(token)
	if err := checkToken("the configuration token", token, "xoxe.xoxp-", configTokenRemediation); err != nil {
		return nil, err
	}
	wire, err := newTransport(apiURL, nil)
	if err != nil {
		return nil, err
	}
	c := Wrap(slack.New("", slack.OptionAPIURL(wire.api.String()), slack.OptionHTTPClient(wire)), nil)
	c.transport = wire
	return &Apps{c, token}, nil
}

const configTokenRemediation = `generate one under "Your App Configuration Tokens" at https://api.slack.com/apps, and copy its access token, which lasts 12 hours`

// Close releases idle connections.
func (a *Apps) Close() { a.c.Close() }

// Create creates an app from manifest and returns its ID. A user must still install the app.
func (a *Apps) Create(ctx context.Context, manifest json.RawMessage) (app string, err error) {
	err = a.callMethod(ctx, "apps.manifest.create", func(ctx context.Context) error {
		made, err := a.c.api.CreateManifestRawContext(ctx, manifest, a.token)
		if made != nil {
			app = made.AppId
		}
		return err
	})
	return app, err
}

// Export returns an app's manifest.
func (a *Apps) Export(ctx context.Context, app string) (manifest json.RawMessage, err error) {
	err = a.callMethod(ctx, "apps.manifest.export", func(ctx context.Context) (err error) {
		manifest, err = a.c.api.ExportManifestRawContext(ctx, a.token, app)
		return err
	})
	return manifest, err
}

// Update replaces the app's manifest. New scopes take effect after the app is reinstalled.
func (a *Apps) Update(ctx context.Context, app string, manifest json.RawMessage) error {
	return a.callMethod(ctx, "apps.manifest.update", func(ctx context.Context) error {
		_, err := a.c.api.UpdateManifestRawContext(ctx, manifest, a.token, app)
		return err
	})
}

// SetIcon sets the app's icon to image, a square of 512 to 2,000 pixels. name is the file name.
func (a *Apps) SetIcon(ctx context.Context, app, name string, image []byte) error {
	return a.callMethod(ctx, "apps.icon.set", func(ctx context.Context) error {
		return a.c.api.SetAppIconContext(ctx, a.token, app, slack.SetAppIconParameters{File: bytes.NewReader(image), Filename: name})
	})
}

func (a *Apps) callMethod(ctx context.Context, method string, call func(context.Context) error) error {
	err := a.c.callMethod(ctx, method, call)
	if apiErr, ok := errors.AsType[*APIError](err); ok {
		switch {
		case errors.Is(err, ErrAuth):
			apiErr.remediation = "Slack does not accept the configuration token: " + configTokenRemediation
		case apiErr.Name == "invalid_icon_size":
			apiErr.remediation = "use a square picture of 512 to 2,000 pixels a side"
		}
	}
	return err
}

// CheckAppToken verifies the app token without opening a socket. The error matches [ErrAuth] if
// Slack rejects the token.
func (c *Client) CheckAppToken(ctx context.Context) error {
	return c.callMethod(ctx, openMethod, func(ctx context.Context) error {
		_, _, err := c.api.StartSocketModeContext(ctx)
		return err
	})
}

// CountSockets returns the number of sockets that the app has open, by briefly opening another.
// Slack redelivers a message that is routed to that socket, but not a click.
func (c *Client) CountSockets(ctx context.Context) (int, error) {
	s, hello, err := c.dialSocket(ctx)
	if err != nil {
		return 0, err
	}
	s.beginClose()
	for err == nil { // Slack counts the socket until it has responded to the close frame
		_, err = s.readFrame()
	}
	s.closeConn()
	return max(hello.Sockets-1, 0), nil
}

// SendDM posts plain text to user's DM, bypassing the outbox. It is for setup messages, when no
// bridge may be running.
func (c *Client) SendDM(ctx context.Context, user, text string) error {
	return c.callMethod(ctx, "chat.postMessage", func(ctx context.Context) error {
		_, _, err := c.api.PostMessageContext(ctx, user, slack.MsgOptionText(truncateEscaped(Escape(text), maxText), false),
			slack.MsgOptionParse(false), slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl())
		return err
	})
}

// CheckPerson returns an error unless user is an active workspace member and not a bot.
func (c *Client) CheckPerson(ctx context.Context, user string) error {
	profile, err := callForResult(ctx, c, "users.info", func(ctx context.Context) (*slack.User, error) { return c.api.GetUserInfoContext(ctx, user) })
	if hasErrorName(err, "user_not_found") || err == nil && (profile.IsBot || profile.Deleted) {
		return fmt.Errorf("the workspace has no person %s; copy the member id from the person's profile", user)
	}
	return err
}
