package gate

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// Environ returns the environment for an agent: env, in the format of [os.Environ], without
// variables that begin with SLACK_ or POSTERN_ or contain a declared secret. The remaining keys
// and passwords belong to the agent. They are declared as secrets so that its output is redacted,
// but later calls still pass them through.
func (f *Firewall) Environ(env []string) []string {
	s, kept := f.getScanner(), make([]string, 0, len(env))
	var agentOwned []Secret
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		upperName := strings.ToUpper(name)
		isHostSecret := func(f *secretEncoding) bool { return f.secret != nil && !f.secret.AgentOwned }
		if strings.HasPrefix(upperName, "SLACK_") || strings.HasPrefix(upperName, "POSTERN_") ||
			s.findNext(value, 0, false, true, isHostSecret).encoding != nil {
			continue
		}
		kept = append(kept, variable)
		if secret := extractCredential(upperName, value); len(secret) >= minEncodedLength {
			agentOwned = append(agentOwned, Secret{Name: name, Value: secret, AgentOwned: true})
		}
	}
	if f != nil {
		f.Add(agentOwned...)
	}
	return kept
}

// extractCredential returns the part of a variable that is a key or password, or "".
func extractCredential(name, value string) string {
	if u, err := url.Parse(value); err == nil && u.User != nil {
		// A password equal to the user name, as in postgres:postgres, would redact a common word.
		if password, ok := u.User.Password(); ok && password != u.User.Username() {
			return password
		}
	}
	words := strings.Split(name, "_")
	last := words[len(words)-1]
	if slices.Contains([]string{"FILE", "PATH", "DIR", "URL", "SOCK", "ID", "NAME", "TYPE", "HELPER"}, last) || name == "PWD" {
		return ""
	}
	// The path of a key file is no key, but a key in base64 may begin with a slash.
	if filepath.IsAbs(value) && strings.ContainsAny(value, `.\_-`) {
		return ""
	}
	for _, word := range words {
		for _, ending := range []string{"KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS"} {
			if strings.HasSuffix(word, ending) {
				return value
			}
		}
	}
	if slices.Contains([]string{"PASS", "PWD", "PAT", "AUTH"}, last) {
		return value
	}
	return ""
}
