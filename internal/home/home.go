// Package home locates Postern's home directory and reads its environment.
package home

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The files of a home.
const (
	Env       = ".env"
	Access    = "access.json"
	Settings  = "settings.json"
	Journal   = "journal.jsonl"
	PublicKey = "journal.pub"
	Database  = "state.db"
	Inbox     = "inbox"
)

const maxEnv = 1 << 20

// probeBytes is about what one commit writes.
const probeBytes = 32 << 10

var probeMu sync.Mutex

// Dir is a home directory with the variables of its .env.
type Dir struct {
	root string
	env  map[string]string
}

// Find returns the home at path, else at POSTERN_HOME, else in the user's configuration directory.
// It creates nothing, and returns an error if .env is invalid.
func Find(path string) (Dir, error) {
	if path == "" {
		path = os.Getenv("POSTERN_HOME")
	}
	if path == "" {
		config, err := os.UserConfigDir()
		if err != nil {
			return Dir{}, fmt.Errorf("no home directory: %w; pass --home or set POSTERN_HOME", err)
		}
		path = filepath.Join(config, "postern")
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return Dir{}, err
	}
	d := Dir{root: root}
	d.env, err = readEnv(d.Path(Env))
	return d, err
}

// CheckWritable writes a temporary file, and so returns an error on a full or read-only disk.
func (d Dir) CheckWritable() error {
	probeMu.Lock()
	defer probeMu.Unlock()
	path := d.Path(fmt.Sprintf("probe-%d.tmp", os.Getpid()))
	defer os.Remove(path)
	return os.WriteFile(path, make([]byte, probeBytes), 0o600)
}

// Make creates the directory with mode 0700, if it is missing.
func (d Dir) Make() error {
	if err := os.MkdirAll(d.root, 0o700); err != nil {
		return fmt.Errorf("cannot create the home directory: %w; choose a writable one with --home", err)
	}
	return nil
}

// Path returns the absolute path of a file in the home, or of the home itself.
func (d Dir) Path(name ...string) string {
	return filepath.Join(append([]string{d.root}, name...)...)
}

// Getenv returns a variable from the real environment, else from .env.
func (d Dir) Getenv(name string) string {
	if value := strings.TrimSpace(os.Getenv(name)); value != "" {
		return value
	}
	return d.env[name]
}

// Expand replaces a leading ~ with the user's home directory, since no shell expands settings or
// .env. If that directory is unknown, path is returned unchanged.
func Expand(path string) string {
	user, err := os.UserHomeDir()
	if err != nil || path != "~" && !strings.HasPrefix(path, "~/") {
		return path
	}
	return filepath.Join(user, path[1:])
}

// Vars returns the variables of .env alone.
func (d Dir) Vars() map[string]string { return maps.Clone(d.env) }

func readEnv(path string) (map[string]string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil && info.Size() > maxEnv {
		return nil, fmt.Errorf("%s is over 1 MiB; it should hold only NAME=value lines", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil {
		return nil, fmt.Errorf("%s: %w; save it as UTF-8", path, err)
	}
	parsed, err := godotenv.UnmarshalBytes(data)
	if _, nameless := parsed[""]; err != nil || nameless {
		// The parser's message quotes the file, tokens included.
		return nil, fmt.Errorf("%s:%d: cannot be read; write each line as NAME=value, with quotes closed", path, findInvalidLine(data))
	}
	// The parser expands $NAME, usually to nothing: "$HOME/" would become the root directory.
	// Parsing again with $ masked shows where it did.
	const dollar = "\uE000"
	literal, _ := godotenv.Unmarshal(strings.NewReplacer(`\$`, dollar, "$", dollar).Replace(string(data)))
	env := make(map[string]string, len(parsed))
	for name, value := range parsed {
		if strings.Count(literal[name], dollar) > strings.Count(value, "$")+strings.Count(value, dollar) {
			return nil, fmt.Errorf("%s: %s refers to a variable with $; write the value out, or put it in single quotes to keep the $", path, name)
		}
		name, value = strings.ToUpper(name), strings.TrimSpace(value)
		if other, duplicate := env[name]; duplicate && other != value {
			return nil, fmt.Errorf("%s: %s is set twice, in different letter case; keep one", path, name)
		}
		env[name] = value
	}
	return env, nil
}

// findInvalidLine returns the number of the first line that does not parse by itself.
func findInvalidLine(data []byte) int {
	n := 0
	for line := range strings.Lines(string(data)) {
		n++
		parsed, err := godotenv.Unmarshal(line)
		if _, nameless := parsed[""]; err != nil || nameless {
			break
		}
	}
	return n
}

// PathExists reports whether path names a file, a directory or a link, even a dangling one.
func PathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
