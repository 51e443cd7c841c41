//go:build unix

package shellclient

import (
	"os"
	"slices"
	"syscall"
	"time"
)

// connectTimeout allows for an agent that runs its start-up scripts before the broker listens.
const connectTimeout = 10 * time.Second

func init() {
	if len(os.Args) == 0 || os.Args[0][max(0, len(os.Args[0])-len(Suffix)):] != Suffix {
		return
	}
	status, err := runRemotely(os.Args[0][:len(os.Args[0])-len("bash")]+SocketName, os.Args[1:])
	if err != nil {
		_, _ = os.Stderr.WriteString("postern: the command's sandbox cannot be reached: " + err.Error() + "; check that Postern is running\n")
		status = 126
	}
	syscall.Exit(status)
}

func runRemotely(socket string, args []string) (status int, err error) {
	dir, err := syscall.Getwd()
	if err != nil {
		return 0, err
	}
	conn, err := connectSocket(socket)
	if err != nil {
		return 0, err
	}
	requestKind := FrameRequest
	stdout, _ := os.Stdout.Stat()
	if stderr, _ := os.Stderr.Stat(); os.SameFile(stdout, stderr) {
		requestKind = FrameMergedRequest
	}
	request := []byte(dir)
	for _, arg := range args {
		request = append(append(request, 0), arg...)
	}
	err = WriteFrame(conn, requestKind, request)
	for err == nil {
		var kind byte
		var payload []byte
		switch kind, payload, err = ReadFrame(conn); {
		case err != nil:
		case kind == FrameStdout:
			_, err = os.Stdout.Write(payload)
		case kind == FrameStderr:
			_, err = os.Stderr.Write(payload)
		case kind == FrameFile:
			end := max(0, slices.Index(payload, 0))
			_ = os.WriteFile(string(payload[:end]), payload[end+1:], 0o600) // without the file, the agent keeps its directory
		case len(payload) == 1:
			return int(payload[0]), nil
		}
	}
	return 0, err
}

func connectSocket(socket string) (*os.File, error) {
	for deadline := time.Now().Add(connectTimeout); ; time.Sleep(50 * time.Millisecond) {
		fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
		if err != nil {
			return nil, err
		}
		if err = syscall.Connect(fd, &syscall.SockaddrUnix{Name: socket}); err == nil {
			return os.NewFile(uintptr(fd), socket), nil
		}
		if _ = syscall.Close(fd); time.Now().After(deadline) {
			return nil, err
		}
	}
}
