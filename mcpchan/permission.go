package mcpchan

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/mod/semver"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
)

// authorizeAction asks in the thread that caused the action, if that is certain.
func (c *Channel) authorizeAction(ctx context.Context, a policy.Action, reason cause) error {
	defer c.activity.beginCall()()
	switch {
	case reason.stopped:
		return errors.Join(postern.ErrStopped, admin.Of(c.bridge).Approvals.RecordDenial(ctx, a, "its turn was stopped"))
	case reason.only != nil:
		return reason.only.Authorize(ctx, a)
	}
	var candidates []state.Address
	for _, thread := range reason.candidates {
		candidates = append(candidates, state.Address{Channel: thread.Channel, Root: thread.Root, User: thread.User})
	}
	return admin.Of(c.bridge).Approvals.AuthorizeForThreads(ctx, a, candidates)
}

// handlePermissionRequest responds to one of Claude Code's own permission requests.
func (c *Channel) handlePermissionRequest(ctx context.Context, params []byte) {
	var request struct {
		ID      string `json:"request_id"`
		Tool    string `json:"tool_name"`
		Preview string `json:"input_preview"`
	}
	err, reason := json.Unmarshal(params, &request), c.activity.findCause("")
	if request.ID == "" {
		c.bridge.Logger().Warn("ignored a request for permission without a request_id")
		return
	}
	if err == nil && !c.settings.isOwnTool(request.Tool) && !c.approvals.consumeApproval(request.Tool, request.Preview) {
		err = c.authorizeAction(ctx, parsePreview(request.Tool, request.Preview, c.foldsWhitespace.Load()), reason)
	}
	behavior := "allow"
	if err != nil {
		behavior = "deny"
		c.bridge.Logger().Debug("denied a request for permission", "tool", request.Tool, "error", err)
	}
	// A session that is gone waits for no answer.
	_ = c.transport.sendNotification(methodVerdict, map[string]string{"request_id": request.ID, "behavior": behavior})
	if text := formatDenial(err); text != "" { // a verdict has no field for it
		meta := map[string]string{}
		if reason.only != nil {
			meta = buildMeta(reason.only.Turn)
		}
		meta["event"], meta["tool"] = "denied", sanitizeLabel(request.Tool)
		_ = c.transport.sendNotification(methodMessage, notification{escapeContent(text), meta})
	}
}

// formatDenial returns what Claude Code is told of err, or "" if that would add nothing to the denial itself.
func formatDenial(err error) string {
	if !errors.Is(err, postern.ErrDenied) || errors.Is(err, postern.ErrStopped) || err.Error() == postern.ErrDenied.Error() {
		return ""
	}
	return "Postern: " + err.Error()
}

// elision matches the marks that Claude Code leaves where it has cut or masked a preview.
var elision = regexp.MustCompile(`…|⋯|\[REDACTED|\(value unserializable\)|\.\.\.$`)

// foldsWhitespace reports whether a client's previews show every run of white space as one space.
func foldsWhitespace(client *mcp.Implementation) bool {
	if client == nil || client.Name != "claude-code" {
		return false
	}
	version := "v" + client.Version
	return !semver.IsValid(version) || semver.Compare(version, "v2.1.211") >= 0
}

// parsePreview returns the action that a preview shows.
func parsePreview(tool, preview string, folded bool) policy.Action {
	a := policy.Action{Tool: tool}
	a.Dir, _ = os.Getwd() // without one, no relative path is approved
	args, err := parseArguments([]byte(preview))
	if a.Args, a.Partial = args, err != nil || elision.MatchString(preview); err != nil {
		a.Args = map[string]any{"input_preview": preview}
	}
	// A space may stand for a line break, and so hide a second command among the arguments.
	if command, _ := args["command"].(string); folded && strings.Contains(command, " ") {
		a.Partial = true
	}
	return a
}

// parseArguments reads a JSON object, and keeps its numbers exact.
func parseArguments(input []byte) (args map[string]any, err error) {
	d := json.NewDecoder(bytes.NewReader(input))
	d.UseNumber()
	if !json.Valid(input) || d.Decode(&args) != nil || args == nil {
		return nil, errors.New("the tool's input is not a JSON object")
	}
	return args, nil
}

// recentApprovals holds the calls that the hook has just allowed. Claude Code's own rules may request permission
// for one again, which must not show a second card.
type recentApprovals struct {
	mu  sync.Mutex
	all []recentApproval
}

type recentApproval struct {
	tool, input string
	at          time.Time
}

const (
	recentApprovalTTL  = time.Minute
	maxRecentApprovals = 32
)

func (p *recentApprovals) addApproval(tool string, input []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.all = append(p.all[max(0, len(p.all)+1-maxRecentApprovals):], recentApproval{tool, stripWhitespace(string(input)), time.Now()})
}

// consumeApproval removes the approval whose input equals preview or, if preview is truncated, starts with it.
func (p *recentApprovals) consumeApproval(tool, preview string) bool {
	cut := elision.FindStringIndex(preview)
	if cut != nil {
		preview = preview[:cut[0]]
	}
	whole := cut == nil && json.Valid([]byte(preview))
	preview = stripWhitespace(preview)
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.all, func(p recentApproval) bool {
		return p.tool == tool && time.Since(p.at) < recentApprovalTTL && (p.input == preview || !whole && preview != "" && strings.HasPrefix(p.input, preview))
	})
	if i >= 0 {
		p.all = slices.Delete(p.all, i, i+1)
	}
	return i >= 0
}

// stripWhitespace removes white space, which a preview does not preserve.
func stripWhitespace(text string) string {
	return strings.Join(strings.Fields(escapedSpace.Replace(text)), "")
}

var escapedSpace = strings.NewReplacer(`\\`, `\\`, `\n`, "", `\r`, "", `\t`, "")
