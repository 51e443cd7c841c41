package sandbox

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/sandbox/internal/bootstrap"
)

var linuxSystemPaths = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/sys/devices/system/cpu", "/etc/resolv.conf"}

// listRootSecrets returns the files in /etc that root could read as their owner, even without
// capabilities.
var listRootSecrets = sync.OnceValue(func() []string {
	if os.Geteuid() != 0 {
		return nil
	}
	return listPrivateFiles("/etc")
})

// findBubblewrap searches PATH, except where a sandboxed program could have put a substitute.
func (p Profile) findBubblewrap() (string, error) {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	if slices.Contains(dirs, "/usr/bin") {
		dirs = slices.Insert(dirs, 0, "/usr/bin")
	}
	for _, dir := range dirs {
		path, err := exec.LookPath(filepath.Join(dir, "bwrap"))
		if err == nil && filepath.IsAbs(path) && !slices.ContainsFunc(p.Write, func(writable string) bool { return isWithin(path, writable) }) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w: bwrap is not on PATH; install bubblewrap", ErrUnavailable)
}

// buildBubblewrapArgs returns the command line that runs argv in dir. controlFD is the descriptor
// of the bootstrap's socket, or zero.
func (p Profile) buildBubblewrapArgs(dir string, argv []string, controlFD int) ([]string, error) {
	program, err := p.findBubblewrap()
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p.Temp = append([]string{"/tmp"}, p.Temp...)
	p.Read = slices.Concat(linuxSystemPaths, p.Read, []string{self})
	p.ReadOnly = append([]string{self}, p.ReadOnly...)
	p.Hide = slices.Concat(listRootSecrets(), p.Hide)
	l, err := p.buildLayout()
	if err != nil {
		return nil, err
	}
	args := append([]string{program}, strings.Fields("--unshare-all --unshare-user --die-with-parent --new-session --cap-drop ALL")...)
	if p.HostNetwork {
		args = append(args, "--share-net")
	}
	var remounts []string
	if l.findRule("/").path == "" {
		remounts = []string{"--remount-ro", "/"}
	}
	for _, r := range l.rules {
		bind := map[bool]string{false: "--ro-bind", true: "--bind"}[r.writable]
		switch {
		case r.access == accessTemp:
			args = append(args, "--tmpfs", r.path)
		case r.access == accessMount:
			args = append(args, bind, r.source, r.path)
		case r.access != accessHide:
			args = append(args, bind, r.path, r.path)
		case r.isDir:
			args, remounts = append(args, "--tmpfs", r.path), append(remounts, "--remount-ro", r.path)
		default:
			args = append(args, "--ro-bind", os.DevNull, r.path) // a device on this mount cannot be opened
		}
	}
	for _, link := range slices.Sorted(maps.Keys(l.links)) {
		if parent := l.findRule(link); !parent.exposesHost() {
			removeStaleLink(parent, link)
			args = append(args, "--symlink", l.links[link], link)
		}
	}
	options := bootstrap.Options{ControlFD: controlFD, Proxy: p.Proxy != nil, MaxProcesses: p.MaxProcesses}
	return slices.Concat(args, []string{"--proc", "/proc", "--dev", "/dev"}, remounts, []string{"--chdir", dir, "--", self}, options.Args(), argv), nil
}

// removeStaleLink removes what an earlier sandbox created at link in a mounted directory, since
// bubblewrap does not replace it.
func removeStaleLink(parent pathRule, link string) {
	if parent.access != accessMount || !parent.writable {
		return
	}
	if root, err := os.OpenRoot(parent.source); err == nil {
		_ = root.Remove("." + strings.TrimPrefix(link, parent.path)) // bubblewrap reports a conflict
		_ = root.Close()
	}
}
