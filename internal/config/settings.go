package config

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"github.com/postern/postern/internal/jsonc"
)

// SettingsVersion is the newest version of settings.json that can be read.
const SettingsVersion = 1

// ParseSettings decodes the top level of a settings.json into settings, which
// is a *postern.Settings. The returned file lets a front end decode its own
// section with line numbers in errors.
func ParseSettings(name string, data []byte, settings any) (*jsonc.File, error) {
	file, err := jsonc.Parse(name, data)
	if err != nil {
		return nil, err
	}
	return file, cmp.Or(file.CheckVersion(SettingsVersion), file.Decode(&file.Root, settings))
}

// ReadSettings is ParseSettings for a path. A missing file leaves settings unchanged.
func ReadSettings(path string, settings any) (*jsonc.File, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = []byte("{}"), nil
	}
	if err != nil {
		return nil, err
	}
	return ParseSettings(path, data, settings)
}
