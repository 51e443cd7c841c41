package slacksim

import (
	"encoding/json"
	"errors"
	"image"
	_ "image/png" // the one format that the simulator takes for an icon
	"io"
	"net/http"
	"strings"
	"unicode/utf8"
)

// ConfigToken is the configuration token, for the methods that make and change the app.
const ConfigToken = "xoxe.xoxp-1-simulatedconfigtoken" //nolint:gosec // Valid only here.

// App holds the settings made with [ConfigToken]. The workspace has one app, so creating one
// replaces it.
type App struct{ Manifest, Icon string }

// App returns the app's settings.
func (s *Server) App() App {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.app
}

// Install grants the bot token the scopes of the app's manifest, as installing it does.
func (s *Server) Install() {
	var m manifest
	_ = json.Unmarshal([]byte(s.App().Manifest), &m) // without one, nothing is granted
	s.SetScopes(m.OAuth.Scopes.Bot...)
}

type manifest struct {
	Display  struct{ Name string } `json:"display_information"`
	Features struct {
		Bot *struct{} `json:"bot_user"`
	}
	OAuth    struct{ Scopes struct{ Bot []string } } `json:"oauth_config"`
	Settings struct {
		Socket bool `json:"socket_mode_enabled"`
		Events *struct {
			URL string `json:"request_url"`
		} `json:"event_subscriptions"`
	}
}

func getRequiredToken(method string) string {
	switch {
	case method == "apps.connections.open":
		return AppToken
	case strings.HasPrefix(method, "apps."):
		return ConfigToken
	}
	return BotToken
}

func (s *Server) appsManifestCreate(r *request) (any, string) {
	var m manifest
	if json.Unmarshal([]byte(r.getArg("manifest")), &m) != nil || m.Display.Name == "" || utf8.RuneCountInString(m.Display.Name) > 35 ||
		len(m.OAuth.Scopes.Bot) > 0 && m.Features.Bot == nil || m.Settings.Events != nil && m.Settings.Events.URL == "" && !m.Settings.Socket {
		return nil, "invalid_manifest"
	}
	s.app.Manifest = r.getArg("manifest")
	return object{"ok": true, "app_id": AppID}, ""
}

func (s *Server) appsManifestUpdate(r *request) (any, string) {
	if r.getArg("app_id") != AppID {
		return nil, "invalid_app_id"
	}
	return s.appsManifestCreate(r)
}

func (s *Server) appsManifestExport(r *request) (any, string) {
	if r.getArg("app_id") != AppID || s.app.Manifest == "" {
		return nil, "invalid_app_id"
	}
	return object{"ok": true, "manifest": json.RawMessage(s.app.Manifest)}, ""
}

func (s *Server) appsIconSet(r *request) (any, string) {
	size, _, err := image.DecodeConfig(strings.NewReader(r.getArg("file")))
	switch {
	case r.getArg("app_id") != AppID:
		return nil, "invalid_app_id"
	case err != nil:
		return nil, "error_bad_format"
	case min(size.Width, size.Height) < 512 || max(size.Width, size.Height) > 2000:
		return nil, "invalid_icon_size"
	}
	s.app.Icon = r.getArg("file")
	return object{"ok": true}, ""
}

// readParts adds a multipart body's fields and files to a parsed form.
func readParts(hr *http.Request) error {
	parts, err := hr.MultipartReader()
	if errors.Is(err, http.ErrNotMultipart) {
		return nil
	}
	for err == nil {
		part, end := parts.NextPart()
		if errors.Is(end, io.EOF) {
			return nil
		} else if end != nil {
			return end
		}
		var data []byte
		data, err = io.ReadAll(part)
		hr.Form.Add(part.FormName(), string(data))
		hr.PostForm.Add(part.FormName(), string(data))
	}
	return err
}
