package rpcframe

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadingContinuesAfterAnOversizedLine(t *testing.T) {
	oversized := `{"params":{"text":"` + strings.Repeat("a", 300_000) + `"},"id":7}`
	frames := slices.Collect(ReadFrames(strings.NewReader("\ufeff{}\r\n \n"+oversized+"\n[]"), 100_000))
	require.Len(t, frames, 3)
	assert.Equal(t, Frame{Line: []byte("{}")}, frames[0])
	assert.True(t, frames[1].TooLong)
	assert.LessOrEqual(t, len(frames[1].Line), 2*endBytes)
	assert.Equal(t, "7", string(FindID(frames[1].Line)))
	assert.Equal(t, Frame{Line: []byte("[]")}, frames[2])
}

func TestErrorResponseHasTheTopLevelID(t *testing.T) {
	for line, expected := range map[string]string{`{"id":"a","x":`: `"a"`, `{"x":{"id":1},"id":2,"y":{}}`: "2", `{"x":?,"id":3}`: "3",
		`{"x":{"id":1}}`: "null", `{"id":{}}`: "null", `{?"id":01}`: "null", `[{"id":1}]`: "null"} {
		assert.JSONEq(t, `{"jsonrpc":"2.0","id":`+expected+`,"error":{"code":-1,"message":"m"}}`, string(EncodeError(FindID([]byte(line)), -1, "m")), line)
	}
}

func FuzzFramesAreBoundedAndTheirIDsEncode(f *testing.F) {
	f.Add("\ufeff{\"id\":1}\r\n\n{\"x\":?,\"id\":\"a\"}", uint16(8))
	f.Add(`{"params":"`+strings.Repeat("a", 3*endBytes)+`","id":7}`+"\n{}", uint16(100))
	f.Fuzz(func(t *testing.T, input string, maxBytes uint16) {
		lines := slices.Collect(strings.Lines(input))
		frames := slices.Collect(ReadFrames(strings.NewReader(input), int(maxBytes)))
		for _, frame := range frames {
			require.NotEmpty(t, frame.Line)
			require.LessOrEqual(t, len(frame.Line), max(int(maxBytes), 2*endBytes))
			require.True(t, json.Valid(EncodeError(FindID(frame.Line), -1, string(frame.Line))))
		}
		// Each line within the limit arrives whole and in order, whatever surrounds it.
		var expected, actual []string
		for _, line := range lines {
			if trimmed := strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); len(line) <= int(maxBytes) && trimmed != "" {
				expected = append(expected, trimmed)
			}
		}
		for _, frame := range frames {
			if !frame.TooLong {
				actual = append(actual, string(frame.Line))
			}
		}
		require.Equal(t, expected, actual)
	})
}
