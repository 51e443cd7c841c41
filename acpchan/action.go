package acpchan

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/shell"
	"mvdan.cc/sh/v3/syntax"

	"github.com/postern/postern/policy"
)

// toolOfKind names a tool as Claude Code does, so that one policy serves both.
var toolOfKind = map[string]string{"execute": policy.ToolBash, "read": policy.ToolRead, "edit": "Edit", "delete": "Delete", "move": "Move",
	"search": "Grep", "fetch": "WebFetch", "think": "Think", "switch_mode": "SwitchMode"}

// toolOfName distinguishes tools that share a kind.
var toolOfName = map[string]string{"write": policy.ToolWrite, "glob": "Glob", "list": "LS", "websearch": "WebSearch", "task": "Task", "todowrite": "TodoWrite", "skill": "Skill"}

// claudeArgs gives other agents' arguments Claude Code's names.
var claudeArgs = map[string]string{"filePath": "file_path", "absolute_path": "file_path", "oldString": "old_string", "newString": "new_string",
	"replaceAll": "replace_all", "cmd": "command"}

// toolOther is the name of a tool whose kind and name are unknown.
const toolOther = "Other"

func (c *toolCall) resolveToolName(args object) string {
	switch {
	case slices.Contains([]string{policy.ToolReply, policy.ToolVerb, policy.ToolPost, policy.ToolUpload, policy.ToolSchedule, "pin"}, c.name):
		return toolOther // those are Postern's own
	case c.name != "" && (strings.HasPrefix(c.name, "mcp__") || c.kind != "execute" && c.name != strings.ToLower(c.name)):
		return c.name
	case toolOfName[c.name] != "" && c.kind != "execute":
		return toolOfName[c.name]
	case c.kind == "think" && args["subagent_type"] != nil:
		return "Task"
	case c.kind == "other" && len(args) == 1 && args["todos"] != nil:
		return "TodoWrite"
	case c.kind == "edit" && args["content"] != nil:
		return policy.ToolWrite
	}
	return cmp.Or(toolOfKind[c.kind], c.name, toolOther)
}

// buildAction converts the call to a policy action. The title is free text and never affects a decision.
func (c *toolCall) buildAction(dir string) policy.Action {
	var args object
	decoder := json.NewDecoder(bytes.NewReader(c.input))
	decoder.UseNumber()
	known := decoder.Decode(&args) == nil && args != nil
	if !known {
		if args = (object{}); len(c.input) > 0 {
			args["input"] = string(c.input)
		}
	}
	if toolOfKind[c.kind] != "" {
		for agentName, claudeName := range claudeArgs {
			if value, ok := args[agentName]; ok && args[claudeName] == nil {
				args[claudeName] = value
				delete(args, agentName)
			}
		}
	}
	a := policy.Action{Tool: c.resolveToolName(args), Args: args, Dir: dir, Paths: slices.Clone(c.paths), Partial: !known}
	for _, diff := range c.diffs {
		if !slices.Contains(a.Paths, diff.Path) {
			a.Paths = append(a.Paths, diff.Path)
		}
	}
	switch a.Tool {
	case policy.ToolBash:
		if words, ok := args["command"].([]any); ok {
			args["command"] = formatCommandLine(words)
		}
		for _, key := range []string{"workdir", "cwd", "dir_path", "directory"} {
			if directory, _ := args[key].(string); directory != "" {
				a.Dir = resolvePath(dir, directory)
				delete(args, key)
				break
			}
		}
		line, _ := args["command"].(string)
		a.Partial = line == ""
		a.Paths = slices.DeleteFunc(a.Paths, func(path string) bool { return path == a.Dir })
	case policy.ToolRead, policy.ToolWrite, "Edit":
		if args["file_path"] == nil && len(a.Paths) > 0 {
			args["file_path"] = a.Paths[0]
		}
		if !known && len(c.diffs) > 0 { // the approval must bind what is written
			changes := object{}
			for _, diff := range c.diffs {
				changes[diff.Path] = diff.NewText
			}
			args["changes"] = changes
		}
		path, _ := args["file_path"].(string)
		a.Partial = path == ""
		a.Paths = slices.DeleteFunc(a.Paths, func(other string) bool { return other == path })
	}
	if (a.Partial || a.Tool == toolOther) && c.title != "" {
		args["agent_says"] = c.title // for the person who decides
	}
	a.Partial = a.Partial || a.Tool == toolOther
	return a
}

func resolvePath(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// formatCommandLine quotes words as a shell command line, or returns "" if a word cannot be quoted. `sh -c LINE`
// yields LINE.
func formatCommandLine(words []any) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		text, ok := word.(string)
		var err error
		if quoted[i], err = syntax.Quote(text, syntax.LangBash); !ok || err != nil {
			return ""
		}
	}
	if len(words) == 3 && isShellInvocation(quoted[0], quoted[1]) {
		return words[2].(string)
	}
	return strings.Join(quoted, " ")
}

// unwrapCommand replaces the command `bash -lc LINE` of a with LINE, so that rules about commands and paths apply.
func unwrapCommand(a *policy.Action) {
	line, _ := a.Args["command"].(string)
	words, err := shell.Fields(line, func(string) string { return "" })
	withVariables, _ := shell.Fields(line, func(string) string { return "-" }) // it differs unless line is literal
	if a.Tool == policy.ToolBash && err == nil && slices.Equal(words, withVariables) && len(words) == 3 && isShellInvocation(words[0], words[1]) && words[2] != "" {
		a.Args["command"], a.Paths = words[2], nil // the policy finds the paths in the command itself
	}
}

// isShellInvocation reports whether program is a system shell, and flag makes it run its next argument.
func isShellInvocation(program, flag string) bool {
	name := strings.TrimPrefix(strings.TrimPrefix(program, "/usr/bin/"), "/bin/")
	return (flag == "-c" || flag == "-lc") && slices.Contains([]string{"sh", "bash", "zsh"}, name)
}

// isInternal reports whether the call has no effect outside the agent.
func (c *toolCall) isInternal(tool string) bool {
	return c.kind == "think" || c.kind == "switch_mode" || slices.Contains([]string{"TodoWrite", "ToolSearch", "EnterPlanMode",
		"TaskOutput", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "CronList", "ListAgents", "ReadNotifications", "ReportFindings", "RefreshMcpTools", "WaitForMcpServers", "ListMcpResourcesTool"}, tool)
}

func (c *toolCall) isReadOnly() bool { return c.kind == "read" || c.kind == "search" }

// unwrapCodexMCP gives a call of an MCP tool by Codex the name and arguments that Claude Code would send.
func (u *toolUpdate) unwrapCodexMCP() {
	var input struct {
		Server, Tool string
		Arguments    json.RawMessage
	}
	if u.Meta.IsCodexMCP && json.Unmarshal(u.Input, &input) == nil && input.Server != "" {
		u.Name, u.Input = "mcp__"+input.Server+"__"+input.Tool, input.Arguments
	}
}
