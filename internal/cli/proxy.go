package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/mcpproxy"
)

// serverExitTimeout is how long a server may take to exit once its input is closed.
const serverExitTimeout = 5 * time.Second

func newProxyCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "proxy [--name NAME] -- SERVER [ARGUMENT...]", Short: "Put the tools of a stdio MCP server behind the policy",
		Long: `Start an MCP server, and relay between it and the client on standard input and output.
Each tool call is decided as the tool mcp__NAME__TOOL and journaled. If it needs a person, its card goes by DM.`}
	name := cmd.Flags().String("name", "server", "the server's `name` in rules")
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cliutil.Usage("give the server's command after --")
		}
		if !regexp.MustCompile(`^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$`).MatchString(*name) {
			return cliutil.Usage("--name %q must be letters and digits, with single hyphens or underscores between them", *name)
		}
		// Open cards must be withdrawn even if the client is gone. Unlike Ignore, Notify leaves the server's signals at their defaults.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		cmd.SetContext(ctx)
		return withBridge(cmd, env, func(b *postern.Bridge) error { return runProxy(cmd, b, *name, args) })
	}
	return cmd
}

func runProxy(cmd *cobra.Command, b *postern.Bridge, name string, args []string) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	server := exec.CommandContext(ctx, args[0], args[1:]...) //nolint:gosec // the operator's own command
	fromServer, output := io.Pipe()
	server.Env, server.Stdout, server.Stderr, server.WaitDelay = b.Environ(), output, cmd.ErrOrStderr(), serverExitTimeout
	toServer, err := server.StdinPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot start the server: %w", err)
	}
	// The client's input is read through a pipe, so that the relay also ends when the server does.
	fromClient, input := io.Pipe()
	go func() { _, err := io.Copy(input, cmd.InOrStdin()); input.CloseWithError(err) }()
	proxy := &mcpproxy.Proxy{Authorize: b.Authorize, ToolPrefix: "mcp__" + name + "__", ToClient: cmd.OutOrStdout(), ToServer: toServer}
	var relays sync.WaitGroup
	relays.Go(func() { proxy.RelayServer(fromServer) })
	relays.Go(func() {
		proxy.RelayClient(ctx, fromClient)
		time.AfterFunc(serverExitTimeout, cancel)
	})
	if err = server.Wait(); err != nil && ctx.Err() == nil {
		err = fmt.Errorf("the server failed: %w", err)
	} else {
		err = nil
	}
	cancel()
	err = errors.Join(err, output.Close(), input.Close())
	relays.Wait()
	return err
}
