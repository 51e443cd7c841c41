package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/internal/update"
)

func newUpdateCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "update", Short: "Install the newest signed release, and roll back if the service does not become healthy", Args: cobra.NoArgs}
	check := cmd.Flags().Bool("check", false, "only say whether there is a newer release")
	wait := cmd.Flags().Duration("wait", 3*time.Minute, "how long the service has to become healthy")
	notifyUser := cmd.Flags().String("tell", "", "send the outcome to the person with this member `id`")
	cmd.Flags().Lookup("tell").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *wait < 5*time.Second {
			return cliutil.Usage("--wait must be at least 5s")
		}
		dir, err := env.findHome()
		if err != nil {
			return err
		}
		if *check {
			return checkRelease(cmd, dir)
		}
		result, err := update.Install(cmd.Context(), dir, update.Options{Wait: *wait, Before: func(r update.Release) error { return recordUpdate(cmd, env, dir, r) }})
		text := fmt.Sprintf("Updated from %s to %s. It runs from Postern's next start.", result.From, result.To)
		switch {
		case errors.Is(err, update.ErrCurrent):
			result.State, text, err = "current", result.From+" is the newest release.", nil
		case err != nil:
			result.Error, _ = setup.Firewall(dir).Redact(err.Error())
			text = "Not updated: " + result.Error
		case result.State == update.Running:
			text = fmt.Sprintf("Updated from %s to %s, and the service is healthy.", result.From, result.To)
		}
		if *notifyUser != "" {
			err = errors.Join(err, sendDM(context.WithoutCancel(cmd.Context()), dir, *notifyUser, text))
		}
		return errors.Join(err, cliutil.Report(cmd, result, func(w io.Writer) {
			if result.Error == "" {
				writeText(w, "%s\n", text)
			}
		}))
	}
	return cmd
}

func checkRelease(cmd *cobra.Command, dir home.Dir) error {
	release, err := update.Check(cmd.Context(), dir)
	if err != nil {
		return err
	}
	return cliutil.Report(cmd, release, func(w io.Writer) {
		if writeText(w, "This is %s, and the newest release is %s.\n", release.Current, release.Latest); release.Available {
			writeText(w, "Install it with: postern update\n")
		}
	})
}

// recordUpdate journals the update, in a home that has a journal.
func recordUpdate(cmd *cobra.Command, env *globalFlags, dir home.Dir, r update.Release) error {
	if _, err := os.Stat(dir.Path(home.Journal)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return withBridge(cmd, env, func(b *postern.Bridge) error {
		return admin.Of(b).RecordConfigChange(cmd.Context(), ops.Owner().Name, "program", "replacing "+r.Current+" with "+r.Latest)
	})
}

func sendDM(ctx context.Context, dir home.Dir, user, text string) error {
	client, _, err := setup.Connect(ctx, dir, dir.Getenv(setup.BotToken), dir.Getenv(setup.AppToken))
	if err != nil {
		return err
	}
	defer client.Close()
	return client.SendDM(ctx, user, text)
}
