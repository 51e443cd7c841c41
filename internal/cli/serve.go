package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/console"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/internal/update"
)

// runBridge is Bridge.Run, with all that the binary serves beside it: the API, the console and !update.
func runBridge(ctx context.Context, cmd *cobra.Command, b *bridgeHandle) error {
	dir, err := home.Find(b.Home())
	if err != nil {
		return err
	}
	listen, err := readListenSettings(cmd, dir)
	if err != nil {
		return err
	}
	b.AddCommands(update.NewChatCommand(dir))
	return console.Run(ctx, ops.New(dir, b.Bridge), listen)
}
