// Package version names the release that this binary is.
package version

import "runtime/debug"

// Version is set with -ldflags -X, else taken from the build information.
// A build that has neither is "(devel)".
var Version string

func init() {
	if Version != "" {
		return
	}
	Version = "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		Version = info.Main.Version
	}
}
