package postern_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/postern/postern"

// mayImport is the table in docs/architecture.md. "." is the root package, and a
// package may always import those inside its own directory.
var mayImport = map[string]string{
	"gate":                       "internal/jsonc internal/tokenpattern",
	"policy":                     "internal/jsonc",
	"policy/approval":            "policy",
	"sandbox":                    "",
	"internal/gitconfig":         "",
	"internal/workspace":         "policy internal/gitconfig internal/home internal/secretfiles",
	"internal/secretfiles":       "policy",
	"internal/broker":            ". gate policy sandbox internal/admin internal/approvals internal/home internal/secretfiles internal/gitconfig internal/workspace internal/routing internal/state slackio",
	"authz":                      "gate policy policy/approval journal internal/audit internal/authflow internal/format",
	"authz/mcpauthz":             "authz policy internal/authflow",
	"journal":                    "",
	"lease":                      "",
	"outbox":                     "lease",
	"store":                      "lease outbox internal/sqlstore",
	"store/sqlite":               "store internal/sqlstore",
	"store/postgres":             "store internal/sqlstore",
	"slackio":                    "gate outbox internal/slacktext internal/ratelimit",
	"slackio/slacksim":           "",
	"archive":                    "internal/tokenpattern internal/slacktext",
	"mcpchan":                    ". policy gate internal/jsonc internal/home internal/threadtools internal/rpcframe internal/admin internal/approvals internal/state internal/broker",
	"acpchan":                    ". policy gate internal/jsonc internal/home internal/threadtools internal/rpcframe internal/bearer internal/usage internal/config internal/broker internal/workspace internal/admin internal/executor internal/approvals internal/audit internal/txn internal/format internal/background internal/authflow lease internal/secretfiles internal/state internal/sqlstore",
	"internal/threadtools":       ". gate internal/state internal/history internal/schedule",
	"internal/rpcframe":          "",
	"internal/bearer":            "",
	"acpchan/internal/profile":   "internal/jsonc",
	"acpchan/internal/transport": "acpchan/internal/procgroup internal/rpcframe",
}

// pipelineLayers are the root's components. Each may import only those before
// it and pipelineBase; none imports the root.
var pipelineLayers = []string{"internal/format", "internal/background", "internal/state", "internal/config", "internal/txn", "internal/cluster", "internal/continuity",
	"internal/delivery", "internal/approvals", "internal/questions", "internal/commands", "internal/schedule", "internal/usage", "internal/apphome", "internal/history", "internal/intake",
	"internal/routing", "internal/executor", "internal/replies", "internal/admin", "."}

const pipelineBase = "gate policy policy/approval journal lease outbox slackio internal/sqlstore internal/jsonc internal/home internal/audit internal/ratelimit internal/secretfiles internal/authflow"

func init() {
	for i, pkg := range pipelineLayers {
		mayImport[pkg] = pipelineBase + " " + strings.Join(pipelineLayers[:i], " ")
	}
	mayImport["."] += " store store/sqlite authz"
}

func TestPackagesImportOnlyWhatTheArchitectureAllows(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}`, "./...").Output()
	require.NoError(t, err)
	short := func(path string) string { return strings.TrimPrefix(strings.Replace(path, module, ".", 1), "./") }
	checked := 0
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(line, "|")
		pkg := short(fields[0])
		allowed, listed := mayImport[pkg]
		if listed {
			checked++
		}
		for _, path := range strings.Fields(fields[1]) {
			switch ours := short(path); {
			case !strings.HasPrefix(path, module), strings.HasPrefix(ours, pkg+"/"):
			case listed:
				assert.Contains(t, strings.Fields(allowed), ours, "%s imports it", pkg)
			case strings.HasPrefix(pkg, "examples/"):
				assert.NotContains(t, ours, "internal/", "%s must use exported API alone", pkg)
			case strings.HasPrefix(pkg, "cmd/"):
				assert.Contains(t, ours, "internal/", "%s is main and nothing else", pkg)
			}
		}
		if slices.Contains([]string{"gate", "policy", "policy/approval", "journal", "lease", "outbox", "sandbox", "authz"}, pkg) {
			assert.NotRegexp(t, `slack-go|sqlite|pgx|modelcontextprotocol|acp-go-sdk`, fields[2], "%s must stand alone", pkg)
		}
	}
	assert.GreaterOrEqual(t, checked, len(mayImport)-1)
}
