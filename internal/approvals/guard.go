package approvals

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
)

// AgentAccess describes the front end's agent to the checks that no rule overrides.
type AgentAccess struct {
	// SignInFiles are denied to file tools, as the home is.
	SignInFiles []string
	// Confined means that the agent's process sees neither Postern's home nor the user's.
	Confined bool
	// IsInboxDenied denies file tools the home's inbox directory, which the policy otherwise decides.
	IsInboxDenied bool
	// ReadsWithCommands applies the policy's restrictions of Read to the paths in its shell commands.
	ReadsWithCommands bool
	// Git runs Git on a workspace. Nil means without a sandbox.
	Git secretfiles.GitFunc
	// PreviewPush, which may be nil, returns the commits and the remote of a command that pushes, or the zero value.
	PreviewPush func(context.Context, policy.Action) Preview
}

func (a *AgentAccess) getGit() secretfiles.GitFunc {
	if a.Git == nil {
		return secretfiles.RunGit
	}
	return a.Git
}

// SetAgentAccess replaces the zero AgentAccess of the agent with that name, which is empty without a router.
func (s *Service) SetAgentAccess(agent string, access AgentAccess) {
	s.agentAccess.Store(agent, access)
}

// getAgentAccess returns the access of one agent, with the sign-in files of all.
func (s *Service) getAgentAccess(agent string) *AgentAccess {
	var own AgentAccess
	var signInFiles []string
	for name, access := range s.agentAccess.Range {
		if signInFiles = append(signInFiles, access.(AgentAccess).SignInFiles...); name == agent {
			own = access.(AgentAccess)
		}
	}
	own.SignInFiles = signInFiles
	return &own
}

// slackTools send files through gate.Files, which has its own check.
var slackTools = []string{policy.ToolReply, policy.ToolPost, policy.ToolUpload, policy.ToolVerb, policy.ToolSchedule}

// ApplyAgentChecks returns d, merged with the decisions on the files that the agent with that name reaches by action:
// that of the rules on Read if it reads with commands, a denial for private files, and the policy's decision on
// reading each credential file that a search would show. Of the Service's Config it needs only Home.
func (s *Service) ApplyAgentChecks(ctx context.Context, p *policy.Policy, agent string, action policy.Action, d policy.Decision) policy.Decision {
	return s.runAgentChecks(ctx, p, s.getAgentAccess(agent), action, d, func(policy.Action) {})
}

// ExplainAgentChecks is ApplyAgentChecks for an explanation. It prepends a part for each restricted read to e.Parts.
func (s *Service) ExplainAgentChecks(ctx context.Context, p *policy.Policy, agent string, action policy.Action, e policy.Explanation) policy.Explanation {
	access := s.getAgentAccess(agent)
	var readParts []policy.Part
	if access.ReadsWithCommands && e.Effect != policy.Deny {
		readParts = p.ExplainReadRules(action, policy.ResolveLinks)
	}
	e.Decision = s.runAgentChecks(ctx, p, access, action, e.Decision, func(read policy.Action) {
		readParts = append(readParts, p.Explain(read, policy.ResolveLinks).Parts...)
	})
	isApplied := map[string]bool{}
	for _, part := range readParts {
		for _, evaluation := range part.Tried {
			isApplied[evaluation.Rule] = isApplied[evaluation.Rule] || evaluation.Result != "no"
		}
	}
	e.Parts = slices.Concat(readParts, e.Parts)
	for i := range e.Parts { // a rule that applies to a read must not be listed as being for another tool
		e.Parts[i].Tried = slices.DeleteFunc(slices.Clone(e.Parts[i].Tried), func(evaluation policy.RuleEvaluation) bool {
			return isApplied[evaluation.Rule] && evaluation.Field == "tool"
		})
	}
	return e
}

// runAgentChecks implements ApplyAgentChecks. It calls onRestrictedRead with the Read of each exposed path that p restricts.
func (s *Service) runAgentChecks(ctx context.Context, p *policy.Policy, access *AgentAccess, action policy.Action, d policy.Decision, onRestrictedRead func(policy.Action)) policy.Decision {
	isStarter := d.Effect == policy.AutoApprove && (strings.HasPrefix(d.Rule, "starter-") || strings.HasPrefix(d.Rule, "sandbox-"))
	d = access.applyReadRules(p, action, d)
	if d.Effect == policy.Deny || action.Sandboxed || slices.Contains(slackTools, action.Tool) {
		return d
	}
	if mayMentionFile(action) {
		return OverrideWithDeny(d, ErrFileMention.Error())
	}
	reaches := slices.CompactFunc(action.ListReach(policy.ResolveLinks), func(a, b policy.Reach) bool {
		return a.Path == b.Path && a.Recursive == b.Recursive && action.Tool != policy.ToolBash
	})
	for _, reach := range reaches {
		if reason := s.explainPrivateReach(access, action, reach); reason != "" {
			return OverrideWithDeny(d, reason)
		}
	}
	ownerApproval := policy.Decision{Effect: policy.RequireApproval, Matched: true, Policy: d.Policy}
	exposure := policy.Decision{Effect: policy.AutoApprove} // the merged decisions on the exposed paths
	if isStarter && len(reaches) > 0 && containsUserHome(action.Dir) {
		ownerApproval.Reason = "the working directory is not a project: it contains the user's home"
		exposure = ownerApproval
	}
	for _, reach := range reaches {
		paths, err := s.listExposedPaths(ctx, access, action.Dir, reach)
		if err != nil {
			ownerApproval.Reason = err.Error()
			exposure = policy.MergeDecisions(exposure, ownerApproval)
		}
		for _, path := range paths {
			read := action
			read.Tool, read.Args, read.Paths = policy.ToolRead, map[string]any{"file_path": path}, nil
			// A rule that approves Git's commands anywhere has no project to stay in.
			if indirect := p.Decide(read, policy.ResolveLinks); indirect.Effect != policy.AutoApprove && (indirect.Matched || reach.WholeRepository && isStarter) {
				indirect.Matched, indirect.Remember, indirect.Reason = true, 0, "it can show the content of "+path
				exposure = policy.MergeDecisions(exposure, indirect)
				onRestrictedRead(read)
			}
		}
	}
	if d.Matched && d.Effect == policy.RequireApproval && exposure.Effect == policy.RequireApproval {
		d.Reason += "; " + exposure.Reason
	}
	return policy.MergeDecisions(d, exposure)
}

// applyReadRules is [policy.Policy.ApplyReadRules] if the agent reads files with commands, and otherwise returns d.
func (a *AgentAccess) applyReadRules(p *policy.Policy, action policy.Action, d policy.Decision) policy.Decision {
	if !a.ReadsWithCommands {
		return d
	}
	return p.ApplyReadRules(d, action, policy.ResolveLinks)
}

// explainPrivateReach returns why reach is denied, or "".
func (s *Service) explainPrivateReach(access *AgentAccess, action policy.Action, reach policy.Reach) string {
	isShell := action.Tool == policy.ToolBash
	if reach.Path == "" {
		if isShell || action.Dir == "" || !isReadOnly(action) && action.Tool != policy.ToolWrite && action.Tool != "Edit" {
			return ""
		}
		return "its path cannot be resolved, and may lead to Postern's home; use a plain path"
	}
	// An operand of a command may be a pattern, so only those in its directory count as paths.
	path := foldPath(reach.Path)
	if reach.WholeRepository || isShell && !secretfiles.IsWithin(path, foldPath(action.Dir)) || !access.IsInboxDenied && secretfiles.IsWithin(path, foldPath(s.Home.Path(home.Inbox))) {
		return ""
	}
	isSearch := reach.Recursive && (isShell || isReadOnly(action))
	if reason := s.explainWorkspaceReach(action, path, isSearch); reason != "" {
		return reason
	}
	for _, file := range access.SignInFiles {
		if file = foldPath(file); secretfiles.IsWithin(path, file) || isSearch && secretfiles.IsWithin(file, path) {
			return "it would reach the agent's sign-in files"
		}
	}
	for _, private := range append(s.Home.ListPrivatePaths(), "/proc") {
		if private = foldPath(private); secretfiles.IsWithin(path, private) || isSearch && !access.Confined && secretfiles.IsWithin(private, path) {
			return "it would reach Postern's home, keys or processes"
		}
	}
	if isSearch && !access.Confined && containsUserHome(path) {
		return "it would search the user's whole home; search a project's directory"
	}
	return ""
}

// explainWorkspaceReach returns why path, a result of foldPath, is not for action's thread, or "".
func (s *Service) explainWorkspaceReach(action policy.Action, path string, isSearch bool) string {
	root, ownDir := foldPath(s.Home.GetWorkspaceRoot()), cmp.Or(action.Clone, action.Dir)
	if ownDir != "" && secretfiles.IsWithin(foldPath(ownDir), root) && secretfiles.IsWithin(path, foldPath(ownDir)) {
		return ""
	}
	if _, err := os.Stat(s.Home.GetWorkspaceRoot()); secretfiles.IsWithin(path, root) || isSearch && err == nil && secretfiles.IsWithin(root, path) {
		return "it would reach another thread's workspace"
	}
	if project := foldPath(action.Project); action.Project != "" && (secretfiles.IsWithin(path, project) || isSearch && secretfiles.IsWithin(project, path)) {
		return "it would reach the project's own checkout; this thread works in " + action.Clone
	}
	return ""
}

func containsUserHome(dir string) bool {
	userHome, err := os.UserHomeDir()
	return err == nil && dir != "" && secretfiles.IsWithin(foldPath(userHome), foldPath(dir))
}

// foldPath resolves links, and ignores case as some file systems do.
func foldPath(path string) string {
	resolved, _ := policy.ResolveLinks(path) // after an error the path is compared as written
	return strings.ToLower(filepath.Clean(cmp.Or(resolved, path)))
}

// listExposedPaths returns what reach would show beyond its own path: untracked credential files,
// or the directory above workDir.
func (s *Service) listExposedPaths(ctx context.Context, access *AgentAccess, workDir string, reach policy.Reach) (paths []string, err error) {
	if reach.WholeRepository {
		if root := secretfiles.FindRepositoryRoot(reach.Path); root == "" || !secretfiles.IsWithin(foldPath(root), foldPath(workDir)) {
			return []string{cmp.Or(root, filepath.Dir(workDir))}, nil
		}
	}
	if info, err := os.Stat(reach.Path); !reach.PrintsContent || err != nil || !info.IsDir() {
		return nil, nil
	}
	found, err := s.scanner.Scan(reach.Path, s.Home.ListPrivatePaths(), false)
	files := slices.DeleteFunc(found.Files, func(f secretfiles.File) bool {
		info, err := os.Stat(f.Path)
		return err == nil && !info.IsDir() && !reach.Includes(filepath.Base(f.Path))
	})
	git := access.getGit()
	tracked := secretfiles.ListKnown(ctx, git, reach.Path, files, "--cached")
	var ignored map[string]bool
	if reach.SkipsIgnored {
		ignored = secretfiles.ListKnown(ctx, git, reach.Path, files, "--others", "--ignored", "--exclude-standard")
	}
	for _, f := range files {
		if !tracked[f.Path] && !ignored[f.Path] {
			paths = append(paths, f.Path)
		}
	}
	return paths, err
}

// RequestsElevation is policy.Policy.RequestsElevation for an action in a conversation.
func (s *Service) RequestsElevation(conversation state.Address, action policy.Action) bool {
	return s.Rules.Current().Policy.RequestsElevation(BindAction(action, conversation), policy.ResolveLinks)
}

// RecordExit journals the level, exit status and duration of a command that ran in the sandbox.
func (s *Service) RecordExit(conversation state.Address, action policy.Action, level string, exitStatus int, duration time.Duration) {
	digest, _ := BindAction(action, conversation).Digest() // an action without one was never authorized
	s.Txn.Journal.AppendAsync(txn.NewEntry(audit.Exit, conversation,
		audit.Data{Name: action.Tool, Digest: digest, Level: level, ExitStatus: &exitStatus, DurationMs: duration.Milliseconds()}))
}
