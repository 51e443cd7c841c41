package cli

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/policy/approval"
)

// readText decodes by byte order mark and normalizes line endings, so that the digest does not depend on the editor.
func readText(in io.Reader, limit int64) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(unicode.UTF8.NewDecoder())), limit+1))
	if int64(len(data)) > limit {
		return "", fmt.Errorf("the text is %w: the limit is %d bytes", postern.ErrTooLarge, limit)
	}
	return strings.TrimRight(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n"), err
}

func newApproveCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "approve --key FILE (--channel ID --text TEXT | CODE)", Short: "Sign a grant for a post, or decide an open card",
		Long: `With --channel and --text, print a grant for "postern post --grant", valid once for that channel and text.
With a CODE from "postern approve list", vote on that card. Either needs a key in approverKeys.`, Args: cobra.MaximumNArgs(1)}
	read := addPostFlags(cmd)
	keyFile := cmd.Flags().String("key", "", "the `file` of your private key, from: postern approve keygen")
	as := cmd.Flags().String("as", "", "the key's `name` in approverKeys, where the home is not available")
	ttl := cmd.Flags().Duration("for", time.Hour, "how long the grant lasts, up to 24h")
	deny := cmd.Flags().Bool("deny", false, "deny the card's request")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *keyFile == "" {
			return cliutil.Usage("give --key; make a key with: postern approve keygen NAME FILE")
		}
		key, err := readApproverKey(*keyFile)
		if err != nil {
			return err
		}
		name := *as
		if name == "" || len(args) == 1 {
			if name, err = findEnrolledName(env, key); err != nil {
				return err
			}
		}
		if len(args) == 1 {
			return castVote(cmd, env, strings.ToLower(args[0]), name, !*deny)
		}
		p, err := read()
		switch {
		case err != nil:
			return err
		case *deny:
			return cliutil.Usage("--deny needs a card's code; a post without a grant is refused anyway")
		case *ttl <= 0 || *ttl > approval.MaxGrantTTL:
			return cliutil.Usage("--for must be from 1s to %s", approval.MaxGrantTTL)
		}
		digest, err := p.Digest()
		if err != nil {
			return err
		}
		g := approval.Sign(key, name, digest, time.Now().Add(*ttl))
		return cliutil.Report(cmd, map[string]any{"grant": g.String(), "digest": digest, "expires": g.Expires}, func(w io.Writer) { fmt.Fprintln(w, g) })
	}
	cmd.AddCommand(newApproveKeygenCommand(env), newApproveListCommand(env))
	return cmd
}

func readApproverKey(path string) (ed25519.PrivateKey, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := readText(f, 4096)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	key, err := approval.ParsePrivateKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

func accessFile(dir home.Dir) gate.AccessFile { return gate.AccessFile(dir.Path(home.Access)) }

func findEnrolledName(env *globalFlags, key ed25519.PrivateKey) (string, error) {
	dir, err := env.findHome()
	if err != nil {
		return "", err
	}
	file := accessFile(dir)
	access, err := file.Load()
	if err != nil {
		return "", err
	}
	keys, err := approval.ParseKeys(access.ApproverKeys)
	if err != nil {
		return "", err
	}
	public, _ := key.Public().(ed25519.PublicKey)
	if name := keys.NameOf(public); name != "" {
		return name, nil
	}
	return "", fmt.Errorf(`this key is not in "approverKeys" of %s; add it there as %s`, file, approval.FormatPublicKey(public))
}

func castVote(cmd *cobra.Command, env *globalFlags, code, name string, allow bool) error {
	return withBridge(cmd, env, func(b *postern.Bridge) error {
		if err := admin.Of(b).Vote(cmd.Context(), code, name, allow); err != nil {
			return err
		}
		return cliutil.Report(cmd, map[string]any{"code": code, "allow": allow}, func(w io.Writer) { fmt.Fprintf(w, "Counted the vote of %s.\n", name) })
	})
}

func newApproveKeygenCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "keygen NAME FILE", Short: "Create an approver's key; keep FILE where the agent cannot read it", Args: cobra.ExactArgs(2)}
	enroll := cmd.Flags().Bool("enroll", false, "also add the public key to approverKeys in access.json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := args[0]
		public, private, err := ed25519.GenerateKey(nil)
		if err != nil {
			return err
		}
		f, err := os.OpenFile(args[1], os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(f, approval.FormatPrivateKey(private))
		text := approval.FormatPublicKey(public)
		if err = errors.Join(err, f.Close()); err == nil && *enroll {
			err = enrollKey(env, name, text)
		}
		if err != nil {
			return errors.Join(err, os.Remove(args[1]))
		}
		return cliutil.Report(cmd, map[string]string{"name": name, "publicKey": text}, func(w io.Writer) {
			fmt.Fprintf(w, "\"approverKeys\": {%q: %q}\n", name, text)
		})
	}
	return cmd
}

func enrollKey(env *globalFlags, name, key string) error {
	file, err := openAccessForEdit(env)
	if err != nil {
		return err
	}
	return file.Update(func(a *gate.Access) error {
		if _, taken := a.ApproverKeys[name]; taken {
			return fmt.Errorf("%q has a key already; remove it from %s first", name, file)
		}
		if a.ApproverKeys == nil {
			a.ApproverKeys = map[string]string{}
		}
		a.ApproverKeys[name] = key
		_, err := approval.ParseKeys(a.ApproverKeys)
		return err
	})
}

func newApproveListCommand(env *globalFlags) *cobra.Command {
	return &cobra.Command{Use: "list", Short: "Show the open cards", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return withBridge(cmd, env, func(b *postern.Bridge) error {
			open, err := admin.Of(b).ListApprovals(cmd.Context())
			if err != nil {
				return err
			}
			return cliutil.Report(cmd, open, func(w io.Writer) {
				if len(open) == 0 {
					fmt.Fprintln(w, "No card is open.")
				}
				for _, a := range open {
					fmt.Fprintf(w, "%s  %s in %s, needs %d more, until %s\n", a.Code, format.EscapeControls(a.Tool), a.Channel, a.Missing, a.Expires.Format(time.TimeOnly))
					for _, field := range a.Fields {
						fmt.Fprintf(w, "  %s: %q\n", field.Label, field.Value)
					}
					fmt.Fprintln(w, "  | "+strings.ReplaceAll(format.EscapeControls(a.ActionDetails), "\n", "\n  | "))
				}
			})
		})
	}}
}
