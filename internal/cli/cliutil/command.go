// Package cliutil holds what all command-line commands share: the home flag,
// reports as text or JSON, and the exit status.
package cliutil

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/format"
)

// Exit is an error that sets the exit status and prints nothing more, for a
// command that has already reported why it failed.
type Exit int

func (e Exit) Error() string { return "exit status " + strconv.Itoa(int(e)) }

type usageError struct{ error }

// Usage returns an error that exits with status 2.
func Usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run executes root with the process's arguments and returns the exit status:
// 1 for a command's error, 2 for wrong usage. SIGINT and SIGTERM cancel the
// command's context; a second signal kills the process.
func Run(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	started := false
	wrapCommands(root, &started)
	root.SilenceErrors, root.SilenceUsage = true, true
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[Exit](err); ok {
		return int(exit)
	}
	fmt.Fprintf(root.ErrOrStderr(), "%s: %s\n", root.Name(), format.EscapeControls(err.Error()))
	if errors.As(err, new(usageError)) || !started {
		fmt.Fprintf(root.ErrOrStderr(), "Run '%s --help' for usage.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// wrapCommands distinguishes cobra's own errors from a command's, and makes a command group
// reject a missing or unknown one, where cobra prints help and exits 0.
func wrapCommands(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	} else if cmd.Run == nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return Usage("unknown command %q for %q", args[0], cmd.CommandPath())
			}
			fmt.Fprint(cmd.ErrOrStderr(), cmd.UsageString())
			return Exit(2)
		}
	}
	for _, sub := range cmd.Commands() {
		wrapCommands(sub, started)
	}
}

// Report writes a command's result to standard output: v as JSON under --json,
// otherwise whatever text writes.
func Report(cmd *cobra.Command, v any, text func(w io.Writer)) error {
	if !JSON(cmd) {
		text(cmd.OutOrStdout())
		return nil
	}
	enc := json.NewEncoder(EscapeControls(cmd.OutOrStdout()))
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}

// JSON reports whether --json was given.
func JSON(cmd *cobra.Command) bool {
	on, _ := cmd.Flags().GetBool("json")
	return on
}
