package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// serveEnvOverSocket serves Postern's environment variables on a private socket. They must reach the mcp command
// without appearing in Claude Code's environment, its arguments or on disk.
func serveEnvOverSocket() (socket string, stop func(), err error) {
	entries := slices.DeleteFunc(os.Environ(), func(v string) bool {
		v = strings.ToUpper(v)
		return !strings.HasPrefix(v, "SLACK_") && !strings.HasPrefix(v, "POSTERN_")
	})
	dir, err := os.MkdirTemp("", "postern")
	if err != nil {
		return "", nil, err
	}
	socket = filepath.Join(dir, "env")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return "", nil, errors.Join(fmt.Errorf("%w; set TMPDIR to a directory with a short path", err), os.Remove(dir))
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = json.NewEncoder(conn).Encode(entries) // the reader reports a failure
			conn.Close()
		}
	}()
	return socket, func() { listener.Close(); os.Remove(dir) }, nil
}

// loadEnvFromSocket sets the variables that the launcher serves.
func loadEnvFromSocket(launcher string) error {
	if launcher == "" {
		return nil
	}
	conn, err := net.Dial("unix", launcher)
	if err != nil {
		return fmt.Errorf("postern claude has ended; start it again: %w", err)
	}
	defer conn.Close()
	var entries []string
	err = json.NewDecoder(conn).Decode(&entries)
	for _, v := range entries {
		name, value, _ := strings.Cut(v, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}
