package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/testutil/testenv"
	"github.com/postern/postern/policy"
)

// readPages returns the manual, by path.
func readPages(t *testing.T) map[string]string {
	all := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/from/*.md", "plugin/*.md", "plugin/skills/*/*.md"} {
		paths, err := filepath.Glob(filepath.Join(testenv.Root(), pattern))
		require.NoError(t, err)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			all[path] = string(data)
		}
	}
	return all
}

func findCodeBlocks(page, language string) (code []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		code = append(code, match[1])
	}
	return code
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for path, page := range readPages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(?:#([^)]+))?\)`).FindAllStringSubmatch(page, -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			if _, err := os.Stat(target); assert.NoError(t, err, path) && link[2] != "" {
				data, _ := os.ReadFile(target)
				assert.Regexp(t, `(?mi)^#+ `+strings.ReplaceAll(link[2], "-", `\W+`)+`$`, string(data), "%s links to %s", path, link[0])
			}
		}
	}
}

func TestCommandsInTheDocsExistWithTheirFlags(t *testing.T) {
	checked := 0
	for path, page := range readPages(t) {
		blocks := findCodeBlocks(page, "sh")
		if filepath.Base(path) == "SKILL.md" { // Claude Code runs a skill's inline commands as written
			for _, match := range regexp.MustCompile("`(postern [^`]+)`").FindAllStringSubmatch(page, -1) {
				blocks = append(blocks, match[1])
			}
		}
		for _, block := range blocks {
			script, err := syntax.NewParser().Parse(strings.NewReader(block), path)
			require.NoError(t, err)
			syntax.Walk(script, func(node syntax.Node) bool {
				call, ok := node.(*syntax.CallExpr)
				if !ok || len(call.Args) < 2 || call.Args[0].Lit() != "postern" {
					return true
				}
				var words []string
				for _, word := range call.Args[1:] {
					if words = append(words, word.Lit()); word.Lit() == "" {
						words[len(words)-1] = "1"
					}
				}
				root := newRootCommand()
				root.InitDefaultCompletionCmd()
				cmd, rest, err := root.Find(words)
				if assert.NoError(t, err, path) && !cmd.DisableFlagParsing && !slices.Equal(rest, []string{"--help"}) {
					assert.NoError(t, cmd.ParseFlags(rest), "%s: %v", path, words)
					assert.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), "%s: %v", path, words)
					assert.True(t, cmd.Runnable(), "%s: %v", path, words)
				}
				checked++
				return true
			})
		}
	}
	assert.Greater(t, checked, 20)
}

func TestAccessFilesInTheDocsAreValid(t *testing.T) {
	all := readPages(t)
	for _, name := range []string{"access.md", "policy.md"} {
		examples := findCodeBlocks(all[filepath.Join(testenv.Root(), "docs", name)], "jsonc")
		require.NotEmpty(t, examples, name)
		for _, text := range examples {
			if !strings.HasPrefix(text, "{") {
				text = "{" + text + "}"
			}
			_, err := gate.Parse(name, []byte(text))
			require.NoError(t, err)
			_, err = policy.Parse(name, []byte(text))
			require.NoError(t, err)
		}
	}
}

// preamble are the names that the docs' fragments take for granted.
const preamble = `package docs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/socketmode"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/archive"
	"github.com/postern/postern/authz"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
	"github.com/postern/postern/store/postgres"
)

var (
	rules     *policy.Policy
	writer    *journal.Writer
	args      map[string]any
	ctx       context.Context
	t         *testing.T
	home, url string
	agent     postern.Agent
	api       *slack.Client
	socket    *socketmode.Client
	yours     func(socketmode.Event)

	_ = []any{errors.New, fmt.Sprint, require.NoError, acpchan.New, archive.Open, gate.Parse, policy.Parse, slacksim.Start, postgres.Open}
)
`

func TestGoInTheDocsCompiles(t *testing.T) {
	source, n := preamble, 0
	for path, page := range readPages(t) {
		for _, block := range findCodeBlocks(page, "go") {
			n++
			source += fmt.Sprintf("\n// From %s.\nfunc _() error {\n%s\nreturn nil\n}\n", filepath.Base(path), block)
		}
	}
	require.GreaterOrEqual(t, n, 3)
	file := filepath.Join(t.TempDir(), "docs.go")
	require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
	cmd := exec.CommandContext(t.Context(), "go", "build", file)
	cmd.Dir = testenv.Root()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
