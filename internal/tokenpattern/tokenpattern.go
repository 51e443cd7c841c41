// Package tokenpattern is the table of well-known credential formats that the firewall and the
// archive redact.
package tokenpattern

import "strings"

// Results of [Pattern.Match] that are not a length.
const (
	NoMatch   = 0
	Undecided = -1 // the text ends before the result is known
)

// Pattern is a token format: a prefix, then a run of letters, digits and extraChars.
type Pattern struct {
	Name      string // shown in the redaction placeholder
	Prefix    string // case-sensitive
	WordStart bool   // Prefix also occurs inside ordinary words, so it counts only at the start of one

	extraChars  string
	minLength   int // of the run
	digitWithin int // if not zero, the first digitWithin bytes of the run must include a digit
}

const (
	slackToken = "slack-token"
	privateKey = "private-key"
)

// All lists every known format, Slack tokens first. It must not be modified.
var All = [...]Pattern{
	{Name: slackToken, Prefix: "xox"},
	{Name: slackToken, Prefix: "xapp"},
	{Name: slackToken, Prefix: "xwfp"},
	{Name: "slack-webhook", Prefix: "hooks.slack.com/services/", extraChars: "/", minLength: 40},
	{Name: "github-token", Prefix: "ghp_", minLength: 36},
	{Name: "github-token", Prefix: "gho_", minLength: 36},
	{Name: "github-token", Prefix: "ghu_", minLength: 36},
	{Name: "github-token", Prefix: "ghs_", minLength: 36},
	{Name: "github-token", Prefix: "ghr_", minLength: 36},
	{Name: "github-token", Prefix: "github_pat_", extraChars: "_", minLength: 60},
	{Name: "gitlab-token", Prefix: "glpat-", extraChars: "-_", minLength: 20},
	{Name: "aws-key", Prefix: "AKIA", minLength: 16, WordStart: true},
	{Name: "aws-key", Prefix: "ASIA", minLength: 16, digitWithin: 16, WordStart: true},
	{Name: "google-key", Prefix: "AIza", extraChars: "-_", minLength: 35, WordStart: true},
	{Name: "anthropic-key", Prefix: "sk-ant-", extraChars: "-_", minLength: 32},
	{Name: "openai-key", Prefix: "sk-proj-", extraChars: "-_", minLength: 32, WordStart: true},
	{Name: "openai-key", Prefix: "sk-svcacct-", extraChars: "-_", minLength: 32, WordStart: true},
	{Name: "openai-key", Prefix: "sk-admin-", extraChars: "-_", minLength: 32, WordStart: true},
	{Name: "api-key", Prefix: "sk-", minLength: 32, WordStart: true},
	{Name: "stripe-key", Prefix: "sk_live_", minLength: 20},
	{Name: "stripe-key", Prefix: "rk_live_", minLength: 20},
	{Name: "npm-token", Prefix: "npm_", minLength: 36, WordStart: true},
	{Name: "pypi-token", Prefix: "pypi-AgE", extraChars: "-_", minLength: 50},
	{Name: "huggingface-token", Prefix: "hf_", minLength: 34, WordStart: true},
	{Name: "age-key", Prefix: "AGE-SECRET-KEY-1", minLength: 58},
	{Name: "postern-key", Prefix: "postern-secret-1.", extraChars: "-_", minLength: 43},
	{Name: privateKey, Prefix: "-----BEGIN "},
}

// Match returns the length of the token at the start of text, which must begin with p.Prefix, or
// NoMatch or Undecided. final means that no more text follows; Undecided then equals NoMatch.
func (p *Pattern) Match(text string, final bool) int {
	switch p.Name {
	case slackToken:
		return matchSlackToken(text, len(p.Prefix), final, false)
	case privateKey:
		return matchPrivateKey(text, len(p.Prefix), final)
	}
	run, n, digit := text[len(p.Prefix):], 0, p.digitWithin == 0
	for ; n < len(run) && (isAlnum(run[n]) || strings.IndexByte(p.extraChars, run[n]) >= 0); n++ {
		if digit = digit || isDigit(run[n]); !digit && n+1 >= p.digitWithin {
			return NoMatch
		}
	}
	switch {
	case n == len(run) && !final:
		return Undecided
	case n < p.minLength:
		return NoMatch
	}
	return len(p.Prefix) + n
}

// matchPrivateKey matches a PEM private key up to its closing line or, if that
// is missing, its last line of base64. A header with no key after it is left.
func matchPrivateKey(text string, at int, final bool) int {
	const dashes, maxLabelLength, minLineLength = "-----", 48, 40
	label, _, ok := strings.Cut(text[at:min(len(text), at+maxLabelLength)], dashes)
	if !ok && len(text) < at+maxLabelLength {
		return Undecided
	}
	if !ok || !strings.Contains(label, "PRIVATE KEY") || strings.Contains(label, "[") {
		return NoMatch
	}
	end, run := NoMatch, 0
	for at += len(label) + len(dashes); at < len(text); at++ {
		c := text[at]
		if isAlnum(c) || c == '+' || c == '/' || c == '=' {
			if run++; run >= minLineLength {
				end = at + 1
			}
			continue
		}
		run = 0
		if strings.HasPrefix(text[at:], dashes) {
			closing := dashes + "END " + label + dashes
			if end != NoMatch && strings.HasPrefix(text[at:], closing) {
				return at + len(closing)
			}
			if !final && strings.HasPrefix(closing, text[at:]) {
				return Undecided
			}
			return end
		}
		// Headers, quoting and escaped line breaks may stand between the lines.
		if !isGap(c) && strings.IndexByte(`\:,.->"'#`, c) < 0 {
			return end
		}
	}
	if !final {
		return Undecided
	}
	return end
}

// isGap reports whether c is white space or NUL, which UTF-16 puts between ASCII characters.
func isGap(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' || c == 0 }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isAlnum(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }
