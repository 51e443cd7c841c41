// Package rpcframe reads newline-delimited JSON-RPC messages with bounded memory.
package rpcframe

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
)

// endBytes is how much Abbreviate keeps of each end of a line.
const endBytes = 4 << 10

// A Frame is one line of input.
type Frame struct {
	// Line has no byte order mark or surrounding white space, and is not empty.
	Line []byte
	// TooLong is true if the line exceeded the limit. Line then holds only its two ends.
	TooLong bool
}

// ReadFrames yields each non-blank line of in, until the end of input or a read error.
// maxBytes includes the line feed. Reading continues after a longer line.
func ReadFrames(in io.Reader, maxBytes int) iter.Seq[Frame] {
	return func(yield func(Frame) bool) {
		reader := bufio.NewReaderSize(in, 64<<10)
		var frame Frame
		for {
			chunk, err := reader.ReadSlice('\n')
			if frame.Line = append(frame.Line, chunk...); frame.TooLong || len(frame.Line) > maxBytes {
				frame = Frame{Abbreviate(frame.Line), true}
			}
			if errors.Is(err, bufio.ErrBufferFull) {
				continue
			}
			frame.Line = bytes.TrimSpace(bytes.TrimPrefix(frame.Line, []byte("\ufeff")))
			if len(frame.Line) > 0 && !yield(frame) || err != nil {
				return
			}
			frame = Frame{}
		}
	}
}

// Abbreviate returns the first and last 4 KiB of line, where a message's id and method are.
func Abbreviate(line []byte) []byte {
	if len(line) <= 2*endBytes {
		return line
	}
	return slices.Concat(line[:endBytes], line[len(line)-endBytes:])
}

var trailingID = regexp.MustCompile(`"id"\s*:\s*(\d+|"[^"\\]*")[^}\]]*\}\s*$`)

// FindID returns the id of a message that may be malformed or abbreviated, or nil if it finds none.
func FindID(line []byte) json.RawMessage {
	decoder := json.NewDecoder(bytes.NewReader(line))
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return nil
	}
	for {
		var value json.RawMessage
		key, err := decoder.Token()
		if err != nil || decoder.Decode(&value) != nil {
			break
		}
		if key == "id" && bytes.ContainsAny(value[:1], `"-0123456789`) {
			return value
		}
	}
	if match := trailingID.FindSubmatch(Abbreviate(line)); match != nil && json.Valid(match[1]) {
		return match[1]
	}
	return nil
}

// EncodeError returns an error response without a line feed. id must be valid JSON, or nil for null.
func EncodeError(id json.RawMessage, code int, message string) []byte {
	if id == nil {
		id = json.RawMessage("null")
	}
	quoted, _ := json.Marshal(message) // a string always encodes
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%s}}`, id, code, quoted)
}
