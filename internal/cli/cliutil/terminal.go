package cliutil

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/postern/postern/internal/format"
)

// EscapeControls returns a writer that replaces each character that [Plain] escapes by \uXXXX, which keeps the
// value of JSON. Each write must hold whole characters.
func EscapeControls(w io.Writer) io.Writer { return escapingWriter{w} }

// EscapeIfTerminal is [EscapeControls] for output that a file or pipe must receive byte for byte.
func EscapeIfTerminal(w io.Writer) io.Writer {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return EscapeControls(w)
	}
	return w
}

type escapingWriter struct{ next io.Writer }

func (w escapingWriter) Write(p []byte) (int, error) {
	if !bytes.ContainsFunc(p, format.IsTerminalControl) {
		return w.next.Write(p)
	}
	var escaped []byte
	for _, r := range string(p) {
		if format.IsTerminalControl(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	if _, err := w.next.Write(escaped); err != nil {
		return 0, err
	}
	return len(p), nil
}
