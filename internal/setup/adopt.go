package setup

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/joho/godotenv"

	"github.com/postern/postern/internal/home"
)

// FindPeerDirectory returns where claude-code-slack-channel keeps its files, or "" if they are not there.
func FindPeerDirectory() string {
	userHome, _ := os.UserHomeDir() // without one, Stat finds nothing
	directory := cmp.Or(os.Getenv("SLACK_STATE_DIR"), filepath.Join(userHome, ".claude", "channels", "slack"))
	if _, err := os.Stat(filepath.Join(directory, home.Env)); err != nil || !filepath.IsAbs(directory) {
		return ""
	}
	return directory
}

// Adopt copies .env and access.json from a directory of claude-code-slack-channel.
// It changes nothing there, and nothing here if the home has others.
func Adopt(dir home.Dir, from string) error {
	vars, err := readEnvLiterally(filepath.Join(from, home.Env))
	if err != nil {
		return err
	}
	for name, saved := range dir.Vars() {
		if value, set := vars[name]; set && value != saved {
			return fmt.Errorf("this home has another %s already; adopt the directory into a new one, with --home", name)
		}
	}
	path := filepath.Join(from, home.Access)
	if _, _, err := readRules(path); err != nil {
		return err
	}
	source, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return setVars(dir, vars)
	} else if err != nil {
		return err
	}
	if existing, err := os.ReadFile(dir.Path(home.Access)); !errors.Is(err, fs.ErrNotExist) && !bytes.Equal(existing, source) {
		return fmt.Errorf("this home has another %s already; leave out --from, or adopt the directory into a new one, with --home", home.Access)
	}
	if err := setVars(dir, vars); err != nil {
		return err
	}
	return writeHomeFile(dir, home.Access, string(source))
}

// readEnvLiterally reads a .env file without expanding $.
func readEnvLiterally(path string) (map[string]string, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name the directory that holds .env and access.json", err)
	}
	const dollar = "\uE000"
	parsed, err := godotenv.Unmarshal(strings.ReplaceAll(text, "$", dollar))
	if _, nameless := parsed[""]; err != nil || nameless { // the parser's message quotes the tokens
		return nil, fmt.Errorf("%s cannot be read; write each line as NAME=value, with quotes closed", path)
	}
	vars := map[string]string{}
	for name, value := range parsed {
		vars[strings.ToUpper(name)] = strings.ReplaceAll(strings.TrimSpace(value), dollar, "$")
	}
	return vars, nil
}
