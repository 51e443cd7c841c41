package cli

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/console"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/ops"
)

func newConsoleCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "console", Short: "Print a one-time link that signs you in to the console", Args: cobra.NoArgs,
		Long: `Print a link that signs you in to the console, once, within ten minutes.
With nothing running, this serves the console itself until an agent's process takes over.`}
	addServeFlags(cmd)
	cmd.Flags().Lookup("no-console").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := env.findHome()
		if err != nil {
			return err
		}
		switch info, err := endpoint.Find(dir); {
		case err == nil:
			return printLink(cmd, dir, info.PublicURL)
		case !errors.Is(err, endpoint.ErrNotServed):
			return err
		case endpoint.Running(dir):
			return errNoAPI
		}
		listen, err := readListenSettings(cmd, dir)
		if err != nil {
			return err
		}
		return withService(cmd, env, func(h *ops.Service) error { return serveStandaloneConsole(cmd, h, listen) })
	}
	return cmd
}

func serveStandaloneConsole(cmd *cobra.Command, h *ops.Service, listen endpoint.Listen) error {
	s, err := console.Start(h, listen, false)
	if err != nil {
		return err
	} else if s == nil {
		return errors.New("another process has just begun to serve the console; run this again")
	}
	defer s.Close()
	if err := printLink(cmd, h.Dir, s.URL()); err != nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "No agent is running, so this command serves the console until one is. Ctrl-C ends it.")
	for !endpoint.Running(h.Dir) {
		select {
		case <-cmd.Context().Done():
			return nil
		case <-time.After(250 * time.Millisecond):
		}
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "The agent's process takes over the console.")
	return nil
}

// printLink puts the code in the fragment, which reaches no proxy's log and no link preview.
func printLink(cmd *cobra.Command, dir home.Dir, url string) error {
	code, err := ops.Keyring{Dir: dir}.Link(cmd.Context(), ops.Owner().Name)
	if err != nil {
		return err
	}
	link := url + "/#signin/" + code
	return cliutil.Report(cmd, map[string]string{"url": url, "link": link}, func(w io.Writer) { fmt.Fprintln(w, link) })
}
