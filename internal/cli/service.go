package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/setup"
)

func newServiceCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "service", Short: "Keep the home's ACP agent running, under systemd, launchd or the Task Scheduler"}
	installed := func(use, short string, run func(*cobra.Command, home.Dir, *service.Service) error) *cobra.Command {
		sub := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := env.findHome()
			if err != nil && (dir.Path() == "" || use == "start") { // a broken .env must not keep it from being stopped
				return err
			}
			s, err := service.Find(dir)
			if err != nil {
				return err
			}
			return run(cmd, dir, s)
		}}
		cmd.AddCommand(sub)
		return sub
	}
	cmd.AddCommand(newServiceInstallCommand(env))
	installed("start", "Start the service, and wait until it is connected", startService)
	installed("stop", "Stop the service, until it is started or you next sign in", func(cmd *cobra.Command, _ home.Dir, s *service.Service) error {
		return reportServiceState(cmd, s, "stopped", s.Stop(cmd.Context()))
	})
	installed("uninstall", "Stop and remove the service; the home stays", func(cmd *cobra.Command, _ home.Dir, s *service.Service) error {
		return reportServiceState(cmd, s, "removed", s.Uninstall(cmd.Context()))
	})
	installed("status", "Say whether the service runs; exit 1 if not", func(cmd *cobra.Command, _ home.Dir, s *service.Service) error {
		if s.Running(cmd.Context()) {
			return reportServiceState(cmd, s, "running", nil)
		}
		if err := reportServiceState(cmd, s, "stopped", nil); err != nil {
			return err
		}
		return cliutil.Exit(1)
	})
	var lines uint16
	var follow bool
	logs := installed("logs", "Show the end of the service's log", func(cmd *cobra.Command, _ home.Dir, s *service.Service) error {
		return s.Logs(cmd.Context(), cmd.OutOrStdout(), int(lines), follow)
	})
	logs.Flags().Uint16VarP(&lines, "lines", "n", 100, "how many lines")
	logs.Flags().BoolVarP(&follow, "follow", "f", false, "wait for new lines")
	installed("run", "Run as the service, with a log in the home", runService).Hidden = true
	return cmd
}

func reportServiceState(cmd *cobra.Command, s *service.Service, state string, err error) error {
	if err != nil {
		return err
	}
	return cliutil.Report(cmd, map[string]string{"name": s.Name(), "state": state, "file": s.File, "folder": s.Dir}, func(w io.Writer) {
		writeText(w, "The service %s is %s.\n", s.Name(), state)
	})
}

func newServiceInstallCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "install", Short: "Register and start the service, which then starts at each sign-in", Args: cobra.NoArgs,
		Long: `Register and start a service that runs "postern acp" for this home, in the current directory
and with the current PATH. The agent and the console's address come from settings.json.`}
	label := cmd.Flags().String("label", "", "a `name` that distinguishes this home's service from others")
	noStart := cmd.Flags().Bool("no-start", false, "only register it")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := env.findHome()
		if err != nil {
			return err
		}
		s := &service.Service{System: runtime.GOOS, Label: *label, Args: []string{"acp", "--home", dir.Path()}, Path: os.Getenv("PATH")}
		if err = requireSelfContained(dir); err == nil {
			s.Program, err = service.Self()
		}
		if err == nil {
			s.Dir, err = os.Getwd()
		}
		if err == nil {
			err = service.Install(cmd.Context(), dir, s)
		}
		if err != nil {
			return err
		}
		writeText(cmd.ErrOrStderr(), "Wrote %s. It starts in %s.\n", s.File, s.Dir)
		if s.System == "linux" {
			writeText(cmd.ErrOrStderr(), "To keep it running while you are signed out, run: loginctl enable-linger\n")
		}
		if *noStart {
			return reportServiceState(cmd, s, "installed", nil)
		}
		return startService(cmd, dir, s)
	}
	return cmd
}

// requireSelfContained rejects a home that depends on this shell's environment, or lacks tokens or an agent.
func requireSelfContained(dir home.Dir) error {
	saved := dir.Vars()
	for _, name := range []string{setup.BotToken, setup.AppToken, "SLACK_API_URL", "SLACK_ACCESS_MODE", "SLACK_ALLOWED_CHANNEL_IDS", "SLACK_SENDABLE_ROOTS",
		"POSTERN_DATABASE_URL", home.JournalKeyCommand, home.JournalAgeIdentity, home.JournalPassphrase} {
		if dir.Getenv(name) != saved[name] {
			return fmt.Errorf("%s is set in this shell, which a service does not see; put it in %s, or unset it", name, dir.Path(home.Env))
		}
	}
	cfg, err := acpchan.LoadSettings(dir.Path())
	agents, agentsErr := acpchan.LoadAgents(dir.Path())
	if err = cmp.Or(err, agentsErr); err == nil && (len(cfg.Command)+len(agents) == 0 || saved[setup.BotToken] == "") {
		err = errors.New("a service needs tokens and an ACP agent in the home; run: postern setup -- AGENT")
	}
	return err
}

// startTimeout is how long the start command waits for the service to connect.
const startTimeout = time.Minute

func startService(cmd *cobra.Command, dir home.Dir, s *service.Service) error {
	if err := s.Start(cmd.Context()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), startTimeout)
	defer cancel()
	for down := 0; down < 10; {
		time.Sleep(time.Second / 5)
		_, err := endpoint.Ready(ctx, dir)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%s is started, but not connected yet; see: postern status", s.Name())
		case !s.Running(ctx):
			down++
		case err == nil || isConsoleOff(dir):
			return reportServiceState(cmd, s, "running", nil)
		}
	}
	return fmt.Errorf("%s stopped as it started; see postern service logs, and: postern doctor", s.Name())
}

// isConsoleOff reports whether the home has no API that could say that it is connected.
func isConsoleOff(dir home.Dir) bool {
	_, err := endpoint.Find(dir)
	listen, _ := setup.ReadSettings(dir) // with broken settings the service stops
	return err != nil && listen.Off
}

// runService is for Windows, whose tasks have neither a log nor an environment of their own.
func runService(cmd *cobra.Command, dir home.Dir, s *service.Service) error {
	log, err := os.OpenFile(dir.Path(service.LogFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	root := cmd.Root()
	root.SetErr(log) // it stays open, for the last error too
	root.SetArgs(s.Args)
	if err := os.Setenv("PATH", s.Path); err != nil {
		return err
	}
	return root.ExecuteContext(cmd.Context())
}
