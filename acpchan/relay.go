package acpchan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/postern/postern/internal/rpcframe"
)

// The variables with which an agent is told to start the relay.
const (
	relayURL   = "POSTERN_TOOLS_URL"
	relayGrant = "POSTERN_TOOLS_GRANT"
)

// Relay serves the context tools as an MCP server on in and out, for an agent that cannot reach them over HTTP.
// The command in [Config.Relay] calls it, in the environment that the agent provides. It returns nil at the end of
// in, and an error if that environment is missing, the access token has expired, or the bridge is unreachable.
func Relay(ctx context.Context, in io.Reader, out io.Writer) error {
	url, accessToken := os.Getenv(relayURL), os.Getenv(relayGrant)
	if url == "" || accessToken == "" {
		return errors.New("the relay is for an agent to start, with the variables that its session was given")
	}
	client := &http.Client{Transport: new(http.Transport)} // no proxy may see the grant
	defer client.CloseIdleConnections()
	for frame := range rpcframe.ReadFrames(in, maxQueryBytes) {
		response, err := forwardFrame(ctx, client, url, accessToken, frame)
		if err == nil && len(response) > 0 {
			_, err = out.Write(append(response, '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// forwardFrame posts frame to the tool server and returns the JSON-RPC response, which is nil for a notification.
func forwardFrame(ctx context.Context, client *http.Client, url, token string, frame rpcframe.Frame) ([]byte, error) {
	id := rpcframe.FindID(frame.Line)
	if frame.TooLong {
		return rpcframe.EncodeError(id, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the request exceeds %d KiB", maxQueryBytes>>10)), nil
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(frame.Line))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(resp.Body)
	if err = errors.Join(err, resp.Body.Close()); err != nil {
		return nil, err
	}
	switch body = bytes.TrimSpace(body); {
	case resp.StatusCode == http.StatusUnauthorized:
		return nil, errInvalidToken
	case resp.StatusCode == http.StatusOK || bytes.HasPrefix(body, []byte("{")):
		return body, nil
	case id != nil && resp.StatusCode != http.StatusAccepted:
		return rpcframe.EncodeError(id, jsonrpc.CodeMethodNotFound, "the request was refused"), nil
	}
	return nil, nil
}
