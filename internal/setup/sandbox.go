package setup

import (
	"context"
	"os"
	"path/filepath"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/internal/secretfiles"
)

// ReadSandboxSettings returns the "sandbox" section of the home's settings.json.
func ReadSandboxSettings(dir home.Dir) (postern.SandboxSettings, error) {
	var settings postern.Settings
	_, err := config.ReadSettings(dir.Path(home.Settings), &settings)
	return settings.Sandbox, err
}

// CheckSandbox reports whether the home's sandbox is on and, if so, returns the error of its self-test.
func CheckSandbox(ctx context.Context, dir home.Dir) (enabled bool, err error) {
	settings, err := ReadSandboxSettings(dir)
	if err != nil {
		return false, err
	}
	return broker.Check(ctx, dir, settings)
}

// DisableSandbox sets the sandbox's mode to "off" in settings.json.
func DisableSandbox(dir home.Dir) (err error) {
	var file struct {
		Sandbox postern.SandboxSettings `json:"sandbox,omitzero"`
	}
	if file.Sandbox, err = ReadSandboxSettings(dir); err != nil {
		return err
	}
	data, err := readObject(dir.Path(home.Settings))
	if err != nil {
		return err
	}
	edited, err := jsonc.Rewrite(home.Settings, data, &file, func() error { file.Sandbox.Mode = "off"; return nil })
	if err != nil || edited == nil {
		return err
	}
	return writeHomeFile(dir, home.Settings, string(edited))
}

// ContainsUserHome reports whether the absolute path dir is the user's home or is above it.
func ContainsUserHome(dir string) bool {
	userHome, err := os.UserHomeDir()
	return err == nil && secretfiles.IsWithin(filepath.Clean(userHome), dir)
}
