package export

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

const maxNamesPerDirectory = 20

// describeSkipped returns one line for each directory in paths, with the names of its files. A directory
// below the export's root has its first maxNamesPerDirectory names listed and the others counted.
func describeSkipped(paths []string, root string) (lines []string) {
	names := map[string][]string{}
	for _, p := range paths {
		dir, name := path.Dir(p), path.Base(p)
		if at := findIgnoredDirectory(p); at >= 0 { // one line for the whole tree
			dir, name = p[:at], p[at+1:]
		}
		names[dir] = append(names[dir], name)
	}
	for _, dir := range slices.Sorted(maps.Keys(names)) {
		listed, rest := names[dir], ""
		if slices.Sort(listed); len(listed) > maxNamesPerDirectory && dir != root {
			listed, rest = listed[:maxNamesPerDirectory], fmt.Sprintf(" and %d more", len(listed)-maxNamesPerDirectory)
		}
		line := strings.Join(listed, ", ") + rest
		if dir != "." {
			line += " in " + dir + "/"
		}
		lines = append(lines, line)
	}
	return lines
}

func isIgnoredName(name string) bool {
	return name == "__MACOSX" || name == "__uploads" || strings.HasPrefix(name, ".") && name != "."
}

// isIgnoredPath reports whether p is operating system metadata or an uploaded file.
func isIgnoredPath(p string) bool { return findIgnoredDirectory(p) >= 0 || isIgnoredName(path.Base(p)) }

// findIgnoredDirectory returns the index of the slash after the first ignored directory in p, or -1.
func findIgnoredDirectory(p string) int {
	for start := 0; ; {
		length := strings.IndexByte(p[start:], '/')
		if length < 0 {
			return -1
		} else if isIgnoredName(p[start : start+length]) {
			return start + length
		}
		start += length + 1
	}
}

// isConversationMetadata reports whether a file in a conversation's directory is known to contain no messages.
func isConversationMetadata(name string) bool {
	return strings.EqualFold(name, "canvas_in_the_conversation.json")
}
