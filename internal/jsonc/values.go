package jsonc

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

// Kind is a kind of Slack id.
type Kind string

// The kinds of id.
const (
	User     Kind = "user"
	Channel  Kind = "channel"
	Source   Kind = "source"   // a bot, an app, or a bot's user
	Team     Kind = "team"     // a workspace or an organisation
	Approver Kind = "approver" // a user, a user group, or the word "requester"
	// Principal is a user. It and Approver may also be an id from outside Slack.
	Principal Kind = "principal"
)

// externalID matches an email address, or "scheme:name".
var externalID = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([\w.+'-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63}){1,8}|[A-Za-z][\w-]{0,31}:\w[\w.@+/-]{0,127})$`)
})

func (k Kind) describeFormat() (initials, remediation string) {
	switch k {
	case User, Principal:
		return "UW", `a member id such as U012AB3CD: in Slack, open the profile, then the ⋮ menu, then "Copy member ID"`
	case Channel:
		return "CGD", "a channel id such as C012AB3CD: in Slack, it is at the foot of the channel's details"
	case Source:
		return "BAUW", "a bot id (B…), an app id (A…) or the bot's member id (U…)"
	case Team:
		return "TE", "a workspace id (T…) or an organisation id (E…)"
	default:
		return "UWS", `a member id (U…), a user group id (S…) or "requester"`
	}
}

// ID returns typed as a canonical Slack ID of kind, or an error that says where to find the ID. A
// user or channel name is rejected.
func ID(kind Kind, typed string) (string, error) {
	trimmed := strings.TrimSpace(typed)
	if kind == Approver && strings.EqualFold(trimmed, "requester") {
		return "requester", nil
	}
	if (kind == Approver || kind == Principal) && externalID().MatchString(trimmed) {
		return strings.ToLower(trimmed), nil
	}
	initials, remediation := kind.describeFormat()
	id := strings.ToUpper(trimmed)
	isInvalid := func(r rune) bool { return (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' }
	switch {
	case strings.HasPrefix(id, "#"), strings.HasPrefix(id, "@"), id != trimmed && !strings.ContainsAny(id, "0123456789"):
		return "", fmt.Errorf("%.60q is a name, and names can be reassigned; use %s", typed, remediation)
	case len(id) < 2, len(id) > 64, !strings.Contains(initials, id[:1]), strings.ContainsFunc(id, isInvalid):
		return "", fmt.Errorf("%.60q is not %s", typed, remediation)
	}
	return id, nil
}

// OneOf returns the element of words that equals typed, ignoring case and surrounding space, or an
// error with a suggestion.
func OneOf(typed string, words ...string) (string, error) {
	word := strings.ToLower(strings.TrimSpace(typed))
	if slices.Contains(words, word) {
		return word, nil
	}
	return "", fmt.Errorf("unknown value %.60q; %s", typed, formatSuggestion(typed, words))
}

// Nearest returns the element of words of which typed is most likely a typo, or "".
func Nearest(typed string, words ...string) string {
	if len(typed) > 100 {
		return ""
	}
	typed = strings.ToLower(strings.TrimSpace(typed))
	nearest, minimum := "", max(2, len(typed)/3)+1
	for _, word := range words {
		if d := levenshtein.ComputeDistance(typed, strings.ToLower(word)); d < minimum {
			nearest, minimum = word, d
		}
	}
	return nearest
}

func formatSuggestion(typed string, words []string) string {
	if nearest := Nearest(typed, words...); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of " + strings.Join(words, ", ")
}
