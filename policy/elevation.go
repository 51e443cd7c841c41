package policy

import (
	"slices"
	"strings"
)

// ElevationComment is the first line of a command for which the agent requests elevation.
const ElevationComment = "# elevate"

// credentialCommands lists the programs that need the user's credentials, with the subcommands
// that do. Nil means all.
var credentialCommands = map[string][]string{
	"git": {"push", "fetch", "pull", "ls-remote", "send-email"}, "gh": nil, "glab": nil, "ssh": nil, "scp": nil, "sftp": nil,
	"kubectl": nil, "aws": nil, "gcloud": nil, "gsutil": nil, "az": nil, "docker": {"push", "pull", "login"},
	"helm": {"install", "upgrade", "uninstall", "rollback", "list", "status", "push"}, "terraform": {"plan", "apply", "destroy"},
	"npm": {"publish"}, "pnpm": {"publish"}, "yarn": {"publish"}, "cargo": {"publish"}, "uv": {"publish"}, "poetry": {"publish"},
	"twine": {"upload"}, "gem": {"push"},
}

// RequestsElevation returns the value for a.Elevated, which the caller sets before it calls
// [Policy.Decide]. It is true for a sandboxed command that begins with [ElevationComment], that a
// rule with Elevated matches, or that usually needs credentials, such as git push. A command of
// the last kind stays confined if rules without Elevated or Sandboxed approve it.
func (p *Policy) RequestsElevation(a Action, resolve Resolver) bool {
	if !a.Sandboxed {
		return false
	}
	line, _ := a.Args["command"].(string)
	if first, _, _ := strings.Cut(strings.TrimSpace(line), "\n"); strings.TrimSpace(first) == ElevationComment {
		return true
	}
	p, a.Elevated = p.orEmpty(), true
	q := parseAction(&a, resolve)
	defer q.returnToPool()
	for i := 0; p.hasElevatedRule && i < len(q.parts); i++ {
		x := p.getIndex(resolve)
		if x.searchRules(q, &q.parts[i]); q.matches.first < len(x.rules) && x.rules[q.matches.first].Elevated {
			return true
		}
	}
	a.Sandboxed, a.Elevated = false, false
	return slices.ContainsFunc(q.script.steps, needsCredentials) && p.Decide(a, resolve).Effect != AutoApprove
}

func needsCredentials(s step) bool {
	// What xargs and find append makes any of their arguments a candidate for the program.
	if s.kind != stepCommand || s.wrapped && s.words[len(s.words)-1] == (word{dynamic: true}) {
		return false
	}
	subcommands, listed := credentialCommands[normalizeProgram(s.words[0].text)]
	return listed && (subcommands == nil || slices.Contains(subcommands, findSubcommand(s.words)))
}

// findSubcommand returns the first argument that is neither an option nor the value of one of Git's.
func findSubcommand(words []word) string {
	for i := 1; i < len(words); i++ {
		if text := words[i].text; text == "-C" || text == "-c" {
			i++
		} else if !isOption(words[i]) {
			return text
		}
	}
	return ""
}

func (r *rule) isConfinedOnly() bool { return r.Match.Sandboxed != nil && *r.Match.Sandboxed }

// deferBlanketApprovals moves each rule that approves all confined commands behind the rules of
// its tier that restrict particular commands or paths, so that it cannot shadow one added later.
func (p *Policy) deferBlanketApprovals() {
	for i, r := range slices.Backward(p.rules) {
		if r.strict || r.onArgs || !r.isConfinedOnly() {
			continue
		}
		last := i
		for j := i + 1; j < len(p.rules) && p.rules[j].Match.Tier == r.Match.Tier; j++ {
			if later := p.rules[j]; later.strict && later.onArgs && (later.Match.Sandboxed == nil || later.isConfinedOnly()) {
				last = j
			}
		}
		copy(p.rules[i:last], p.rules[i+1:])
		p.rules[last] = r
	}
}
