package ops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"reflect"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/doctor"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/mcpchan"
)

// noFile is the revision of a home without settings.json.
const noFile = "none"

const lockRetry = 5 * time.Millisecond

// Config is settings.json or access.json as it was typed, with its comments.
type Config struct {
	Revision string `json:"revision"`
	Text     string `json:"text"`
}

// Text decodes a file that a person saved: UTF-8, or what its byte order mark says.
func Text(data []byte) (string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return string(data), err
}

func computeRevision(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

func readConfig(dir home.Dir) (Config, error) { return readRevisedFile(dir, home.Settings) }

func readRevisedFile(dir home.Dir, name string) (Config, error) {
	data, err := os.ReadFile(dir.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return Config{noFile, "{}\n"}, nil
	} else if err != nil {
		return Config{}, err
	}
	text, err := Text(data)
	return Config{computeRevision(data), text}, err
}

func (h *Service) getConfig(context.Context, call, none) (Config, error) { return readConfig(h.Dir) }

// listConfigKeys returns the keys of settings.json by section. The top level is under the empty name.
func (h *Service) listConfigKeys(context.Context, call, none) (map[string][]string, error) {
	keys := map[string][]string{}
	for section, value := range map[string]any{"": postern.Settings{}, "sandbox": postern.SandboxSettings{}, "acp": acpchan.Config{}, "claude": mcpchan.Settings{}, "console": endpoint.Listen{}} {
		for field := range reflect.TypeOf(value).Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				keys[section] = append(keys[section], key)
			}
		}
	}
	return keys, nil
}

func (h *Service) setConfig(ctx context.Context, c call, next Config) (Config, error) {
	listen, err := setup.CheckSettings(h.Dir, []byte(next.Text))
	if err == nil {
		err = listen.Try(h.Dir)
	}
	if err == nil {
		err = doctor.TrySettings(ctx, h.Bridge, []byte(next.Text))
	}
	if err != nil {
		return Config{}, Fail(http.StatusBadRequest, "%w; nothing was changed", err)
	}
	unlock, err := lockHome(ctx, h.Dir)
	if err != nil {
		return Config{}, err
	}
	defer unlock()
	switch now, err := readConfig(h.Dir); {
	case err != nil:
		return Config{}, err
	case next.Revision == "" && now.Revision != noFile:
		return Config{}, Fail(http.StatusConflict, "say which revision this replaces: settings.json is at %s; start from: postern config get", now.Revision)
	case cmp.Or(next.Revision, noFile) != now.Revision:
		return Config{}, Fail(http.StatusConflict, "settings.json has changed since revision %s, so nothing was written; get it again, and repeat your edit", next.Revision)
	}
	next.Revision = computeRevision([]byte(next.Text))
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, home.Settings, "set to revision "+next.Revision); err != nil {
		return Config{}, err
	}
	return next, endpoint.Write(h.Dir.Path(home.Settings), []byte(next.Text))
}

// lockHome serializes edits across processes.
func lockHome(ctx context.Context, dir home.Dir) (unlock func(), err error) {
	l, err := endpoint.Lock(dir, "edit.lock")
	if err == nil {
		_, err = l.TryLockContext(ctx, lockRetry)
	}
	return func() { _ = l.Close() }, err // the process's end frees it too
}
