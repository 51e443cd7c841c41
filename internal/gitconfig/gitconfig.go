// Package gitconfig parses the output of `git config --list`, and formats Git configuration files.
package gitconfig

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

// ListArgs are the arguments of the Git command whose output Parse reads.
var ListArgs = []string{"config", "--list", "--show-scope", "-z"}

// InertKey matches the keys of a repository's configuration that start no program.
var InertKey = regexp.MustCompile(`^(core\.(repositoryformatversion|bare|filemode|worktree)|extensions\.(objectformat|refstorage)|user\.(name|email)|` +
	`remote\..+\.(url|pushurl|fetch|promisor|partialclonefilter)|branch\..+\.(remote|merge)|submodule\..+\.(url|active))$`)

// An Entry is one value of Git's configuration.
type Entry struct{ Scope, Key, Value string }

// Parse returns the entries in the output of a command with ListArgs.
func Parse(output string) (entries []Entry) {
	for fields := strings.Split(output, "\x00"); len(fields) > 2; fields = fields[2:] {
		key, value, hasValue := strings.Cut(fields[1], "\n")
		if !hasValue {
			value = "true"
		}
		entries = append(entries, Entry{fields[0], key, value})
	}
	return entries
}

// Filter returns the entries whose keys match.
func Filter(entries []Entry, keys *regexp.Regexp) (matches []Entry) {
	for _, entry := range entries {
		if keys.MatchString(entry.Key) {
			matches = append(matches, entry)
		}
	}
	return matches
}

// Format returns a configuration file with entries.
func Format(entries []Entry) string {
	var text strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for _, entry := range entries {
		dot := strings.LastIndexByte(entry.Key, '.')
		section, subsection, hasSubsection := strings.Cut(entry.Key[:dot], ".")
		if hasSubsection {
			section += ` "` + quote.Replace(subsection) + `"`
		}
		fmt.Fprintf(&text, "[%s]\n\t%s = \"%s\"\n", section, entry.Key[dot+1:], quote.Replace(entry.Value))
	}
	return text.String()
}

// IsRemoteURL reports whether e is a remote's URL for fetching or pushing.
func (e Entry) IsRemoteURL() bool {
	return strings.HasPrefix(e.Key, "remote.") && strings.HasSuffix(e.Key, "url")
}

// locationKey matches the keys that describe where and how one repository is stored.
var locationKey = regexp.MustCompile(`^(core\.(repositoryformatversion|bare|worktree|sparsecheckout\w*|splitindex)|extensions\..+|index\..+|include(if)?\..+)$`)

// ListPortable returns the entries of the repository at root that a clone of it can use: its own
// and the user's identity, with relative remotes made absolute.
func ListPortable(entries []Entry, root string) (portable []Entry) {
	for _, e := range entries {
		if e.IsRemoteURL() && !filepath.IsAbs(e.Value) && !strings.Contains(e.Value, ":") && !strings.HasPrefix(e.Value, "~") {
			e.Value = filepath.Join(root, e.Value)
		}
		if e.Scope == "local" && !locationKey.MatchString(e.Key) || e.Key == "user.name" || e.Key == "user.email" {
			portable = append(portable, e)
		}
	}
	return portable
}
