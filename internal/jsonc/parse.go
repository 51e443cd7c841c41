// Package jsonc is the one strict reader for the JSON files that people type.
//
// It accepts comments, trailing commas, a byte order mark and UTF-16. It
// rejects unknown keys, duplicate keys and null, because in a file of rules a
// key that is silently ignored widens access. Every error names the file, line
// and column.
//
// Fields are named by their json tags. These further tags check a value, each
// element of a list, or each key of a map:
//
//	id:"user"       a Slack id of that [Kind], trimmed and in upper case
//	oneof:"a b c"   one of these words, trimmed and in lower case
//	range:"1 10"    an integer between these bounds
//	jsonc:"filled"  not empty, and trimmed
//	jsonc:"line"    not read: receives the line on which the object begins
//
// A struct with a method Validate() error is checked by it once it is filled.
package jsonc

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a file.
const (
	MaxBytes = 16 << 20
	MaxDepth = 64
)

// Error is an error at a position in a file. Line and Column start at 1.
type Error struct {
	Name         string
	Line, Column int
	Err          error
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d:%d: %v", e.Name, e.Line, e.Column, e.Err) }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// File is a parsed file, with its comments.
type File struct {
	Root hujson.Value

	name   string
	text   []byte
	breaks []int // offsets of the line feeds
}

// Parse reads the syntax of a file. The name is used in errors only.
func Parse(name string, data []byte) (*File, error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s: the file is larger than %d MiB", name, MaxBytes>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; save the file as UTF-8", name, err)
	}
	// A comment on the last line needs its line feed.
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n')
	}
	f := &File{name: name, text: text}
	for i, r := range string(text) {
		switch {
		case r == '\n':
			f.breaks = append(f.breaks, i)
		case r == 0, r == utf8.RuneError && !bytes.HasPrefix(text[i:], []byte("\uFFFD")):
			return nil, f.Errorf(i, "this is not UTF-8 text; save the file as UTF-8")
		}
	}
	if at := findExcessNesting(text); at >= 0 {
		return nil, f.Errorf(at, "nested more than %d deep", MaxDepth)
	}
	if f.Root, err = hujson.Parse(text); err == nil {
		return f, nil
	}
	if isEmpty(text) {
		return nil, f.Errorf(0, "the file is empty; it needs at least {}")
	}
	return nil, f.syntaxError(err)
}

// isEmpty reports whether text, which ends with a line feed, contains only whitespace and comments.
func isEmpty(text []byte) bool {
	root, err := hujson.Parse(slices.Concat(text, []byte("null")))
	return err == nil && root.StartOffset == len(text) || len(bytes.TrimSpace(text)) == 0
}

// Errorf returns an [*Error] at a byte offset of the file.
func (f *File) Errorf(offset int, format string, args ...any) error {
	line := f.getLineNumber(offset)
	column := 1 + utf8.RuneCount(f.text[f.lineStart(line):offset])
	return &Error{Name: f.name, Line: line, Column: column, Err: fmt.Errorf(format, args...)}
}

func (f *File) getLineNumber(offset int) int {
	before, _ := slices.BinarySearch(f.breaks, offset)
	return before + 1
}

func (f *File) lineStart(line int) int {
	if line <= 1 {
		return 0
	}
	return f.breaks[line-2] + 1
}

// syntaxError converts hujson's error, which has its position only as text.
func (f *File) syntaxError(err error) error {
	var line, column int
	if _, scanErr := fmt.Sscanf(err.Error(), "hujson: line %d, column %d:", &line, &column); scanErr != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	cause := strings.SplitN(err.Error(), ": ", 3)[2]
	offset := min(f.lineStart(line)+column-1, len(f.text))
	switch {
	case strings.Contains(cause, "unexpected EOF"):
		cause = "the file ends too early; a quote, bracket or comment is not closed"
	case strings.ContainsAny(cause, "“”‘’"), strings.Contains(cause, `'\''`):
		cause += `; write strings in straight double quotes (")`
	case strings.Contains(cause, "expecting ','"):
		cause += "; is a comma missing?"
	case strings.HasPrefix(cause, "invalid literal"):
		cause = fmt.Sprintf(`cannot read %.60q; write text in double quotes on one line, a backslash as \\, and true or false in lower case`,
			strings.TrimPrefix(cause, "invalid literal: "))
	}
	return f.Errorf(offset, "%s", cause)
}

// findExcessNesting returns the offset at which nesting passes MaxDepth, or -1. It runs
// before the parser, which recurses without a limit.
func findExcessNesting(text []byte) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '{', '[':
			if depth++; depth > MaxDepth {
				return i
			}
		case '}', ']':
			depth--
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '/':
			end := "\n"
			if text[i+1] == '*' {
				end = "*/"
			}
			n := bytes.Index(text[i+2:], []byte(end))
			if n < 0 {
				return -1
			}
			i += 1 + n + len(end)
		}
	}
	return -1
}
