package policy

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Resolver resolves the symbolic links in path, whose last components need not exist. path is
// absolute or begins with ~, and is not cleaned. A nil Resolver leaves paths unchanged. After an
// error the path is treated as unknown.
//
// Pass the same Resolver to every call on a [Policy]: the absolute paths of its rules are resolved
// once, at first use.
type Resolver func(path string) (string, error)

// ResolveLinks is the [Resolver] of the real file system.
func ResolveLinks(file string) (string, error) {
	file = toSlash(file)
	if isUnderHome(file) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		file = toSlash(home) + file[1:]
	}
	const maxLinks = 40
	volume := filepath.VolumeName(file)
	done, rest, links := volume+"/", file[len(volume):], 0
	for rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := path.Join(done, name)
		info, err := os.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ENAMETOOLONG) && len(name) > 255:
		case err != nil:
			return "", err
		case info.Mode()&(fs.ModeSymlink|fs.ModeIrregular) != 0:
			target, err := os.Readlink(next)
			if err != nil {
				return "", err
			}
			// Links under /proc resolve differently for the agent than for this process.
			if links++; links > maxLinks || strings.HasPrefix(next, "/proc/") {
				return "", &fs.PathError{Op: "resolve", Path: file, Err: errors.New("its links cannot be followed")}
			}
			if target = toSlash(target); isAbs(target) {
				volume = filepath.VolumeName(target)
				done, target = volume+"/", target[len(volume):]
			}
			rest = target + "/" + rest
			continue
		}
		done = next
	}
	return done, nil
}

func toSlash(file string) string { return filepath.ToSlash(file) }

func isAbs(file string) bool { return strings.HasPrefix(file, "/") || filepath.IsAbs(file) }

func isUnderHome(file string) bool { return file == "~" || strings.HasPrefix(file, "~/") }

// isWithin reports whether file is dir or is under it. Both must be clean.
func isWithin(file, dirPath string) bool {
	return strings.HasPrefix(file, dirPath) &&
		(len(file) == len(dirPath) || file[len(dirPath)] == '/' || dirPath == "/")
}

// isWithinFolded is isWithin for a case-insensitive file system, as on macOS and Windows.
func isWithinFolded(file, dirPath string) bool {
	return isWithin(foldName(file), foldName(dirPath))
}

// foldName returns the canonical form of name: lower case and NFC.
func foldName(name string) string {
	for i := range len(name) {
		if c := name[i]; c >= utf8.RuneSelf || c >= 'A' && c <= 'Z' {
			return norm.NFC.String(strings.ToLower(strings.ToUpper(name)))
		}
	}
	return name
}

// unknownDir represents an unknown working directory. No rule can contain it.
const unknownDir = "/\x00"

// maxPath bounds the work for one path. No system opens a longer one.
const maxPath = 4096

// maxOperands bounds the bytes of a line's words that are resolved as paths. Above it, a command's
// paths are treated as unknown.
const maxOperands = 32 << 10

// resolvedPath is one interpretation of a path.
type resolvedPath struct {
	written     string // absolute and clean, with its links
	actual      string // with its links followed
	unknown     bool   // it may resolve to any path
	recursive   bool   // its descendants may be accessed too
	speculative bool   // it may not be a path at all
	isPattern   bool   // its last component is a glob that selects files to read
}

// appendResolved appends the interpretations of file relative to dir, with the flags of template.
// There are two if ".." follows a link, since tools differ on which they apply first.
func appendResolved(paths []resolvedPath, file, dir string, template resolvedPath, resolve Resolver) []resolvedPath {
	file = toSlash(file)
	if !isAbs(file) && !isUnderHome(file) {
		template.unknown = template.unknown || dir == unknownDir && strings.Contains(file, "..")
		file = dir + "/" + file
	}
	template.written = path.Clean(file)
	template.actual = template.written
	switch {
	case strings.HasPrefix(file, unknownDir):
	case len(file) > maxPath, strings.IndexByte(file, 0) >= 0:
		template.unknown = true
	case resolve == nil:
		template.unknown = template.unknown || isUnderHome(file)
	default:
		first := template.resolveLinks(file, resolve)
		if strings.Contains(file, "..") && (isAbs(template.written) || isUnderHome(template.written)) {
			if second := template.resolveLinks(template.written, resolve); second != first {
				paths = append(paths, second)
			}
		}
		template = first
	}
	return append(paths, template)
}

func (p resolvedPath) resolveLinks(file string, resolve Resolver) resolvedPath {
	actual, err := resolve(file)
	if err != nil {
		p.unknown = true
		return p
	}
	p.actual = path.Clean(toSlash(actual))
	return p
}

// mapToProject returns the path in the action's Project that corresponds to file, or file if that is not in its Clone.
func (q *parsedAction) mapToProject(file string) string {
	if clone := toSlash(q.Clone); clone != "" && q.Project != "" && isWithin(file, clone) {
		return path.Join(toSlash(q.Project), file[len(clone):])
	}
	return file
}
