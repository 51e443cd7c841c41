package jsonc

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
)

var namePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`) })

// Name returns the name of an agent or a job in its stored form, which is lower case.
func Name(typed string) (string, error) {
	name := strings.TrimSpace(typed)
	if !namePattern().MatchString(name) {
		return "", fmt.Errorf("%+.80q is not a name; use up to 64 ASCII letters, digits, hyphens or underscores", typed)
	}
	return strings.ToLower(name), nil
}
