package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/slackio"
)

// The variables that hold the tokens.
const (
	BotToken = "SLACK_BOT_TOKEN"
	AppToken = "SLACK_APP_TOKEN"
	apiURL   = "SLACK_API_URL"
)

const maxToken = 2 << 10

// Connect returns a client for the home's Slack, once that has accepted both tokens as one app's.
func Connect(ctx context.Context, dir home.Dir, bot, app string) (*slackio.Client, slackio.Identity, error) {
	client, err := slackio.New(slackio.Config{BotToken: bot, AppToken: app, APIURL: dir.Getenv(apiURL)})
	if err != nil {
		return nil, slackio.Identity{}, err
	}
	id, err := client.Identify(ctx)
	if err == nil {
		err = client.CheckAppToken(ctx)
	}
	if owner := parseAppID(app); err == nil && owner != "" && id.App != "" && owner != id.App {
		err = fmt.Errorf("%s belongs to the app %s, and %s to %s; take both from one app at %s", BotToken, id.App, AppToken, owner, appsPage)
	}
	if err != nil {
		client.Close()
		return nil, id, err
	}
	return client, id, nil
}

// parseAppID returns the app that an app token names, as in xapp-1-A012AB3CD-….
func parseAppID(token string) string {
	if parts := strings.Split(token, "-"); len(parts) > 3 && strings.HasPrefix(parts[2], "A") {
		return parts[2]
	}
	return ""
}

// SaveTokens writes the tokens to the home's .env, once Slack has accepted them.
// An empty one stays as it is. It rejects to replace a working bot with another.
func SaveTokens(ctx context.Context, dir home.Dir, bot, app string) error {
	dir, err := home.Find(dir.Path()) // .env may have changed since
	if err != nil {
		return err
	}
	saved := dir.Vars()
	bot, app = cmp.Or(extractToken(bot), saved[BotToken], dir.Getenv(BotToken)), cmp.Or(extractToken(app), saved[AppToken], dir.Getenv(AppToken))
	client, id, err := Connect(ctx, dir, bot, app)
	if err != nil {
		return err
	}
	client.Close()
	if old, err := slackio.New(slackio.Config{BotToken: saved[BotToken], APIURL: dir.Getenv(apiURL), SendOnly: true}); err == nil && saved[BotToken] != bot {
		defer old.Close()
		was, err := old.Identify(ctx)
		if err != nil && !errors.Is(err, slackio.ErrAuth) {
			return err
		} else if err == nil && (was.Team != id.Team || was.User != id.User) {
			return fmt.Errorf("this home belongs to the bot @%s, and these tokens to another; give that one a home of its own with --home", was.Name)
		}
	}
	vars := map[string]string{BotToken: bot, AppToken: app}
	if api := dir.Getenv(apiURL); api != "" { // the tokens are good only there
		vars[apiURL] = api
	}
	return setVars(dir, vars)
}

// extractToken returns the token in what people paste: with quotes, a byte order mark, or its variable's name.
func extractToken(text string) string {
	if name, value, ok := strings.Cut(text, "="); ok && strings.Contains(strings.ToUpper(name), "_TOKEN") {
		text = value
	}
	return strings.Trim(text, "\ufeff\"' \t\r\n")
}

// ReadToken returns the token in a file.
func ReadToken(r io.Reader) (string, error) {
	text, err := decodeText(io.LimitReader(r, 4*maxToken))
	if text = extractToken(text); err == nil && (text == "" || len(text) > maxToken) {
		err = errors.New("it should hold one token and nothing else")
	}
	return text, err
}

// Firewall knows the home's secrets, for when no bridge is open.
func Firewall(dir home.Dir) *gate.Firewall {
	f := gate.NewFirewall()
	for _, name := range []string{BotToken, AppToken, "POSTERN_DATABASE_URL", home.JournalPassphrase} {
		f.Add(gate.Secret{Name: name, Value: dir.Getenv(name)})
	}
	return f
}
