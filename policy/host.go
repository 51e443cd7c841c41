package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

var hostPattern = regexp.MustCompile(`^[a-z0-9_*-]+(\.[a-z0-9_*-]+)*$`)

// normalizeHost returns a name in lower case without a final dot, or an address in canonical form.
func normalizeHost(host string) (string, netip.Addr) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	address, err := netip.ParseAddr(host)
	if err != nil {
		return host, address
	}
	return address.Unmap().String(), address.Unmap()
}

func normalizeHosts(typed []string) (patterns []string, err error) {
	for _, text := range typed {
		pattern, address := normalizeHost(text)
		if !address.IsValid() && !hostPattern.MatchString(pattern) {
			return nil, fmt.Errorf(`host %.80q must be a name, an address or a pattern such as "*.example.com", with no scheme, port or path; for a port use "argEquals": {"port": 443}`, text)
		}
		patterns = append(patterns, pattern)
	}
	return patterns, nil
}

// parseHost returns the host of a ToolNetwork action, and whether it is an address that is not
// public. The proxy reports the less common ranges with the argument "private".
func parseHost(a *Action) (host string, isPrivate bool) {
	if a.Tool != ToolNetwork {
		return "", false
	}
	host, _ = a.Args["host"].(string)
	host, address := normalizeHost(host)
	return host, a.Args["private"] == true || address.IsValid() && (!address.IsGlobalUnicast() || address.IsPrivate())
}

// matchHost reports whether r applies to q's host. Only a rule that lists a private address
// exactly can lead to a connection to it.
func (r *rule) matchHost(q *parsedAction) bool {
	if q.isPrivateHost && r.Effect != Deny {
		return slices.Contains(r.Match.Host, q.host)
	}
	return len(r.Match.Host) == 0 || q.host != "" && slices.ContainsFunc(r.Match.Host, func(pattern string) bool { return matchGlob(pattern, q.host) })
}
