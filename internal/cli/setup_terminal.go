package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

var errInterrupted = errors.New("stopped; run postern setup again to go on from here")

type terminal struct {
	fd   int
	out  io.Writer
	line *term.Terminal
}

// openTerminal returns nil if there is nobody to ask.
func openTerminal(cmd *cobra.Command) *terminal {
	t := &terminal{fd: int(os.Stdin.Fd()), out: cmd.ErrOrStderr()}
	if !term.IsTerminal(t.fd) {
		return nil
	}
	t.line = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{os.Stdin, t.out}, "")
	return t
}

// promptLine reads a line. Echo is off before the prompt shows, so that no quick paste is seen.
func (t *terminal) promptLine(ctx context.Context, prompt string, secret bool) (string, error) {
	state, err := term.MakeRaw(t.fd)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(t.fd, state) }()
	answer := make(chan string, 1)
	go func() {
		defer close(answer)
		read := func(prompt string) (string, error) { t.line.SetPrompt(prompt); return t.line.ReadLine() }
		if secret {
			read = t.line.ReadPassword
		}
		if text, err := read(prompt + " "); err == nil {
			answer <- text
		}
	}()
	select {
	case text, ok := <-answer:
		if ok {
			return strings.TrimSpace(text), nil
		}
	case <-ctx.Done():
	}
	fmt.Fprint(t.out, "\r\n")
	return "", errInterrupted
}

// promptChoice returns the index of a choice. Enter takes the first.
func (t *terminal) promptChoice(ctx context.Context, question string, choices ...string) (int, error) {
	fmt.Fprintln(t.out, question)
	for i, choice := range choices {
		fmt.Fprintf(t.out, "  %d  %s\n", i+1, choice)
	}
	for {
		answer, err := t.promptLine(ctx, fmt.Sprintf("A number from 1 to %d [1]:", len(choices)), false)
		if err != nil || answer == "" {
			return 0, err
		}
		if n, _ := strconv.Atoi(answer); n >= 1 && n <= len(choices) {
			return n - 1, nil
		}
	}
}
