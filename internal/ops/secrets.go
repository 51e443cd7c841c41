package ops

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/setup"
)

const (
	secretsDir = "secrets"
	// MaxSecretBytes bounds a secret's value.
	MaxSecretBytes = 64 << 10
)

// CheckName accepts what is safe as a file's name on every system. It does not
// repeat a wrong one, which may be a secret in the wrong place.
func CheckName(name string) error {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	if name == "" || len(name) > 64 || strings.Trim(name, plain) != "" || name[0] == '.' || name[0] == '-' {
		return Fail(http.StatusBadRequest, "a name has up to 64 letters, digits, _, . and -, and begins with neither of the last two")
	}
	return nil
}

func (h *Service) listSecrets(context.Context, call, none) ([]string, error) {
	files, err := os.ReadDir(h.Dir.Path(secretsDir))
	names := []string{}
	for _, file := range files {
		names = append(names, file.Name())
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return names, err
}

type secret struct {
	Value string `json:"value"`
}

func (secret) describeFormat() string { return `{"value": "…"}` }

func (h *Service) setSecret(ctx context.Context, c call, in secret) (okResponse, error) {
	name, value := c.args[0], strings.TrimSpace(in.Value)
	if err := CheckName(name); err != nil {
		return okResponse{}, err
	}
	switch strings.ToUpper(name) {
	case setup.BotToken:
		return h.setTokens(ctx, c, tokens{Bot: value})
	case setup.AppToken:
		return h.setTokens(ctx, c, tokens{App: value})
	}
	if value == "" || len(value) > MaxSecretBytes || strings.ContainsRune(value, 0) {
		return okResponse{}, Fail(http.StatusBadRequest, "a secret is text of 1 byte to %d KiB", MaxSecretBytes>>10)
	}
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "secret "+name, "set"); err != nil {
		return okResponse{}, err
	}
	if err := os.MkdirAll(h.Dir.Path(secretsDir), 0o700); err != nil {
		return okResponse{}, err
	}
	return okResponse{true}, endpoint.Write(h.Dir.Path(secretsDir, name), []byte(value))
}

func (h *Service) removeSecret(ctx context.Context, c call, _ none) (okResponse, error) {
	name := c.args[0]
	if err := CheckName(name); err != nil {
		return okResponse{}, err
	}
	if _, err := os.Lstat(h.Dir.Path(secretsDir, name)); err != nil {
		return okResponse{}, Fail(http.StatusNotFound, "there is no secret %s", name)
	}
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "secret "+name, "removed"); err != nil {
		return okResponse{}, err
	}
	return okResponse{true}, os.Remove(h.Dir.Path(secretsDir, name))
}
