// Package shellclient is the program that an agent starts as its shell. It sends its arguments and
// directory to the broker, and relays the output and the exit status.
//
// It runs during package initialization of any executable that links the broker and is started
// under a path that ends in [Suffix]. It imports nothing that os does not, so that it is
// initialized milliseconds before most other packages.
package shellclient

import (
	"errors"
	"io"
)

const (
	// Suffix ends the path of the link to the executable. Agents require a known shell's name.
	Suffix = "/postern-shell/bash"
	// SocketName is the name of the broker's socket, in the link's directory.
	SocketName = "socket"
	// maxFrame exceeds the arguments that a process can have.
	maxFrame = 4 << 20
)

// The kinds of frame. Fields within a payload are separated by NUL.
const (
	FrameRequest       byte = iota // the directory, then the arguments
	FrameMergedRequest             // the same, from a client whose two output streams are one file
	FrameStdout
	FrameStderr
	FrameFile // a path, then the content for the client to write there
	FrameExit // one byte
)

// WriteFrame writes one frame with a single call.
func WriteFrame(w io.Writer, kind byte, payload []byte) error {
	size := len(payload)
	_, err := w.Write(append([]byte{kind, byte(size >> 24), byte(size >> 16), byte(size >> 8), byte(size)}, payload...)) //nolint:gosec // the reader rejects a long frame
	return err
}

// ReadFrame reads one frame.
func ReadFrame(r io.Reader) (kind byte, payload []byte, err error) {
	var header [5]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := uint32(header[1])<<24 | uint32(header[2])<<16 | uint32(header[3])<<8 | uint32(header[4])
	if size > maxFrame {
		return 0, nil, errors.New("the frame exceeds 4 MiB")
	}
	payload = make([]byte, size)
	_, err = io.ReadFull(r, payload)
	return header[0], payload, err
}
