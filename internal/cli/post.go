package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/jsonc"
)

// addPostFlags adds the flags that name a post, and returns what reads them.
func addPostFlags(cmd *cobra.Command) func() (postern.Post, error) {
	var p postern.Post
	var file string
	cmd.Flags().StringVar(&p.Channel, "channel", "", "the channel's `id`")
	cmd.Flags().StringVar(&p.Text, "text", "", "the text, in Markdown")
	cmd.Flags().StringVar(&file, "text-file", "", "read the text from a `file`, or with - from standard input")
	cmd.MarkFlagsMutuallyExclusive("text", "text-file")
	return func() (postern.Post, error) {
		if p.Channel == "" || p.Text == "" && file == "" {
			return p, cliutil.Usage("give --channel, and --text or --text-file")
		}
		var err error
		if p.Channel, err = jsonc.ID(jsonc.Channel, p.Channel); err != nil {
			return p, cliutil.Usage("--channel: %w", err)
		}
		if file == "" {
			return p, nil
		}
		in := cmd.InOrStdin()
		if file != "-" {
			f, err := os.Open(file)
			if err != nil {
				return p, err
			}
			defer f.Close()
			in = f
		}
		text, err := readText(in, postern.MaxTextBytes)
		p.Text = text
		return p, err
	}
}

func newPostCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "post --channel ID --text TEXT", Short: "Post a message, authorized by a grant or the owner's approval", Args: cobra.NoArgs,
		Long: `Post in a channel of postTo, and wait until the message is delivered.
Unless a rule approves it, it needs a grant from "postern approve", or the owner is shown a card.`}
	read := addPostFlags(cmd)
	grants := cmd.Flags().StringArray("grant", nil, "a `grant` for this channel and text; repeat it for a quorum")
	noAsk := cmd.Flags().Bool("no-ask", false, "without a grant, fail and do not ask the owner")
	timeout := cmd.Flags().Duration("timeout", 30*time.Minute, "maximum time to wait")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := read()
		if err != nil {
			return err
		}
		p.Grants, p.Ask = *grants, !*noAsk
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), *timeout, fmt.Errorf("gave up after %s", *timeout))
		defer cancel()
		return withBridge(cmd, env, func(b *postern.Bridge) error {
			ts, err := b.Post(ctx, p)
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, map[string]string{"channel": p.Channel, "ts": ts}, func(w io.Writer) {
				fmt.Fprintf(w, "Posted in %s at %s.\n", p.Channel, ts)
			})
		})
	}
	return cmd
}
