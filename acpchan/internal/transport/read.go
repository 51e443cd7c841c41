package transport

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"

	"github.com/coder/acp-go-sdk"
	fastjson "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/rpcframe"
)

const codeInvalidRequest = -32600

var (
	sessionMember = regexp.MustCompile(`"sessionId"\s*:\s*("(?:[^"\\]|\\.)*")`)
	methodMember  = regexp.MustCompile(`^\s*\{[^{\[]*"(?:method|params)"`)
)

func encodeErrorLine(id []byte, message string) []byte {
	return append(rpcframe.EncodeError(id, codeInvalidRequest, message), '\n')
}

// readMessages handles updates inline, and forwards requests and responses to the SDK.
// That preserves their order and applies back-pressure to the pipe, whereas the SDK
// closes the connection when its queue overflows.
func (p *Process) readMessages(stdout io.Reader, sdk io.Writer) {
	for frame := range rpcframe.ReadFrames(stdout, maxUpdateLine) {
		if p.messageCount.Add(1); frame.TooLong {
			p.rejectOversized(frame.Line, sdk)
		} else {
			p.routeMessage(frame.Line, sdk)
		}
	}
}

func (p *Process) routeMessage(line []byte, sdk io.Writer) {
	var m messageHeader
	// A banner that lacks its line feed runs into the first message.
	start := max(0, bytes.IndexByte(line, '{'))
	err := fastjson.Unmarshal(line[start:], &m, lenient)
	if err != nil || m.ID == nil && m.Method == "" {
		p.recordNonProtocolOutput(line)
		return
	}
	p.recordNonProtocolOutput(line[:start])
	switch line = line[start:]; {
	case m.Method == acp.ClientMethodSessionUpdate && m.ID == nil:
		p.cfg.OnUpdate(m.Params)
	case m.ID == nil && m.Method != acp.ProtocolMethodCancelRequest:
	case len(line) > maxCallLine:
		p.rejectOversized(line, sdk)
	case m.Method == "" && m.Error != nil && json.Unmarshal(m.Error, new(acp.RequestError)) != nil:
		_, _ = sdk.Write(encodeErrorLine(m.ID, p.cfg.Summarize(string(m.Error), 300))) // the SDK would drop it, and the call would hang
	default:
		_, _ = sdk.Write(append(line, '\n')) // the SDK reads until this pipe is closed
	}
}

func (p *Process) recordNonProtocolOutput(line []byte) {
	text := string(bytes.TrimSpace(line))
	if text == "" {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.nonProtocolOutput == "" {
		p.nonProtocolOutput = p.cfg.Summarize(text, 200)
		p.cfg.Logger.Warn("the agent writes text that is not ACP on standard output; it is skipped, but should go to standard error", "text", p.nonProtocolOutput)
	}
}

// rejectOversized fails the turn or call that an overlong line belongs to, if its ends identify one.
func (p *Process) rejectOversized(line []byte, sdk io.Writer) {
	ends := rpcframe.Abbreviate(line)
	tooLong := fmt.Errorf("the agent sent a message past the limit of %d MiB for an update, or %d MiB for any other", maxUpdateLine>>20, maxCallLine>>20)
	p.cfg.Logger.Warn(tooLong.Error())
	var sessionID string
	if m := sessionMember.FindSubmatch(ends); m != nil && json.Unmarshal(m[1], &sessionID) == nil {
		p.cfg.OnOversized(sessionID, tooLong)
	}
	if id := rpcframe.FindID(ends); id != nil {
		response := encodeErrorLine(id, "a message was too long")
		if methodMember.Match(ends) {
			go func() { _, _ = p.Write(response) }() // it ends with the process
		} else {
			_, _ = sdk.Write(response)
		}
	}
}

type messageHeader struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Error  json.RawMessage `json:"error"`
}

var lenient = fastjson.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// The longest lines from an agent. An update may hold the largest file in
// base64; other messages are read by the SDK, which ends at 10 MiB.
const (
	maxUpdateLine = 32 << 20
	maxCallLine   = 8 << 20
)
