package setup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"image/png"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/home"
)

// The ACP extension agent-identity/1, by which an agent provides its icon.
const (
	identityKey    = "com.microsoft.amplifier.identity"
	identitySchema = "agent-identity/1"
	identityMethod = "_amplifier/identity/get"
	maxIconBytes   = 1 << 20
)

// ErrNoAgentIcon means that the home's agent offers none.
var ErrNoAgentIcon = errors.New("the agent offers no portrait; give a picture with --icon FILE")

// FetchAgentIcon requests the icon of the home's ACP agent, a PNG. It opens no session.
func FetchAgentIcon(ctx context.Context, dir home.Dir) ([]byte, error) {
	cfg, err := acpchan.LoadSettings(dir.Path())
	if err != nil {
		return nil, err
	} else if len(cfg.Command) == 0 {
		return nil, ErrNoAgentIcon
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, cfg.Command[0], cfg.Command[1:]...)
	cmd.Env = Firewall(dir).Environ(append(os.Environ(), cfg.Env...))
	in, _ := cmd.StdinPipe() // if these fail, so does Start
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	defer func() {
		_ = in.Close()
		defer time.AfterFunc(2*time.Second, cancel).Stop()
		_ = cmd.Wait() // it has answered, or its failure is reported
	}()
	conn := acp.NewConnection(nil, in, out)
	conn.SetLogger(slog.New(slog.DiscardHandler))
	return requestIcon(ctx, conn)
}

func requestIcon(ctx context.Context, conn *acp.Connection) ([]byte, error) {
	greeting, err := acp.SendRequest[struct {
		Meta object `json:"_meta"`
	}](conn, ctx, acp.AgentMethodInitialize, object{"protocolVersion": 1, "clientCapabilities": object{}, "_meta": object{identityKey: object{"mode": "observe"}}})
	if err != nil {
		return nil, fmt.Errorf("the agent does not start: %w; see: postern doctor", err)
	}
	if offer, _ := greeting.Meta[identityKey].(object); offer["schema"] != identitySchema || offer["method"] != identityMethod {
		return nil, ErrNoAgentIcon
	}
	identity, err := acp.SendRequest[struct {
		Avatar struct {
			Kind, SHA256 string
			Data         []byte
		}
	}](conn, ctx, identityMethod, object{})
	picture := identity.Avatar
	if err != nil {
		return nil, fmt.Errorf("the agent does not give its portrait: %w", err)
	} else if picture.Kind != "uploaded" { // a generated one is a placeholder
		return nil, ErrNoAgentIcon
	}
	sum := sha256.Sum256(picture.Data)
	if _, err := png.DecodeConfig(bytes.NewReader(picture.Data)); err != nil || len(picture.Data) > maxIconBytes || hex.EncodeToString(sum[:]) != picture.SHA256 {
		return nil, errors.New("the agent's portrait is no PNG of up to 1 MiB that matches its checksum; give a picture with --icon FILE")
	}
	return picture.Data, nil
}
