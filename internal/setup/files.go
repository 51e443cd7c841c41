package setup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/policy"
)

// Rules reads the home's access.json, which may be absent.
func Rules(dir home.Dir) (*gate.Access, *policy.Policy, error) {
	return readRules(dir.Path(home.Access))
}

func readRules(path string) (*gate.Access, *policy.Policy, error) {
	rules, err := config.ReadRules(path)
	if err != nil {
		return nil, nil, err
	}
	return rules.Access, rules.Policy, nil
}

func readObject(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return []byte("{\n}\n"), nil
	}
	return data, err
}

// decodeText reads UTF-8 or, by its byte order mark, UTF-16.
func decodeText(r io.Reader) (string, error) {
	data, err := io.ReadAll(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	return string(data), err
}

func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return decodeText(f)
}

// setVars sets variables in .env, and keeps its other lines.
func setVars(dir home.Dir, vars map[string]string) error {
	text, err := readText(dir.Path(home.Env))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	saved := dir.Vars()
	maps.DeleteFunc(vars, func(name, value string) bool { return saved[name] == value })
	if len(vars) == 0 {
		return nil
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		parsed, _ := godotenv.Unmarshal(line) // part of a longer value sets nothing
		if !slices.ContainsFunc(slices.Collect(maps.Keys(parsed)), func(name string) bool { _, set := vars[strings.ToUpper(name)]; return set }) {
			out.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		value := vars[name]
		if strings.ContainsAny(value, "'\r\n") {
			return fmt.Errorf("%s holds a quote or a line break; write it into %s by hand", name, dir.Path(home.Env))
		} else if strings.ContainsAny(value, "$#\"\\ \t") {
			value = "'" + value + "'"
		}
		out.WriteString(name + "=" + value + "\n")
	}
	return writeHomeFile(dir, home.Env, out.String())
}

// writeHomeFile replaces a file of the home, or the one that it links to.
func writeHomeFile(dir home.Dir, name, text string) error {
	if err := dir.Make(); err != nil {
		return err
	}
	path := dir.Path(name)
	if linked, err := filepath.EvalSymlinks(path); err == nil {
		path = linked
	}
	return endpoint.Write(path, []byte(text))
}
