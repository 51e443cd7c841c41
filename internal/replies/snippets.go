package replies

import (
	"fmt"
	"strings"

	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

// snippetExtensions maps a language tag to the file extension by which Slack highlights it.
var snippetExtensions = map[string]string{
	"bash": "sh", "sh": "sh", "shell": "sh", "zsh": "sh", "powershell": "ps1", "c": "c", "cpp": "cpp", "c++": "cpp", "csharp": "cs", "cs": "cs",
	"css": "css", "diff": "diff", "patch": "diff", "dockerfile": "dockerfile", "go": "go", "golang": "go", "html": "html", "java": "java",
	"javascript": "js", "js": "js", "jsx": "jsx", "json": "json", "kotlin": "kt", "lua": "lua", "markdown": "md", "md": "md", "php": "php",
	"python": "py", "py": "py", "r": "r", "ruby": "rb", "rb": "rb", "rust": "rs", "rs": "rs", "scala": "scala", "sql": "sql", "swift": "swift",
	"toml": "toml", "typescript": "ts", "ts": "ts", "tsx": "tsx", "xml": "xml", "yaml": "yaml", "yml": "yaml",
}

// getSnippetMinLines returns the channel's codeSnippets.minLines, or 0 if code stays in the text, as it also
// does where a rule restricts uploads.
func (s *Service) getSnippetMinLines(thread *executor.Thread) int {
	channel, _ := s.Rules.Cached().Channel(thread.Address().Channel)
	if channel.CodeSnippets == nil || s.Approvals.IsRestricted(thread, policy.Action{Tool: policy.ToolUpload, Partial: true}) {
		return 0
	}
	return channel.CodeSnippets.MinLines
}

// extractSnippets replaces up to maxFileCount unindented code blocks of redacted Markdown, which have a known
// language and at least minLines lines, by the names of their files. A draft ends before an open block that may
// become a snippet, so that its text only grows.
func extractSnippets(markdown string, minLines int, isDraft bool) (text string, snippets []slackio.Upload) {
	if minLines == 0 {
		return markdown, nil
	}
	var out strings.Builder
	var fence, extension string // of the open block
	var start, bodyStart, offset int
	for line := range strings.Lines(markdown) {
		lineStart, trimmed := offset, strings.TrimSpace(line)
		if offset += len(line); isDraft && !strings.HasSuffix(line, "\n") && (fence != "" || strings.HasPrefix(trimmed, "`") || strings.HasPrefix(trimmed, "~")) {
			break // it may become a fence
		}
		marker, info := cutFence(trimmed)
		switch {
		case fence == "" && marker != "":
			fence, start, bodyStart = marker, lineStart, offset
			language, _, _ := strings.Cut(strings.ToLower(info), " ")
			if extension = ""; strings.HasPrefix(line, marker) && len(snippets) < maxFileCount {
				extension = snippetExtensions[language]
			}
		case fence != "" && strings.HasPrefix(marker, fence) && info == "" && !strings.HasPrefix(line, "    "):
			body := markdown[bodyStart:lineStart]
			if lineCount := strings.Count(body, "\n"); extension != "" && lineCount >= minLines {
				name := fmt.Sprintf("snippet-%d.%s", len(snippets)+1, extension)
				snippets = append(snippets, slackio.Upload{Name: name, Data: []byte(body)})
				fmt.Fprintf(&out, "_See `%s` below (%d lines)._\n", name, lineCount)
			} else if extension != "" {
				out.WriteString(markdown[start:lineStart] + line)
			} else {
				out.WriteString(line)
			}
			fence, extension = "", ""
			continue
		}
		if extension == "" {
			out.WriteString(line)
		}
	}
	if extension != "" && !isDraft {
		out.WriteString(markdown[start:])
	}
	return out.String(), snippets
}

// cutFence splits a trimmed line into a code fence and its info string. marker is "" for any other line.
func cutFence(line string) (marker, info string) {
	if !strings.HasPrefix(line, "```") && !strings.HasPrefix(line, "~~~") {
		return "", ""
	}
	info = strings.TrimLeft(line, line[:1])
	if line[0] == '`' && strings.Contains(info, "`") {
		return "", ""
	}
	return line[:len(line)-len(info)], strings.TrimSpace(info)
}
