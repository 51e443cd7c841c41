package acpchan

import (
	"cmp"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/policy"
)

func TestToolCallsTakeClaudeCodesNames(t *testing.T) {
	for _, test := range []struct {
		call     toolCall
		expected policy.Action
	}{
		{toolCall{kind: "execute", title: "ls", input: json.RawMessage(`{"command":"rm x","workdir":"sub"}`)}, policy.Action{Tool: "Bash", Args: object{"command": "rm x"}, Dir: "/w/sub"}},
		{toolCall{kind: "execute", input: json.RawMessage(`{"command":["/bin/bash","-lc","a | b"]}`)}, policy.Action{Tool: "Bash", Args: object{"command": "a | b"}}},
		{toolCall{kind: "execute", input: json.RawMessage(`{"command":["./bash","-c","a b"]}`)}, policy.Action{Tool: "Bash", Args: object{"command": "./bash -c 'a b'"}}},
		{toolCall{kind: "execute", name: "Read", input: json.RawMessage(`{"cmd":"ls"}`)}, policy.Action{Tool: "Bash", Args: object{"command": "ls"}}},
		{toolCall{kind: "execute", title: "ls"}, policy.Action{Tool: "Bash", Args: object{"agent_says": "ls"}, Partial: true}},
		{toolCall{kind: "read", paths: []string{"/a", "/b"}}, policy.Action{Tool: "Read", Args: object{"file_path": "/a"}, Paths: []string{"/b"}}},
		{toolCall{kind: "edit", input: json.RawMessage(`{"filePath":"/a","content":"x"}`)}, policy.Action{Tool: "Write", Args: object{"file_path": "/a", "content": "x"}}},
		{toolCall{kind: "edit", diffs: []toolContent{{Path: "/a", NewText: "x"}}}, policy.Action{Tool: "Edit", Args: object{"file_path": "/a", "changes": object{"/a": "x"}}}},
		{toolCall{kind: "search", name: "Glob", input: json.RawMessage(`{"pattern":"*"}`)}, policy.Action{Tool: "Glob", Args: object{"pattern": "*"}}},
		{toolCall{kind: "other", name: "mcp__db__query", input: json.RawMessage(`{"n":9007199254740993}`)}, policy.Action{Tool: "mcp__db__query", Args: object{"n": json.Number("9007199254740993")}}},
		{toolCall{kind: "other", title: "Read", input: json.RawMessage(`{}`)}, policy.Action{Tool: "Other", Args: object{"agent_says": "Read"}, Partial: true}},
		{toolCall{name: "post", input: json.RawMessage(`"x"`)}, policy.Action{Tool: "Other", Args: object{"input": `"x"`}, Partial: true}},
	} {
		got := test.call.buildAction("/w")
		if len(got.Paths) == 0 {
			got.Paths = nil
		}
		if test.expected.Dir == "" {
			test.expected.Dir = "/w"
		}
		assert.Equal(t, test.expected, got)
	}
}

func TestOnlyALiteralShellInvocationIsUnwrapped(t *testing.T) {
	for line, expected := range map[string]string{
		`/bin/bash -lc 'cat "$HOME"'`: `cat "$HOME"`, `/bin/bash -lc ls`: "ls", `zsh -c "echo 'a'"`: "echo 'a'",
		`bash -lc "ls$X"`: "", `bash -lc ls; rm a`: "", `bash -lc ls > a`: "", `bash -lc "$(ls)"`: "", `./bash -lc ls`: "", `bash -lc ls a`: "",
	} {
		action := policy.Action{Tool: policy.ToolBash, Args: object{"command": line}}
		unwrapCommand(&action)
		assert.Equal(t, cmp.Or(expected, line), action.Args["command"])
	}
}
