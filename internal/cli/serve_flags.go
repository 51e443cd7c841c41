package cli

import (
	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/setup"
)

// addServeFlags adds the flags that every serving command has.
func addServeFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.String("bind", "", "the console's IP `address`; beyond loopback it is HTTPS only (default 127.0.0.1)")
	flags.Int("port", 0, "the console's `port` (default: chosen once, then kept)")
	flags.String("public-url", "", "the HTTPS `address` of a proxy in front of the console")
	flags.Bool("no-console", false, "serve neither the console nor the API")
}

// readListenSettings returns the console's settings, with those of [Flags] that were given in their place.
func readListenSettings(cmd *cobra.Command, dir home.Dir) (endpoint.Listen, error) {
	listen, err := setup.ReadSettings(dir)
	if err != nil {
		return listen, err
	}
	flags := cmd.Flags()
	overrideSetting(cmd, "bind", &listen.Bind, flags.GetString)
	overrideSetting(cmd, "port", &listen.Port, flags.GetInt)
	overrideSetting(cmd, "public-url", &listen.PublicURL, flags.GetString)
	overrideSetting(cmd, "no-console", &listen.Off, flags.GetBool)
	if err := listen.Validate(); err != nil {
		return listen, cliutil.Usage("%w", err)
	}
	return listen, nil
}

func overrideSetting[T any](cmd *cobra.Command, name string, setting *T, get func(string) (T, error)) {
	if cmd.Flags().Changed(name) {
		*setting, _ = get(name) // Flags gave it this type
	}
}
