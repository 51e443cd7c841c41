package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/slackio"
)

const (
	maxIcon = 8 << 20

	installSteps = `Under "Install App", install it, and copy the Bot User OAuth Token (xoxb-).
Under "Basic Information", make an App-Level Token with the scope connections:write (xapp-).
If Slack offers only "Request to Install", an admin of your workspace must approve the app.
Slackbot tells you when that is done; run postern setup again then, and keep the same app.`
)

// readToken returns what a token flag names, or "" if it was not given.
func (w *wizard) readToken(ctx context.Context, flag, path string) (readToken string, err error) {
	var from io.Reader
	switch {
	case path == "":
		return "", nil
	case path != "-":
		f, err := os.Open(path)
		if err != nil {
			return "", fmt.Errorf("--%s-token-file: %w", flag, err)
		}
		defer f.Close()
		from = f
	case w.terminal != nil:
		typed, err := w.terminal.promptLine(ctx, "The "+flag+" token (not shown):", true)
		if err != nil {
			return "", err
		}
		from = strings.NewReader(typed)
	default:
		from = w.cmd.InOrStdin()
	}
	if readToken, err = setup.ReadToken(from); err != nil {
		err = fmt.Errorf("--%s-token-file: %w", flag, err)
	}
	return readToken, err
}

func (w *wizard) loadConfigToken(ctx context.Context) error {
	token, err := w.readToken(ctx, "config", w.configFile)
	if token != "" && err == nil {
		w.apps, err = setup.NewApps(w.dir, token)
	}
	return err
}

func (w *wizard) hasTokens() bool {
	return w.botFile+w.appFile+w.dir.Getenv(setup.BotToken)+w.dir.Getenv(setup.AppToken) != ""
}

func (w *wizard) createApp(ctx context.Context) (err error) {
	if w.App = setup.AppID(w.dir); w.App != "" || w.hasTokens() {
		return nil
	}
	if w.apps == nil {
		w.Link, err = setup.ManifestLink(w.name, w.features...)
		return err
	}
	if w.App, err = setup.CreateApp(ctx, w.dir, w.apps, w.name, w.features...); err == nil {
		w.created = true
		w.recordDone("Made the app %s.", w.App)
	}
	return err
}

func (w *wizard) setIcon(ctx context.Context) (err error) {
	var image []byte
	name := "portrait.png"
	switch {
	case w.App == "" || w.iconSet || w.icon == "" && !w.created:
		return nil
	case w.icon == "" || w.icon == "agent":
		if image, err = setup.FetchAgentIcon(ctx, w.dir); err != nil && w.icon == "" { // no icon was requested
			return nil
		}
	default:
		if info, err := os.Stat(w.icon); err == nil && info.Size() > maxIcon {
			return fmt.Errorf("%s is over %d MiB; use a square picture of 512 to 2,000 pixels a side", w.icon, maxIcon>>20)
		}
		name = filepath.Base(w.icon)
		image, err = os.ReadFile(w.icon)
	}
	if err == nil {
		err = w.apps.SetIcon(ctx, w.App, name, image)
	}
	if w.iconSet = err == nil; w.iconSet {
		w.recordDone("Set the app's icon.")
	}
	return err
}

// connectSlack obtains tokens that Slack accepts, and saves them in .env.
func (w *wizard) connectSlack(ctx context.Context) error {
	bot, err := w.readToken(ctx, "bot", w.botFile)
	if err != nil {
		return err
	}
	app, err := w.readToken(ctx, "app", w.appFile)
	if err != nil {
		return err
	}
	steps := "Open the app's settings:\n  " + setup.AppPage(w.App) + "\n" + installSteps
	if w.Link != "" {
		steps = "Make the app; this link fills in all of it:\n  " + w.Link + "\n" + installSteps
	}
	if w.hasTokens() {
		err = setup.SaveTokens(ctx, w.dir, bot, app)
		if err != nil && (w.terminal == nil || w.botFile+w.appFile != "" || !errors.Is(err, slackio.ErrAuth) && w.dir.Vars()[setup.AppToken] != "") {
			return err
		} else if err != nil {
			w.printLine("%v", err)
		}
	} else if w.terminal == nil {
		return w.recordToDo("%s\nGive the tokens with --bot-token-file and --app-token-file.", steps)
	}
	if !w.hasTokens() || err != nil {
		w.printLine("%s", steps)
		if err := w.askTokens(ctx); err != nil {
			return err
		}
	}
	before := w.dir.Vars()
	if err := w.reloadHome(); err != nil {
		return err
	}
	saved := w.dir.Vars()
	if w.slack, w.identity, err = setup.Connect(ctx, w.dir, saved[setup.BotToken], saved[setup.AppToken]); err != nil {
		return err
	}
	w.Link, w.Bot, w.App = "", w.identity.Name, cmp.Or(w.identity.App, setup.AppID(w.dir))
	if before[setup.BotToken] != saved[setup.BotToken] || before[setup.AppToken] != saved[setup.AppToken] {
		w.recordDone("Saved the tokens of @%s in %s.", w.Bot, w.identity.URL)
	}
	return w.setIcon(ctx) // the app ID may be known only now, from the tokens
}

func (w *wizard) askTokens(ctx context.Context) error {
	for {
		w.printLine("Paste each token; it is not shown. Enter alone keeps the saved one, or stops here.")
		var typed []string
		for _, ask := range [][2]string{{setup.BotToken, "Bot token:"}, {setup.AppToken, "App token:"}} {
			token, err := w.terminal.promptLine(ctx, ask[1], true)
			if err != nil {
				return err
			}
			if typed = append(typed, token); token+w.dir.Getenv(ask[0]) == "" || slices.Equal(typed, []string{"", ""}) {
				return w.recordToDo("Run postern setup again once you have both tokens.")
			}
		}
		err := setup.SaveTokens(ctx, w.dir, typed[0], typed[1])
		if err == nil || ctx.Err() != nil {
			return err
		}
		w.printLine("%v", err)
	}
}

func (w *wizard) addScopes(ctx context.Context) error {
	features := append([]string{setup.DMs}, w.features...)
	scopes, events, err := setup.Needs(features...)
	missing := strings.Join(setup.FindMissingScopes(w.identity.Scopes, scopes), ", ")
	if err != nil || missing == "" {
		return err
	}
	const reinstall = `"Install App", install it again; an admin may have to approve that. Then run postern setup again.`
	if w.apps == nil {
		return w.recordToDo("The app lacks %s. Open %s\nUnder \"OAuth & Permissions\", add those as bot scopes.\n"+
			"Under \"Event Subscriptions\", see that the bot has %s.\nUnder %s", missing, setup.AppPage(w.App), strings.Join(events, ", "), reinstall)
	}
	if err := setup.ExtendApp(ctx, w.apps, w.App, features...); err != nil {
		return err
	}
	w.recordDone("Added %s to the app.", missing)
	return w.recordToDo("Open %s\nUnder %s", setup.AppPage(w.App), reinstall)
}
