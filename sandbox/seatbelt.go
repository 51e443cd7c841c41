package sandbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const seatbeltProgram = "/usr/bin/sandbox-exec"

var darwinSystemPaths = []string{"/usr", "/bin", "/sbin", "/System", "/Library", "/Applications", "/opt", "/nix/store", "/private/etc", "/private/var/db/timezone", "/private/var/select"}

const seatbeltHeader = `(version 1)
(deny default)
(allow process-fork process-exec sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty file-read-metadata)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.logger" "com.apple.trustd.agent"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
`

const seatbeltHostNetwork = `(allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration" "com.apple.SecurityServer"))
`

// formatSeatbelt returns the Seatbelt profile for rules, in which the last match decides. proxyPort
// is zero without a proxy. macOS has one loopback interface, so only that port can be reached.
func formatSeatbelt(rules []pathRule, hostNetwork bool, proxyPort int) string {
	var b strings.Builder
	b.WriteString(seatbeltHeader)
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	rules = slices.Clone(rules)
	for i := range rules {
		rules[i].path = cmp.Or(rules[i].source, rules[i].path)
	}
	slices.SortStableFunc(rules, func(a, b pathRule) int { return strings.Compare(a.path, b.path) })
	for _, r := range rules {
		filter := `(subpath "` + quote.Replace(r.path) + `")`
		switch {
		case r.access == accessTemp: // the command gets a directory of its own, in TMPDIR
		case r.access == accessHide:
			fmt.Fprintf(&b, "(deny file-read* file-write* network-outbound %s)\n", filter)
		case r.writable:
			fmt.Fprintf(&b, "(allow file-read* file-write* network-bind network-outbound %s)\n", filter)
		case r.access == accessReadOnly:
			fmt.Fprintf(&b, "(deny file-write* %s)\n", filter)
		default:
			fmt.Fprintf(&b, "(allow file-read* %s)\n", filter)
		}
	}
	if hostNetwork {
		b.WriteString(seatbeltHostNetwork)
	} else if proxyPort != 0 {
		fmt.Fprintf(&b, "(allow network-outbound (remote ip \"localhost:%d\"))\n", proxyPort)
	}
	return b.String()
}

// buildSeatbeltArgs returns the command line that runs argv.
func (p Profile) buildSeatbeltArgs(argv []string, proxyPort int) ([]string, error) {
	p.Read = slices.Concat(darwinSystemPaths, p.Read)
	l, err := p.buildLayout()
	if err != nil {
		return nil, err
	}
	return append([]string{seatbeltProgram, "-p", formatSeatbelt(l.rules, p.HostNetwork, proxyPort), "--"}, argv...), nil
}
