package approvals

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/postern/postern/internal/authflow"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

const (
	// maxDiffedBytes bounds the file that a diff is computed from. A larger one is bound by its size and time.
	maxDiffedBytes  = 1 << 20
	maxSubjectRunes = 100
	maxPathRunes    = 300
	maxFileFields   = 3
)

// ToolExtendBudget names the action on the card that extends a budget.
const ToolExtendBudget = "extend_budget"

// A Preview is what a card shows of an action.
type Preview struct {
	// Subject is one line that names the file or the command.
	Subject string
	Details string
	Fields  []slackio.CardField
	// StateDigest covers what the action depends on besides its arguments. An approval is void once it changes.
	StateDigest string
}

// A fileChange is the whole new content of a file, or replacements in it.
type fileChange struct {
	content      *string
	replacements []map[string]any
}

// buildPreview reads the files or commits that action depends on. The caller redacts the result.
func (s *Service) buildPreview(ctx context.Context, action policy.Action) Preview {
	access := s.getAgentAccess(action.Agent)
	if changes, rest := parseFileChanges(action); len(changes) > 0 {
		return s.buildDiffPreview(ctx, access, rest, changes)
	}
	var preview Preview
	if access.PreviewPush != nil && action.Tool == policy.ToolBash {
		preview = access.PreviewPush(ctx, action)
	}
	preview.Details = strings.TrimSuffix(authflow.FormatAction(action)+"\n\n"+preview.Details, "\n\n")
	preview.Subject = action.Tool
	keys := []string{"command", "file_path", "url", "host"}
	if action.Tool == policy.ToolSchedule {
		keys = []string{"name"}
	} else if action.Tool == ToolExtendBudget && action.Turn == "" && action.Text != "" {
		preview.Subject, _, _ = strings.Cut(action.Text, ", until ")
	}
	for _, key := range keys {
		if value, ok := action.Args[key].(string); ok {
			value, _ = s.Firewall.Redact(value)
			preview.Subject += " " + format.TruncateRunes(strings.Join(strings.Fields(value), " "), maxSubjectRunes)
			break
		}
	}
	return preview
}

// parseFileChanges returns the changes of an edit or a write by path, and action without the arguments that hold them.
func parseFileChanges(action policy.Action) (changes map[string]fileChange, rest policy.Action) {
	if !slices.Contains([]string{policy.ToolWrite, "Edit", "MultiEdit"}, action.Tool) {
		return nil, action
	}
	args := maps.Clone(action.Args)
	path, _ := args["file_path"].(string)
	content, hasContent := args["content"].(string)
	edits, _ := args["edits"].([]any)
	contents, _ := args["changes"].(map[string]any)
	changes, consumed := map[string]fileChange{}, []string{"changes"}
	switch {
	case len(contents) > 0:
		for path, value := range contents {
			content, ok := value.(string)
			if !ok {
				return nil, action
			}
			changes[path] = fileChange{content: &content}
		}
	case path == "":
		return nil, action
	case hasContent:
		changes[path], consumed = fileChange{content: &content}, []string{"content"}
	default:
		if consumed = []string{"edits"}; len(edits) == 0 {
			edits, consumed = []any{action.Args}, []string{"old_string", "new_string", "replace_all"}
		}
		var change fileChange
		for _, edit := range edits {
			fields, _ := edit.(map[string]any)
			_, hasOld := fields["old_string"].(string)
			if _, hasNew := fields["new_string"].(string); !hasOld || !hasNew {
				return nil, action
			}
			change.replacements = append(change.replacements, fields)
		}
		changes[path] = change
	}
	if _, isShown := changes[path]; isShown {
		consumed = append(consumed, "file_path")
	}
	maps.DeleteFunc(args, func(key string, _ any) bool { return slices.Contains(consumed, key) })
	action.Args = args
	return changes, action
}

// applyTo returns before with the change. ok is false if a replaced text is missing or ambiguous.
func (c fileChange) applyTo(before string) (after string, ok bool) {
	if c.content != nil {
		return *c.content, true
	}
	for _, edit := range c.replacements {
		old := edit["old_string"].(string)
		if count := strings.Count(before, old); count == 0 || count > 1 && (old == "" || edit["replace_all"] != true) {
			return "", false
		}
		before = strings.ReplaceAll(before, old, edit["new_string"].(string))
	}
	return before, true
}

// buildDiffPreview shows changes as unified diffs, and then the other arguments, which rest holds.
func (s *Service) buildDiffPreview(ctx context.Context, access *AgentAccess, rest policy.Action, changes map[string]fileChange) (preview Preview) {
	var versions, caution string
	for i, path := range slices.Sorted(maps.Keys(changes)) {
		change, name := changes[path], path
		if !filepath.IsAbs(path) {
			path = filepath.Join(rest.Dir, path)
		} else if relative, err := filepath.Rel(rest.Dir, path); err == nil && filepath.IsLocal(relative) {
			name = relative
		}
		name, _ = s.Firewall.Redact(name)
		if i == 0 {
			preview.Subject = rest.Tool + " " + truncatePath(name, maxSubjectRunes)
		}
		if i < maxFileFields {
			preview.Fields = append(preview.Fields, slackio.CardField{Label: "File", Value: truncatePath(name, maxPathRunes)})
		}
		before, isKnown := "", false
		if rest.Dir != "" {
			var version string
			before, version, isKnown = readFileVersion(path)
			versions += version + "\n"
			isKnown = isKnown && (before == "" || s.canShowFile(ctx, access, rest, path))
		}
		after, applies := change.applyTo(before)
		if diff := s.formatDiff(name, before, after); isKnown && applies && authflow.CheckDetailsSize(diff) == "" {
			preview.Details += diff
			continue
		}
		caution = "the diff has only the agent's text, without the file's present content"
		if change.content != nil {
			preview.Details += s.formatDiff(name, "", *change.content)
			caution += ", all of which it replaces"
		}
		for _, edit := range change.replacements {
			preview.Details += s.formatDiff(name, edit["old_string"].(string)+"\n", edit["new_string"].(string)+"\n")
			if edit["replace_all"] == true {
				preview.Details += "(in every occurrence)\n"
			}
		}
	}
	if len(changes) > 1 {
		preview.Subject += fmt.Sprintf(" and %d more file(s)", len(changes)-1)
	}
	if caution != "" {
		preview.Fields = append(preview.Fields, slackio.CardField{Label: "Caution", Value: caution})
	}
	preview.Details, preview.StateDigest = strings.TrimSuffix(preview.Details+authflow.FormatAction(rest), "\n"), state.Digest([]byte(versions))
	return preview
}

// formatDiff redacts before it compares, since a diff's prefixes would hide a secret of several lines.
func (s *Service) formatDiff(name, before, after string) string {
	before, _ = s.Firewall.Redact(before)
	after, _ = s.Firewall.Redact(after)
	name = strings.ReplaceAll(name, "\n", `\n`)
	return cmp.Or(udiff.Unified(name, name, before, after), name+": no change, other than to redacted text\n")
}

// readFileVersion returns the text of the file at path, which is empty if there is none, and a value that
// changes with the file. isText is false if the content is unreadable, binary or over maxDiffedBytes.
func readFileVersion(path string) (text, version string, isText bool) {
	target, _ := policy.ResolveLinks(path) // after an error the open fails too
	info, err := os.Stat(path)
	if err != nil {
		return "", target + " absent", os.IsNotExist(err)
	}
	if info.Mode().IsRegular() && info.Size() <= maxDiffedBytes {
		if file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
			defer file.Close()
			data, err := io.ReadAll(io.LimitReader(file, maxDiffedBytes))
			return string(data), target + " " + state.Digest(data), err == nil && utf8.Valid(data)
		}
	}
	return "", fmt.Sprint(target, info.Size(), info.ModTime().UnixNano()), false
}

// canShowFile reports whether a card may show the content of path: it is in action's directory,
// and a rule approves reading it or, if no rule matches, Git tracks it.
func (s *Service) canShowFile(ctx context.Context, access *AgentAccess, action policy.Action, path string) bool {
	if !secretfiles.IsWithin(foldPath(path), foldPath(action.Dir)) || containsUserHome(action.Dir) || policy.IsCredentialName(filepath.Base(foldPath(path))) {
		return false
	}
	action.Tool, action.Args, action.Paths = policy.ToolRead, map[string]any{"file_path": path}, nil
	if d := s.Rules.Current().Policy.Decide(action, policy.ResolveLinks); d.Matched {
		return d.Effect == policy.AutoApprove
	}
	target, err := filepath.EvalSymlinks(path)
	if err == nil {
		_, err = access.getGit()(ctx, filepath.Dir(target), "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--error-unmatch", "--", filepath.Base(target))
	}
	return err == nil
}

// truncatePath removes leading directories beyond maxRunes, and never a part of the file's name.
func truncatePath(path string, maxRunes int) string {
	runes := []rune(path)
	if keptCount := max(maxRunes, utf8.RuneCountInString(filepath.Base(path))); len(runes) > keptCount {
		return "…" + string(runes[len(runes)-keptCount:])
	}
	return path
}
