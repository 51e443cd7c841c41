// Package profile holds the settings and protocol quirks of known ACP agents.
package profile

import (
	"path/filepath"
	"slices"
	"strings"
)

// ToolServerName is the name of the MCP server with the context tools, which the profiles allow.
const ToolServerName = "postern"

// A Profile holds the settings that make a known agent request permission, and the agent's protocol quirks.
type Profile struct {
	Name               string
	programs           []string // the names of its programs and packages
	keyPrefixes        []string // of the variables that hold its API keys; nil means providerKeyPrefixes
	Env                []string
	buildEnv           func(env []string) ([]string, error) // replaces Env if it is not nil
	checkSettings      func(Launch) error
	Meta               map[string]any // _meta of each session request
	PolicyFlag, Policy string         // the flag that names a file with the text Policy
	Mode               string         // the session mode in which it requests permission
	asksOnlyInMode     bool           // in every mode except Mode, it runs some tools without a request
	AsksFirst          bool           // the agent's own settings cannot override these
	Remediation        string         // shown when a tool runs without permission

	ExpandsLastBlock   bool // it expands @file and /command in the last block without permission, moves embedded text there, and drops other documents
	ReadsToolDocuments bool // it accepts a document, such as a PDF, in the result of an MCP tool
	SendsInputLate     bool // a tool's arguments come in an update, before or after its permission request
	WritesOwnFiles     bool // it writes files itself; fs/write_text_file only notifies an editor
	WrapsCommands      bool // it reports each command as the text `bash -lc COMMAND`
	SharesTools        bool // it keeps one MCP server per name for all sessions in a directory
	ReopenAfterCancel  bool // after a cancellation, the session's responses lag by one prompt

	CountsTokensPerPrompt bool // the usage in a response is that prompt's, where ACP specifies the session's total
}

var profiles = []Profile{
	{
		Name: "opencode", programs: []string{"opencode", "opencode-ai"}, AsksFirst: true, SendsInputLate: true, WritesOwnFiles: true, SharesTools: true, CountsTokensPerPrompt: true,
		// The last rule that matches wins, and these are merged over the user's, key by key.
		// "*_*" matches the tools of MCP servers.
		// A subagent's requests are not passed over ACP, so it would hang; and a
		// tool that accesses paths outside the directory requests permission itself, with its paths.
		Env: []string{`OPENCODE_PERMISSION={"*":"ask","bash":"ask","edit":"ask","read":"ask","grep":"ask","glob":"ask","list":"ask","task":"deny",` +
			`"webfetch":"ask","websearch":"ask","*_*":"ask","external_directory":"allow","todowrite":"allow","todoread":"allow","` + ToolServerName + `_slack_*":"allow"}`},
		Remediation: `remove the "allow" entries under "agent" in opencode.json`,
	},
	{
		Name: "claude", programs: []string{"claude-agent-acp", "claude-code-acp"}, Mode: "default", AsksFirst: true, ExpandsLastBlock: true, ReadsToolDocuments: true, ReopenAfterCancel: true,
		CountsTokensPerPrompt: true, keyPrefixes: []string{"ANTHROPIC_", "CLAUDE_", "AWS_BEARER_TOKEN_BEDROCK"},
		// An ask rule wins over the allow rules in the user's and the project's settings.
		// A skill reads each @file in its arguments.
		Meta: map[string]any{"claudeCode": map[string]any{"options": map[string]any{"extraArgs": map[string]any{"settings": `{"permissions":{` +
			`"ask":["mcp__*","Monitor","Workflow","ScheduleWakeup","SendMessage","PushNotification","Artifact","ReadMcpResourceDirTool",` +
			`"Bash","PowerShell","Edit","Write","NotebookEdit","Read","Grep","Glob","WebFetch","WebSearch","Skill","LSP","Config",` +
			`"CronCreate","CronDelete","RemoteTrigger","EnterWorktree","ExitWorktree","TaskStop","ReadMcpResourceTool"]},"sandbox":{"autoAllowBashIfSandboxed":false}}`}}}},
		Remediation: "say `!mode default`, and remove the tool from permissions.allow in Claude Code's settings",
	},
	{
		Name: "gemini", programs: []string{"gemini", "gemini-cli"}, keyPrefixes: []string{"GEMINI_", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"}, Mode: "default", asksOnlyInMode: true, checkSettings: checkGeminiSettings,
		// A rule in the admin tier wins over the user's and the project's settings.
		PolicyFlag: "--admin-policy", Policy: `[[rule]]
toolName = ["run_shell_command", "write_file", "replace", "read_file", "read_many_files", "grep_search", "web_fetch", "google_web_search", "mcp_*"]
decision = "ask_user"
priority = 900
modes = ["default"]

[[rule]]
toolName = "*"
mcpName = "` + ToolServerName + `"
decision = "allow"
priority = 901
`,
		Remediation: "say `!mode default`, and remove the tool from tools.allowed and the policies in Gemini CLI's settings",
	},
	{
		Name: "codex", programs: []string{"codex-acp"}, keyPrefixes: []string{"OPENAI_", "CODEX_"}, Mode: "external-sandbox", asksOnlyInMode: true, WrapsCommands: true,
		buildEnv: buildCodexEnv, checkSettings: checkCodexSettings, CountsTokensPerPrompt: true,
		Remediation: "say `!mode external-sandbox`, and remove the rules that allow it from Codex's settings",
	},
}

// Environ returns the variables to add to env, the agent's environment. It returns an error if they depend on
// settings of the agent that cannot be read.
func (p Profile) Environ(env []string) ([]string, error) {
	if p.buildEnv != nil {
		return p.buildEnv(env)
	}
	return p.Env, nil
}

// Detect returns the profile of the agent that command runs. For an unknown agent, only Remediation is set.
func Detect(command []string) Profile {
	name := FindProgramName(command)
	for _, profile := range profiles {
		if slices.Contains(profile.programs, name) {
			return profile
		}
	}
	return unknownProfile
}

// FindWrapped returns the profile with that name for a command that wraps the agent, and may not pass its settings on.
// For any other name, it returns the profile of an unknown agent.
func FindWrapped(name string) Profile {
	for _, profile := range profiles {
		if profile.Name == name {
			profile.AsksFirst = false
			return profile
		}
	}
	return unknownProfile
}

var unknownProfile = Profile{Remediation: "set the agent to ask for permission before each tool"}

var (
	launchers = []string{"env", "npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "node", "deno", "uv", "uvx", "pipx", "python", "python3", "go", "sh", "bash", "exec", "dlx", "run", "x"}
	// entryPoints are generic path elements; the parent directory names the program instead.
	entryPoints = []string{"index", "cli", "main", "dist", "bin", "bundle", "build", "src"}
)

// FindProgramName returns the name of the program that command runs, without launchers, flags, directories or
// version.
func FindProgramName(command []string) string {
	for _, word := range command {
		if strings.HasPrefix(word, "-") || strings.Contains(word, "=") {
			continue
		}
		for _, part := range slices.Backward(strings.FieldsFunc(strings.ToLower(word), func(r rune) bool { return r == '/' || r == '\\' })) {
			name, _, _ := strings.Cut(part, "@")
			name = strings.TrimSuffix(name, filepath.Ext(name))
			if slices.Contains(launchers, name) {
				break
			} else if name != "" && !slices.Contains(entryPoints, name) {
				return name
			}
		}
	}
	return filepath.Base(command[0])
}

// IsAskingMode reports whether mode is known to keep permission requests enabled.
func (p Profile) IsAskingMode(mode string) bool {
	if p.asksOnlyInMode {
		return mode == p.Mode
	}
	return slices.Contains([]string{"default", "plan", "ask", "build", "architect", "external-sandbox"}, strings.ToLower(mode))
}
