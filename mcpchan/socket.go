package mcpchan

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"time"
)

// An address is a file in the home that says where a session's Channel listens.
// The socket itself is elsewhere, because its path must be short.
type address struct {
	Version int    `json:"version"`
	Socket  string `json:"socket"`
}

var sessionName = regexp.MustCompile(`^[\w-]+$`)

func addressFile(home, session string) (string, error) {
	if len(session) > 64 || !sessionName.MatchString(session) {
		return "", fmt.Errorf("%q cannot name a session; use up to 64 letters, digits, - and _", session)
	}
	return filepath.Join(home, "claude", session+".json"), nil
}

// listenForHooks serves hooks under each of names until ctx ends.
func (c *Channel) listenForHooks(ctx context.Context, names ...string) error {
	dir, err := os.MkdirTemp("", "postern") // for this user alone
	if err != nil {
		return err
	}
	socket := filepath.Join(dir, "hook")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return errors.Join(fmt.Errorf("cannot listen for the hook: %w; set TMPDIR to a directory with a short path", err), os.Remove(dir))
	}
	c.tasks.Go(func() {
		<-ctx.Done()
		listener.Close()
		os.Remove(dir)
	})
	c.tasks.Go(func() {
		for ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				c.tasks.Go(func() { c.serveHook(ctx, conn) })
			} else if ctx.Err() == nil {
				c.bridge.Logger().Warn("cannot accept a hook", "error", err)
				time.Sleep(time.Second / 10)
			}
		}
	})
	content, _ := json.Marshal(address{1, socket}) // plain fields
	for _, name := range names {
		if name == "" {
			continue
		}
		path, err := addressFile(c.bridge.Home(), name)
		if err != nil {
			return err
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
			return err
		}
		c.tasks.Go(func() {
			<-ctx.Done()
			// After a reconnect the name is a newer process's.
			if now, _ := os.ReadFile(path); bytes.Equal(now, content) {
				os.Remove(path)
			}
		})
	}
	return nil
}

var errNoChannel = errors.New("this session has no Postern channel")

func dialChannel(ctx context.Context, home, session string) (net.Conn, error) {
	path, err := addressFile(home, session)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoChannel
	} else if err != nil {
		return nil, err
	}
	var a address
	if json.Unmarshal(content, &a) != nil || a.Version != 1 {
		return nil, fmt.Errorf("%s is not from this version of Postern", path)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", a.Socket)
	if err != nil {
		return nil, fmt.Errorf("the channel in %s has died: %w", path, err)
	}
	return conn, nil
}
