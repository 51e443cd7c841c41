package cli

import (
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/doctor"
	"github.com/postern/postern/internal/jsonc"
)

func newDoctorCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "doctor", Short: "Diagnose problems and print the remediation of each; exit 1 if there are any", Args: cobra.NoArgs}
	typed := cmd.Flags().String("target", "all", "`what` to check: all, home, slack or agent")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		target, err := jsonc.OneOf(*typed, doctor.Targets...)
		if err != nil {
			return cliutil.Usage("--target: %w", err)
		}
		checks, err := runChecks(cmd, env, target)
		if err != nil {
			return err
		}
		healthy := doctor.Healthy(checks)
		err = cliutil.Report(cmd, map[string]any{"ok": healthy, "checks": checks}, func(w io.Writer) {
			for _, c := range checks {
				if writeText(w, "%-5s %s: %s\n", c.State, c.Name, c.Detail); c.Remediation != "" {
					writeText(w, "      %s\n", c.Remediation)
				}
			}
		})
		if err == nil && !healthy {
			return cliutil.Exit(1)
		}
		return err
	}
	return cmd
}

func runChecks(cmd *cobra.Command, env *globalFlags, target string) ([]doctor.Check, error) {
	dir, err := env.findHome()
	if err != nil && dir.Path() == "" {
		return nil, err
	}
	if _, absent := os.Stat(dir.Path()); errors.Is(absent, os.ErrNotExist) { // opening would make it
		return doctor.Unopened(cmd.Context(), dir, absent, "home"), nil
	}
	b, err := openBridge(cmd, env, nil)
	if err != nil {
		return doctor.Unopened(cmd.Context(), dir, err, target), nil
	}
	return doctor.Run(cmd.Context(), dir, b.Bridge, target), b.Close()
}
