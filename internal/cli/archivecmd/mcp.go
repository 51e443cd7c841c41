package archivecmd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/mcpserver"
	"github.com/postern/postern/internal/cli/cliutil"
)

func newMCP() *cobra.Command {
	var opts mcpserver.HTTPOptions
	cmd := &cobra.Command{Use: "mcp", Short: "Serve the archive as read-only MCP tools", Args: cobra.NoArgs,
		Long: `Serve the archive as read-only MCP tools, on stdio or as Streamable HTTP at /mcp.
HTTP reads MCP_AUTH_TOKEN, and the comma-separated MCP_ALLOWED_HOSTS and MCP_ALLOWED_ORIGINS.`}
	f := cmd.Flags()
	f.String("transport", "", "stdio or http (default $MCP_TRANSPORT, else stdio)")
	f.String("host", "", "the `address` to listen on (default $MCP_HOST, else 127.0.0.1)")
	f.String("port", "", "the `port` to listen on (default $MCP_PORT, else 3000)")
	f.String("tokens", "", "a `file` of bearer tokens, each with its audience (default $MCP_TOKENS_FILE)")
	f.BoolVar(&opts.AllowUnauthenticated, "allow-unauthenticated", false, "listen beyond loopback with no token, behind a gateway of your own")
	return newReadCommand(cmd, func(a *archive.Archive, audience archive.Audience, _ []string) error {
		switch transport := strings.ToLower(cmp.Or(getFlag(cmd, "transport"), getEnv("MCP_TRANSPORT"), "stdio")); transport {
		case "stdio":
			if err := mcpserver.New(a, audience).Run(cmd.Context(), mcpserver.NewStreamTransport(os.Stdin, os.Stdout)); cmd.Context().Err() == nil {
				return err
			}
			return nil
		case "http":
			opts.Audience = audience
			return serveHTTP(cmd, a, opts)
		default:
			return cliutil.Usage("unknown transport %q; choose stdio or http", transport)
		}
	})
}

func serveHTTP(cmd *cobra.Command, a *archive.Archive, opts mcpserver.HTTPOptions) (err error) {
	port := cmp.Or(getFlag(cmd, "port"), getEnv("MCP_PORT"), "3000")
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return cliutil.Usage("the port %q is not a number up to 65535", port)
	}
	list := func(name string) []string { return strings.Fields(strings.ReplaceAll(getEnv(name), ",", " ")) }
	opts.AllowedHosts, opts.AllowedOrigins = list("MCP_ALLOWED_HOSTS"), list("MCP_ALLOWED_ORIGINS")
	if opts.Tokens, err = readTokens(cmp.Or(getFlag(cmd, "tokens"), getEnv("MCP_TOKENS_FILE")), getEnv("MCP_AUTH_TOKEN"), opts.Audience); err != nil {
		return err
	}
	l, err := mcpserver.Listen(net.JoinHostPort(strings.Trim(cmp.Or(getFlag(cmd, "host"), getEnv("MCP_HOST"), "127.0.0.1"), "[]"), port), opts)
	if errors.Is(err, mcpserver.ErrExposed) {
		return fmt.Errorf("%w; set MCP_AUTH_TOKEN or, behind a gateway of your own, give --allow-unauthenticated", err)
	} else if err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "serving http://%s/mcp\n", l.Addr())
	return mcpserver.Serve(cmd.Context(), l, a, opts)
}

func newMCPConfig() *cobra.Command {
	cmd := &cobra.Command{Use: "mcp-config", Short: "Print the entry for a client's .mcp.json", Args: cobra.NoArgs}
	return newReadCommand(cmd, func(*archive.Archive, archive.Audience, []string) error {
		program, err := os.Executable()
		if err != nil {
			return err
		}
		path, _ := getArchivePath(cmd) // already validated by newReadCommand
		if path, err = filepath.Abs(path); err != nil {
			return err
		}
		args := []string{"mcp", "--transport", "stdio", "--sqlite-path", path}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			args[3] = "--archive-dir"
		}
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if f.Name != "archive-dir" && f.Name != "sqlite-path" && f.Name != "json" && f.Name != "slack-url" {
				args = append(args, "--"+f.Name+"="+f.Value.String())
			}
		})
		if address := getSlackURL(cmd); address != "" {
			args = append(args, "--slack-url="+address)
		}
		out := json.NewEncoder(cmd.OutOrStdout())
		out.SetIndent("", "  ")
		return out.Encode(map[string]any{"mcpServers": map[string]any{"slack-archive": map[string]any{"command": program, "args": args}}})
	})
}
