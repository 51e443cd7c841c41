package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/demo"
)

func newDemoCommand(*globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "demo [--web] [-- AGENT...]", Short: "Run a coding task on a simulated Slack; needs no token",
		Long: "Run a scripted coding task on a simulated Slack, with the real access checks, policy and journal.\nWith an ACP agent's command after --, type your own messages to that agent. With --web, use a browser."}
	web := cmd.Flags().Bool("web", false, "serve a Slack-like page on loopback")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
			return cliutil.Usage("put the agent's command after --, as in: postern demo -- opencode acp")
		}
		cfg := demo.Config{AgentView: *web, Agent: args, Own: len(args) > 0, Logger: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))}
		if !cfg.Own {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			cfg.Agent = []string{self, "demo-agent"}
		}
		return demo.Run(cmd.Context(), cfg, func(ctx context.Context, s *demo.Environment) error {
			switch {
			case *web:
				return s.Web(ctx, cmd.OutOrStdout())
			case cfg.Own:
				return s.Prompt(ctx, cmd.InOrStdin(), cliutil.EscapeControls(cmd.OutOrStdout()))
			}
			scenes, err := s.Story(ctx)
			return errors.Join(err, cliutil.Report(cmd, scenes, func(w io.Writer) {
				for _, scene := range scenes {
					scene.Print(cliutil.EscapeControls(w))
				}
			}))
		})
	}
	return cmd
}

func newDemoAgentCommand(*globalFlags) *cobra.Command {
	return &cobra.Command{Use: "demo-agent", Hidden: true, Args: cobra.NoArgs, Run: func(cmd *cobra.Command, _ []string) {
		demo.ServeAgent(cmd.InOrStdin(), cmd.OutOrStdout())
	}}
}
