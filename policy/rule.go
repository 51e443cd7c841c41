package policy

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/jsonc"
)

// Effect is what a rule does with an action.
type Effect string

// The effects.
const (
	AutoApprove     Effect = "auto_approve"
	Deny            Effect = "deny"
	RequireApproval Effect = "require_approval"
)

// Tier ranks rules: the highest tier with a match decides.
type Tier string

// The tiers, highest first. The zero value means TierDefault.
const (
	TierAdmin     Tier = "admin"
	TierUser      Tier = "user"
	TierWorkspace Tier = "workspace"
	TierDefault   Tier = "default"
)

func (t Tier) getRank() int {
	return slices.Index([]Tier{TierAdmin, TierUser, TierWorkspace, TierDefault}, t)
}

// Requester, in ApproveBy, stands for the person whose message began the turn.
const Requester = "requester"

// DefaultPriority is the priority of a rule whose Priority is nil.
const DefaultPriority = 100

// Rule gives an effect to the actions that it matches.
type Rule struct {
	ID     string `json:"id" jsonc:"filled"`
	Effect Effect `json:"effect" oneof:"auto_approve deny require_approval"`
	Match  Match  `json:"match"`
	// Priority orders rules that have the same tier, effect and match, lowest first. Nil means
	// [DefaultPriority].
	Priority *int `json:"priority,omitempty"`
	// Reason is shown in the thread and the journal, never to the agent.
	Reason string `json:"reason,omitempty"`

	// Elevated runs the commands that the rule matches with the user's credentials. A rule that
	// approves grants that, and no other rule approves an elevated action.
	Elevated bool `json:"elevated,omitempty"`

	// The rest is for RequireApproval.

	// Approvers is the number of distinct users who must approve, at most 10. Zero means one.
	Approvers int `json:"approvers,omitempty" range:"1 10"`
	// ApproveBy lists the users, user groups or [Requester] who may approve. Empty means the
	// owners. Outside Slack, an id is an email address or has the form "scheme:name".
	ApproveBy    []string `json:"approveBy,omitempty" id:"approver" jsonc:"filled"`
	BarRequester bool     `json:"barRequester,omitempty"`
	// ExpiryMs is how long the request stays open. Zero is TTLMs if that is
	// set, and otherwise [DefaultExpiry].
	ExpiryMs int64 `json:"expiryMs,omitempty" range:"1 86400000"`
	// TTLMs lets later calls under this rule pass in the same thread for that
	// long after an approval. Zero approves one call.
	TTLMs int64 `json:"ttlMs,omitempty" range:"1 86400000"`

	// Line is where the rule begins in its file.
	Line int `json:"-" jsonc:"line"`
}

// Match selects the actions that a rule applies to. Every field that is set must match, and at
// least one besides Tier must be set.
type Match struct {
	// Tool is a name or a pattern with * and {a,b}.
	Tool    string   `json:"tool,omitempty" jsonc:"filled"`
	Channel string   `json:"channel,omitempty" id:"channel"`
	Thread  string   `json:"thread_ts,omitempty" jsonc:"filled"`
	User    []string `json:"user,omitempty" id:"principal" jsonc:"filled"`
	Actor   string   `json:"actor,omitempty" oneof:"session_owner claude_process"`
	// Agent and Schedule are the names of an agent and of a scheduled job. "*" matches any name, but not none.
	Agent    string `json:"agent,omitempty" jsonc:"filled"`
	Schedule string `json:"schedule,omitempty" jsonc:"filled"`
	// Dir is the exact working directory.
	Dir string `json:"dir,omitempty" jsonc:"filled"`
	// ArgEquals holds arguments that the call must have. With ExactArgs it
	// must have no others.
	ArgEquals map[string]any `json:"argEquals,omitempty"`
	ExactArgs bool           `json:"exactArgs,omitempty"`
	// Args holds conditions on arguments, by name or by a path such as "customer.country". A value that
	// is missing or has another type never satisfies a rule that approves, and never escapes another.
	Args map[string]Condition `json:"args,omitempty" jsonc:"filled"`
	// PathPrefix is a file or directory: absolute, under ~, or relative to the action's working
	// directory.
	PathPrefix string `json:"pathPrefix,omitempty" jsonc:"filled"`
	// FileName lists patterns such as "*.pem" for a file's base name. A rule that does not approve
	// also matches the names of its ancestor directories.
	FileName []string `json:"fileName,omitempty" jsonc:"filled"`
	// Command lists shell commands. A * alone stands for any arguments, and
	// inside a word for any characters. In a word without *, [0-9]+ stands for a number.
	Command []string `json:"command,omitempty" jsonc:"filled"`
	// Sandboxed, if true, matches only a command that will be confined; if false, all other actions.
	Sandboxed *bool `json:"sandboxed,omitempty"`
	// Host lists the hosts of a [ToolNetwork] action, as patterns such as "*.example.com". An
	// address that is not public must be listed exactly.
	Host []string `json:"host,omitempty" jsonc:"filled"`
	// MinActivity matches only once the channel has had enough earlier requests.
	MinActivity *MinActivity `json:"minActivity,omitempty"`
	Tier        Tier         `json:"tier,omitempty" oneof:"admin user workspace default"`
}

// Validate returns an error that describes the first invalid field of r, or nil.
func (r *Rule) Validate() error {
	_, err := compileRule(*r)
	return err
}

// rule is a compiled Rule.
type rule struct {
	Rule
	// strict is set for deny and require_approval rules. They match if any interpretation of an
	// action does; a rule that approves must match every interpretation.
	strict     bool
	tools      []string    // Tool's alternatives
	commands   [][]string  // Command's words
	prefix     string      // PathPrefix, clean and with slashes
	relative   bool        // prefix is relative to the working directory
	conditions []condition // Args
	onPaths    bool
	onArgs     bool // it looks at the arguments in any way
}

func compileRule(source Rule) (*rule, error) {
	if source.ID == "" {
		return nil, errors.New(`a rule needs an "id"`)
	}
	r := &rule{Rule: source, strict: source.Effect != AutoApprove}
	for _, step := range []func() error{r.checkEffect, r.checkIDs, r.compileMatch} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("rule %q: %w", r.ID, err)
		}
	}
	return r, nil
}

func (r *rule) checkEffect() error {
	const day = 24 * 60 * 60 * 1000
	hasApprovalFields := r.Approvers != 0 || r.ApproveBy != nil || r.BarRequester || r.ExpiryMs != 0 || r.TTLMs != 0
	switch {
	case r.Effect != AutoApprove && r.Effect != Deny && r.Effect != RequireApproval:
		return errors.New(`it needs an "effect": auto_approve, deny or require_approval`)
	case hasApprovalFields && r.Effect != RequireApproval:
		return errors.New(`approvers, approveBy, barRequester, expiryMs and ttlMs go only with the effect "require_approval"`)
	case r.Elevated && (r.Effect == Deny || r.Match.Sandboxed != nil && *r.Match.Sandboxed):
		return errors.New(`"elevated" goes neither with the effect "deny" nor with "sandboxed": true; remove one`)
	case r.Approvers < 0 || r.Approvers > 10:
		return errors.New("approvers must be from 1 to 10")
	case min(r.ExpiryMs, r.TTLMs) < 0 || max(r.ExpiryMs, r.TTLMs) > day:
		return errors.New("expiryMs and ttlMs must be at most 24 hours")
	}
	return nil
}

// checkIDs gives rules that are built in code the checks that a file gets.
func (r *rule) checkIDs() (err error) {
	m := &r.Match
	if m.Channel != "" {
		if m.Channel, err = jsonc.ID(jsonc.Channel, m.Channel); err != nil {
			return err
		}
	}
	if m.User, err = cleanIDs(jsonc.Principal, m.User); err != nil {
		return err
	}
	if r.ApproveBy, err = cleanIDs(jsonc.Approver, r.ApproveBy); err != nil {
		return err
	}
	approverCount := len(r.ApproveBy)
	if r.BarRequester && slices.Contains(r.ApproveBy, Requester) {
		return errors.New(`"barRequester" contradicts "requester" in approveBy; remove one`)
	}
	hasGroup := slices.ContainsFunc(r.ApproveBy, func(id string) bool { return id[0] == 'S' || strings.HasPrefix(id, "group:") })
	if approverCount > 0 && approverCount < r.Approvers && !hasGroup {
		return fmt.Errorf("it needs %d approvers, but approveBy names only %d", r.Approvers, approverCount)
	}
	return nil
}

func cleanIDs(kind jsonc.Kind, typed []string) (ids []string, err error) {
	for _, id := range typed {
		if id, err = jsonc.ID(kind, id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func (r *rule) compileMatch() (err error) {
	m := &r.Match
	if m.Tier == "" {
		m.Tier = TierDefault
	}
	if m.Tier.getRank() < 0 {
		return fmt.Errorf("unknown tier %q; use admin, user, workspace or default", m.Tier)
	}
	if m.Actor != "" && m.Actor != ActorAgent && m.Actor != ActorPerson {
		return fmt.Errorf("unknown actor %q; use %s or %s", m.Actor, ActorAgent, ActorPerson)
	}
	for _, name := range []*string{&m.Agent, &m.Schedule} {
		if *name != "" && *name != "*" {
			if *name, err = jsonc.Name(*name); err != nil {
				return err
			}
		}
	}
	if err := m.MinActivity.validateFields(); err != nil {
		return err
	}
	if m.Args, r.conditions, err = compileConditions(m.Args); err != nil {
		return err
	}
	r.onPaths = m.PathPrefix != "" || len(m.FileName) > 0
	r.onArgs = r.onPaths || len(m.Command) > 0 || len(m.ArgEquals) > 0 || m.ExactArgs || len(m.Host) > 0 || len(m.Args) > 0
	if !r.onArgs && m.Tool+m.Channel+m.Thread+m.Actor+m.Dir+m.Agent+m.Schedule == "" && len(m.User) == 0 && m.Sandboxed == nil && m.MinActivity == nil {
		return errors.New(`its "match" is empty; to match every tool, write {"tool": "*"}`)
	}
	for _, typed := range append([]string{m.Tool}, m.Command...) {
		if i := strings.IndexFunc(typed, isLookalike); i >= 0 {
			return fmt.Errorf("%.80q holds %+q, as text copied from a document does; type a plain space, quote or hyphen", typed, []rune(typed[i:])[0])
		}
	}
	if r.tools, err = expandAlternatives(m.Tool); err != nil {
		return err
	}
	for _, typed := range m.Command {
		words, err := parsePattern(typed)
		if err != nil {
			return err
		}
		r.commands = append(r.commands, words)
	}
	if m.Host, err = normalizeHosts(m.Host); err != nil {
		return err
	}
	if err := m.checkNames(); err != nil {
		return err
	}
	if m.PathPrefix != "" {
		if strings.ContainsAny(m.PathPrefix, "*\x00") || braceList.MatchString(m.PathPrefix) || m.PathPrefix[0] == '$' || m.PathPrefix[0] == '~' && !isUnderHome(toSlash(m.PathPrefix)) {
			return fmt.Errorf(`pathPrefix %q must be a plain path, such as "/etc", "~/.ssh" or "src"; for patterns use fileName`, m.PathPrefix)
		}
		r.prefix = path.Clean(toSlash(m.PathPrefix))
		r.relative = !isAbs(r.prefix) && !isUnderHome(r.prefix)
	}
	if len(m.ArgEquals) > 0 {
		var plain map[string]any
		if err := convertByJSON(m.ArgEquals, &plain); err != nil {
			return fmt.Errorf("argEquals: %w", err)
		}
		m.ArgEquals = plain
	}
	return nil
}

// braceList finds alternatives as a shell writes them, which only a tool's pattern has.
var braceList = regexp.MustCompile(`\{[^{}]*,[^{}]*\}`)

// checkNames rejects names and paths that could never match.
func (m *Match) checkNames() error {
	for _, text := range append([]string{m.PathPrefix, m.Dir, m.Thread}, m.FileName...) {
		if strings.TrimFunc(text, func(c rune) bool { return unicode.IsSpace(c) || isLookalike(c) }) != text {
			return fmt.Errorf("%+.80q begins or ends with a space or an invisible or typographic character; remove it", text)
		}
	}
	if m.Dir != "" && (!isAbs(m.Dir) || strings.Contains(m.Dir, "*")) {
		return fmt.Errorf(`dir %q must be one absolute directory, such as "/srv/app"`, m.Dir)
	}
	for _, name := range m.FileName {
		if name == "" || strings.ContainsAny(name, `/\`) {
			return fmt.Errorf(`fileName %q must be one name, such as "*.pem"; for a directory use pathPrefix`, name)
		}
		if strings.ContainsAny(name, "?[{|,") {
			return fmt.Errorf(`fileName %q may have no wildcard but *; list each pattern on its own, as in ["*.pem", "*.key"]`, name)
		}
	}
	return nil
}

// isLookalike reports whether c would make a rule match less than it seems to.
func isLookalike(c rune) bool {
	return c > unicode.MaxASCII && (unicode.In(c, unicode.Z, unicode.Cf) || strings.ContainsRune("“”‘’–—", c))
}

// expandAlternatives expands the one pair of braces that a tool pattern may have.
func expandAlternatives(tool string) ([]string, error) {
	if tool == "" {
		return nil, nil
	}
	names := []string{tool}
	if before, rest, ok := strings.Cut(tool, "{"); ok {
		if inner, after, ok := strings.Cut(rest, "}"); ok {
			names = strings.Split(inner, ",")
			for i := range names {
				names[i] = before + strings.TrimSpace(names[i]) + after
			}
		}
	}
	for _, name := range names {
		if name == "" || strings.ContainsAny(name, "{},|()?[] ") {
			return nil, fmt.Errorf(`tool %q must be a name or a pattern such as "mcp__github__*" or "{Read,Grep}"; arguments go under command, pathPrefix or argEquals`, tool)
		}
	}
	return names, nil
}
