package testenv

import (
	"os"
	"strings"
	"testing"
)

// ClearEnv unsets every variable but PATH until the test ends, so that a third-party agent inherits none.
func ClearEnv(t testing.TB) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); name != "PATH" {
			t.Setenv(name, "")
			_ = os.Unsetenv(name) // the name is valid
		}
	}
}
