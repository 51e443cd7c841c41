package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/slackio"
)

// appID remembers a created app until it has tokens, so that a second run makes no second one.
const appID = "SLACK_APP_ID"

// AppID returns the id of the home's app, or "" if it has none yet.
func AppID(dir home.Dir) string { return cmp.Or(parseAppID(dir.Getenv(AppToken)), dir.Vars()[appID]) }

// AppPage returns the address of the app's settings, or of the list of apps.
func AppPage(app string) string {
	if app == "" {
		return appsPage
	}
	return appsPage + "/" + app
}

// NewApps returns a client for the home's Slack that acts with a configuration token, which is never stored.
func NewApps(dir home.Dir, token string) (*slackio.Apps, error) {
	return slackio.NewApps(token, dir.Getenv(apiURL))
}

// CreateApp makes the app of [Manifest], and notes its id in the home.
func CreateApp(ctx context.Context, dir home.Dir, apps *slackio.Apps, name string, features ...string) (string, error) {
	manifest, err := Manifest(name, features...)
	if err == nil {
		err = dir.Make()
	}
	if err != nil {
		return "", err
	}
	app, err := apps.Create(ctx, manifest)
	if err != nil {
		return "", err
	}
	if err := setVars(dir, map[string]string{appID: app}); err != nil {
		return app, fmt.Errorf("the app was made, at %s, but: %w", AppPage(app), err)
	}
	return app, nil
}

// ExtendApp adds what the features need to an app, and keeps all its other settings.
func ExtendApp(ctx context.Context, apps *slackio.Apps, app string, features ...string) error {
	if app == "" {
		return errors.New("the tokens do not say which app they belong to; add the scopes by hand at " + appsPage)
	}
	manifest, err := apps.Export(ctx, app)
	if err == nil {
		manifest, err = extendManifest(manifest, features)
	}
	if err != nil {
		return err
	}
	return apps.Update(ctx, app, manifest)
}
