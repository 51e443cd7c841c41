package cli

import (
	"context"
	"errors"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postern/postern/mcpchan"
)

func addSessionFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("session", "", "a `name` that one session's mcp and hook share (default: Claude Code's process id)")
}

func newMCPCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "mcp", Short: "Serve Claude Code's Slack channel on standard input and output", Args: cobra.NoArgs}
	addServeFlags(cmd)
	session := addSessionFlag(cmd)
	launcher := cmd.Flags().String("launcher", "", "the `socket` of postern claude")
	_ = cmd.Flags().MarkHidden("launcher") // it exists
	shell := cmd.Flags().String("shell", "", "the `path` of the shell that postern claude created")
	_ = cmd.Flags().MarkHidden("shell") // it exists
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		// If Claude Code exits, its threads must still be notified.
		signal.Ignore(syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		if err := loadEnvFromSocket(*launcher); err != nil {
			return err
		}
		channel := new(struct{ *mcpchan.Channel }) // set once the bridge has read the settings
		b, err := openBridge(cmd, env, channel)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, b.Close()) }()
		settings, err := mcpchan.ReadSettings(b.Bridge)
		if err != nil {
			return err
		}
		opts := mcpchan.Options{Session: *session, Shell: *shell, Run: func(ctx context.Context) error { return runBridge(ctx, cmd, b) }}
		if settings.Archive != "" {
			a, err := openArchive(settings.Archive)
			if err != nil {
				return err
			}
			defer a.Close()
			opts.Search, opts.PublicChannels = newArchiveSearch(a), a.ListPublicChannels
		}
		channel.Channel = mcpchan.New(opts)
		return channel.Run(ctx, b.Bridge, cmd.InOrStdin(), cmd.OutOrStdout())
	}
	return cmd
}
