// Package sandbox runs a program with access to only the files and hosts that a [Profile] names.
//
// [Command] returns a [Cmd], which is used like an [os/exec.Cmd]. [Check] proves that the sandbox
// works on this host. A [Proxy] gives a program without a network access to selected hosts.
//
// Linux uses bubblewrap. The program gets its own process table, loopback interface and /tmp, and
// all its descendants exit with it or with the caller. macOS uses a Seatbelt profile, which has
// golden tests but has not been run. Other systems have no backend.
//
// On Linux the caller's executable runs briefly inside each sandbox, to set limits and to open the
// proxy's port. That happens during package initialization, so main needs no code for it.
package sandbox

import (
	"cmp"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Profile lists what a program may access besides the system's directories, which it can read.
// The zero value allows nothing else. Paths are absolute, and those that do not exist are ignored.
// Where paths nest, the longest decides; for equal paths, the later field does.
type Profile struct {
	// Temp lists directories that start empty and are discarded at exit. /tmp is always one.
	Temp []string
	// Read lists files and directories that can be read.
	Read []string
	// Write lists files and directories that can be read and written.
	Write []string
	// Mounts lists directories and files that appear at another path. Seatbelt cannot do that, and
	// grants access to Source at its own path.
	Mounts []Mount
	// ReadOnly lists exceptions to Write. It never makes a path readable.
	ReadOnly []string
	// Hide lists exceptions to all of the above.
	Hide []string

	// HostNetwork gives the program the host's network. Otherwise it has only its own loopback.
	HostNetwork bool
	// Proxy, if set, is served on the program's loopback, and HTTP_PROXY and HTTPS_PROXY name it.
	Proxy http.Handler
	// MaxProcesses is the number of processes above which the program is killed, on Linux. Zero
	// means no limit.
	MaxProcesses int
}

// A Mount makes Source appear at Target.
type Mount struct {
	Source, Target string
	Writable       bool
}

// access is what a rule grants. For equal paths the greater value decides.
type access int

const (
	accessTemp access = iota
	accessRead
	accessWrite
	accessMount
	accessReadOnly
	accessHide
)

// A pathRule is one entry of a Profile, with symbolic links resolved.
type pathRule struct {
	path     string
	access   access
	source   string // for accessMount
	writable bool
	isDir    bool
}

// exposesHost reports whether the host's files under r.path are visible at their own paths.
func (r pathRule) exposesHost() bool {
	return r.access == accessRead || r.access == accessWrite || r.access == accessReadOnly
}

// A layout is the file system of a sandbox.
type layout struct {
	rules []pathRule        // parents first
	links map[string]string // the symbolic links that lead to the rules' paths, with their targets
}

// findRule returns the rule that decides for path. Without one, the path is hidden.
func (l *layout) findRule(path string) pathRule {
	for _, r := range slices.Backward(l.rules) {
		if isWithin(path, r.path) {
			return r
		}
	}
	return pathRule{access: accessHide}
}

// buildLayout resolves p's paths and drops the rules that change nothing. Only resolved paths are
// exposed, so that a hidden path has no second name.
func (p Profile) buildLayout() (*layout, error) {
	l := &layout{links: map[string]string{}}
	var all []pathRule
	for level, paths := range [...][]string{accessTemp: p.Temp, accessRead: p.Read, accessWrite: p.Write, accessReadOnly: p.ReadOnly, accessHide: p.Hide} {
		for _, path := range paths {
			all = append(all, pathRule{path: path, access: access(level), writable: access(level) == accessWrite || access(level) == accessTemp})
		}
	}
	for _, m := range p.Mounts {
		all = append(all, pathRule{path: m.Target, access: accessMount, source: m.Source, writable: m.Writable})
	}
	var resolved []pathRule
	for _, r := range all {
		if !filepath.IsAbs(r.path) || r.access == accessMount && !filepath.IsAbs(r.source) {
			return nil, fmt.Errorf("sandbox: the path %q is not absolute", filepath.Join(r.source, r.path))
		}
		links := l.links
		if r.access >= accessReadOnly {
			links = map[string]string{}
		}
		r.path = resolveLinks(r.path, links)
		info, err := os.Stat(cmp.Or(r.source, r.path))
		if r.isDir = r.access == accessTemp || err == nil && info.IsDir(); err == nil || r.isDir {
			resolved = append(resolved, r)
		}
	}
	slices.SortStableFunc(resolved, func(a, b pathRule) int {
		return cmp.Or(strings.Compare(a.path, b.path), cmp.Compare(a.access, b.access))
	})
	for _, r := range resolved {
		switch parent := l.findRule(r.path); {
		case r.access == accessRead && parent.exposesHost():
		case r.access == accessReadOnly && parent.access != accessWrite:
		case r.access == accessHide && !parent.exposesHost():
		case parent.path == r.path:
			l.rules[len(l.rules)-1] = r
		default:
			if parent.access == accessWrite && (r.access == accessReadOnly || r.access == accessHide && r.isDir) {
				l.pinAncestors(parent.path, r.path)
			}
			l.rules = append(l.rules, r)
		}
	}
	return l, nil
}

// pinAncestors adds a rule for each directory between top and path. That makes it a mount point,
// which the program cannot rename to put other files at path, or to expose path to a later sandbox.
func (l *layout) pinAncestors(top, path string) {
	if dir := filepath.Dir(path); dir != top {
		l.pinAncestors(top, dir)
		// Rules for earlier siblings may exist, and this one must be mounted before them.
		i := slices.IndexFunc(l.rules, func(r pathRule) bool { return isWithin(r.path, dir) })
		if i < 0 {
			i = len(l.rules)
		}
		l.rules = slices.Insert(l.rules, i, pathRule{path: dir, access: accessWrite, writable: true, isDir: true})
	}
}

// resolveLinks returns path without symbolic links, and adds those that it followed to links.
func resolveLinks(path string, links map[string]string) string {
	const maxLinks = 40
	resolved, rest := "/", path
	for linkCount := 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, name)
		target, err := os.Readlink(next)
		if err != nil || linkCount == maxLinks {
			resolved = next
			continue
		}
		linkCount++
		if links[next], rest = target, target+"/"+rest; filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved
}

// isWithin reports whether path is dir or is under it. Both must be clean.
func isWithin(path, dir string) bool {
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/' || dir == "/")
}

// listPrivateFiles returns the files and directories under dir that other users cannot read.
func listPrivateFiles(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // the callback returns no error
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err != nil || info.Mode().Perm()&0o004 != 0 || !entry.IsDir() && info.Size() == 0 {
			return nil
		}
		if paths = append(paths, path); entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return paths
}
