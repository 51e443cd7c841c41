package gate

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

// ErrNotSendable is wrapped by the error of [Files.Read] for a denied path.
var ErrNotSendable = errors.New("may not be sent")

// DefaultMaxFileBytes is the default of [Files.MaxBytes].
const DefaultMaxFileBytes = 50 << 20

// Files restricts which files may be sent. The zero value denies all.
type Files struct {
	// Roots lists the absolute directories from which files may be sent.
	Roots []string
	// Deny lists files and directories that are never sent, such as Postern's home. A root
	// strictly inside one, such as the home's inbox, is still allowed.
	Deny []string
	// MaxBytes is the maximum file size. Zero means [DefaultMaxFileBytes].
	MaxBytes int64
}

// Read returns the base name and content of file. It returns [ErrNotSendable] unless file is an
// absolute path that resolves to a regular file under a root, within MaxBytes, and not named like
// a credential file. Send data itself, after [Firewall.CheckFile], since the file may change.
func (g Files) Read(file string) (name string, data []byte, err error) {
	deny := func(reason string) (string, []byte, error) {
		return "", nil, fmt.Errorf("%q %w: %s", file, ErrNotSendable, reason)
	}
	if !filepath.IsAbs(file) {
		return deny("give its absolute path")
	}
	actual, resolveErr := filepath.EvalSymlinks(file)
	if isCredential(file) || isCredential(actual) {
		return deny("its name or directory is that of a credential file")
	}
	if resolveErr != nil {
		actual = filepath.Clean(file)
	}
	root, inside := g.findRoot(actual)
	if root == "" {
		// The error does not reveal whether the file exists.
		return deny("it is not a file under a sendable directory; copy it into one, or add its directory to SLACK_SENDABLE_ROOTS")
	}
	if resolveErr != nil {
		return "", nil, resolveErr
	}
	f, err := g.openUnderRoot(root, inside)
	if err != nil {
		return deny(err.Error())
	}
	defer func() { _ = f.Close() }()
	limit := g.MaxBytes
	if limit <= 0 {
		limit = DefaultMaxFileBytes
	}
	if data, err = io.ReadAll(io.LimitReader(f, limit+1)); err != nil {
		return "", nil, err
	}
	if int64(len(data)) > limit {
		return deny(fmt.Sprintf("it is larger than %d bytes", limit))
	}
	return filepath.Base(file), data, nil
}

// findRoot returns the innermost root that contains actual, and actual relative to it.
func (g Files) findRoot(actual string) (root, inside string) {
	for _, candidate := range g.Roots {
		resolved, err := filepath.EvalSymlinks(candidate)
		if err != nil || !filepath.IsAbs(resolved) || len(resolved) <= len(root) {
			continue
		}
		if rel, err := filepath.Rel(resolved, actual); err == nil && filepath.IsLocal(rel) {
			root, inside = resolved, rel
		}
	}
	return root, inside
}

var errMoved = errors.New("it was moved while it was being opened")

// openUnderRoot walks down from root one name at a time and follows no link, so that
// what it checks is what it opens.
func (g Files) openUnderRoot(root, inside string) (*os.File, error) {
	dir, err := os.OpenRoot(root)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names := append([]string{"."}, strings.Split(inside, string(filepath.Separator))...)
	for _, name := range names[:len(names)-1] {
		seen, err := g.statAllowed(dir, name)
		if err != nil {
			return nil, err
		}
		if !seen.IsDir() {
			return nil, errMoved
		}
		sub, err := dir.OpenRoot(name)
		if err != nil {
			return nil, err
		}
		_ = dir.Close()
		dir = sub
		if opened, err := dir.Stat("."); err != nil || !os.SameFile(seen, opened) {
			return nil, errMoved
		}
	}
	name := names[len(names)-1]
	seen, err := g.statAllowed(dir, name)
	if err != nil {
		return nil, err
	}
	if !seen.Mode().IsRegular() {
		return nil, errors.New("it is a directory, pipe or device, not a regular file")
	}
	// O_NONBLOCK keeps a pipe that is swapped in from blocking the open.
	f, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if opened, err := f.Stat(); err != nil || !os.SameFile(seen, opened) || !opened.Mode().IsRegular() {
		_ = f.Close()
		return nil, errMoved
	}
	return f, nil
}

// statAllowed compares name with Deny by file identity, which is independent of case and links.
func (g Files) statAllowed(dir *os.Root, name string) (fs.FileInfo, error) {
	seen, err := dir.Lstat(name)
	if err != nil {
		return nil, err
	}
	for _, denied := range g.Deny {
		if info, err := os.Stat(denied); err == nil && os.SameFile(seen, info) {
			return nil, fmt.Errorf("files under %s are denied", denied)
		}
	}
	return seen, nil
}

func isCredential(file string) bool {
	file = strings.ToLower(filepath.ToSlash(file))
	for _, dir := range [...]string{
		".ssh", ".aws", ".azure", ".gnupg", ".git", ".kube", ".docker",
		".config/gcloud", ".config/gh", ".config/sops",
	} {
		if strings.Contains(file, "/"+dir+"/") {
			return true
		}
	}
	for _, pattern := range [...]string{
		".env*", "*.env", ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", "credentials*", ".credentials*",
		"*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.kdbx", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
	} {
		if ok, _ := path.Match(pattern, path.Base(file)); ok {
			return true
		}
	}
	return false
}
