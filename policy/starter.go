package policy

import (
	"slices"
	"strings"
)

// The starter policies.
const (
	// StarterSandbox approves every confined command, and the file tools inside the working
	// directory. Elevated commands and connections to new hosts require approval.
	StarterSandbox = "sandbox"
	// StarterReadOnly approves reading and searching in the working directory.
	StarterReadOnly = "read-only"
	// StarterEdit also approves changing the files there that are not hidden.
	// It runs no build or test, since that would run what the agent wrote.
	StarterEdit = "edit"
)

// Starter returns the rules of a starter policy, or nil for an unknown name. Starters deny
// nothing: any action that they do not approve requires approval.
func Starter(name string) []Rule {
	switch name {
	case StarterSandbox:
		return sandboxRules()
	case StarterReadOnly:
		return readOnlyRules()
	case StarterEdit:
		return append(readOnlyRules(), editRules()...)
	}
	return nil
}

const (
	readers = "{Read,Grep,Glob,LS}"
	editors = "{Edit,MultiEdit,Write,NotebookEdit}"
)

// sandboxRules have IDs of their own, so that they can be installed after another starter's.
func sandboxRules() []Rule {
	credentials := newCredentialsRule()
	credentials.ID, credentials.Match.Sandboxed = "sandbox-credentials", new(false)
	credentials.Match.Tool = strings.Replace(readers+editors, "}{", ",", 1)
	return []Rule{{
		ID: "sandbox-confined", Effect: AutoApprove,
		Match: Match{Tool: ToolBash, Sandboxed: new(true)},
	}, credentials, {
		ID: "sandbox-settings", Effect: RequireApproval, Reason: "this file can change what runs, or what is allowed",
		Match: Match{Tool: editors, Sandboxed: new(false), FileName: []string{
			".claude", ".opencode", ".gemini", ".codex", ".mcp.json", "opencode.json*", ".vscode", ".idea", ".husky", ".githooks", "HEAD",
		}},
	}, {
		ID: "sandbox-read", Effect: AutoApprove,
		Match: Match{Tool: readers, PathPrefix: "."},
	}, {
		ID: "sandbox-edit", Effect: AutoApprove,
		Match: Match{Tool: editors, PathPrefix: "."},
	}, {
		ID: "sandbox-plan", Effect: AutoApprove,
		Match: Match{Tool: "{TodoWrite,ToolSearch}"},
	}}
}

// credentialNames are patterns for the files and directories that usually hold credentials.
var credentialNames = []string{
	".env*", "*.env", "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.kdbx", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
	"credentials", "credentials.json", "credentials.y*ml", "credentials.toml", ".credentials*",
	"secrets.json", "secrets.y*ml", "secrets.toml", "*.tfstate*", "*.tfvars", ".htpasswd",
	".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials",
	".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker",
}

// IsCredentialName reports whether a file or directory with this base name usually holds credentials.
func IsCredentialName(name string) bool {
	name = foldName(name)
	return slices.ContainsFunc(credentialNames, func(pattern string) bool { return matchGlob(pattern, name) })
}

func newCredentialsRule() Rule {
	return Rule{
		ID: "starter-credentials", Effect: RequireApproval, Reason: "this may be a file of credentials",
		Match: Match{FileName: slices.Concat(credentialNames, []string{".git", ".config"})},
	}
}

func readOnlyRules() []Rule {
	return []Rule{newCredentialsRule(), {
		ID: "starter-risky-options", Effect: RequireApproval, Reason: "this option runs a program, writes a file or reads elsewhere",
		Match: Match{Tool: ToolBash, Command: []string{
			"find * -exec* *", "find * -ok* *", "find * -delete *", "find * -fprint* *", "find * -fls *",
			"find * -L *", "find * -follow *", "find * -files0* *",
			"git * --ou* *", "git * --ext* *", "git * --textc* *", "git * --help *", "git * --show-sig* *",
			"grep * -R *", "grep * -S *", "grep * --der* *", "ls * -L *", "ls * --der* *", "wc * --f* *",
			"git * *:* *", "git * *stash* *", "git * --no-index *", "git * --all *", "git * --reflog *", "git * --glob* *",
			"rg * --pre* *", "rg * --hostname-bin* *", "rg * -z *", "rg * --search-zip *", "rg * -L *", "rg * --follow *",
			"sed * -e *", "sed * -f *", "sed * -i *", "sed * -I *", "sed * --* *",
		}},
	}, {
		ID: "starter-read", Effect: AutoApprove,
		Match: Match{Tool: readers, PathPrefix: "."},
	}, {
		ID: "starter-look", Effect: AutoApprove,
		Match: Match{Tool: ToolBash, PathPrefix: ".", Command: []string{
			"pwd", "ls *", "cat *", "head *", "tail *", "wc *", "grep *", "rg *", "find *", "cd *",
			"sed -n [0-9]+p *", "sed -n [0-9]+,[0-9]+p *",
			"git status *", "git diff *", "git log *", "git show *", "git branch", "git branch --show-current",
		}},
	}, {
		ID: "starter-plan", Effect: AutoApprove,
		Match: Match{Tool: "{TodoWrite,ToolSearch}"},
	}}
}

func editRules() []Rule {
	return []Rule{{
		// A HEAD file would make a directory a Git repository with its own configuration.
		ID: "starter-settings", Effect: RequireApproval, Reason: "this file can change what runs, or what is allowed",
		Match: Match{Tool: editors, FileName: []string{".*", "HEAD", "access.json", "settings.json", "opencode.json*", "CLAUDE*.md", "AGENTS*.md", "GEMINI.md"}},
	}, {
		ID: "starter-edit", Effect: AutoApprove,
		Match: Match{Tool: editors, PathPrefix: "."},
	}}
}
