// Package endpoint finds the API of a running home, and calls it.
package endpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/gofrs/flock"
	"github.com/natefinch/atomic"

	"github.com/postern/postern/internal/home"
)

// Directory holds the console's files in a home.
const Directory = "console"

// CredentialsFile, in Directory, holds the digests of the operators' tokens and sessions.
const CredentialsFile = "credentials.json"

const (
	infoFile   = "endpoint.json"
	serverLock = "server.lock" // held by the one process that serves the API
	agentsLock = "agents.lock" // shared by all that serve an agent
)

// ErrNotServed means that no process serves the home's API.
var ErrNotServed = errors.New("nothing serves this home; start it with postern acp, postern claude or postern service start")

// Info says where the API is. It outlives its process, so that the port stays the same.
type Info struct {
	Version int `json:"version"`
	Port    int `json:"port"`
	// URL is for this machine, and PublicURL for a browser.
	URL       string `json:"url"`
	PublicURL string `json:"publicUrl"`
	// KeyDigest is the SHA-256 of the server's public key, under HTTPS.
	KeyDigest []byte `json:"keyDigest,omitempty"`
	// Token is the command line's credential. It ends with the process.
	Token string `json:"token"`
	// Stopped tells the home's other processes that an operator stopped the connection.
	Stopped bool `json:"stopped,omitempty"`
}

// Last returns what was last published, or the zero Info.
func Last(dir home.Dir) (info Info, err error) {
	path := dir.Path(Directory, infoFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return info, nil
	} else if err != nil {
		return info, err
	}
	if json.Unmarshal(data, &info) != nil || info.Version != 1 {
		return Info{}, fmt.Errorf("%s is damaged or from a newer release; remove it, and the console gets a new port", path)
	}
	return info, nil
}

// Find returns the Info of the process that serves the API, or [ErrNotServed]. Without such a process, a listener
// on the old port must not be trusted.
func Find(dir home.Dir) (Info, error) {
	if !isLockHeld(dir, serverLock, (*flock.Flock).TryRLock) {
		return Info{}, ErrNotServed
	}
	info, err := Last(dir)
	if err == nil && info.URL == "" {
		err = ErrNotServed
	}
	return info, err
}

// Publish stores info. Only the holder of [Claim] may call it.
func Publish(dir home.Dir, info Info) error {
	info.Version = 1
	data, _ := json.Marshal(info) // it has only plain fields
	return Write(dir.Path(Directory, infoFile), data)
}

// Write replaces a file atomically, with access for its owner only.
func Write(path string, data []byte) error {
	// The new file takes the old one's mode.
	if err := os.Chmod(path, 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Unwritable(err)
	}
	return Unwritable(atomic.WriteFile(path, bytes.NewReader(data)))
}

// Unwritable adds a remediation to an error from writing in a home. It returns nil for nil.
func Unwritable(err error) error {
	if err != nil {
		return fmt.Errorf("cannot write in the home, so nothing was changed: %w; make it writable, or choose another with --home", err)
	}
	return nil
}

// Lock returns a lock of that name in the console's directory, which it makes.
func Lock(dir home.Dir, name string) (*flock.Flock, error) {
	return flock.New(dir.Path(Directory, name)), Unwritable(os.MkdirAll(dir.Path(Directory), 0o700))
}

// Claim makes this process the one that serves the API, until release is
// called. If another is, release is nil.
func Claim(dir home.Dir) (release func(), err error) {
	lock, err := Lock(dir, serverLock)
	if err != nil {
		return nil, err
	}
	if got, err := lock.TryLock(); !got {
		return nil, Unwritable(err)
	}
	return func() { _ = lock.Close() }, nil // the process's end frees it too
}

// Join makes [Running] true until leave is called.
func Join(dir home.Dir) (leave func(), err error) {
	lock, err := Lock(dir, agentsLock)
	if err == nil {
		err = Unwritable(lock.RLock())
	}
	return func() { _ = lock.Close() }, err
}

// Running reports whether a process on this machine serves an agent from the home.
func Running(dir home.Dir) bool { return isLockHeld(dir, agentsLock, (*flock.Flock).TryLock) }

func isLockHeld(dir home.Dir, name string, try func(*flock.Flock) (bool, error)) bool {
	lock := flock.New(dir.Path(Directory, name), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	got, err := try(lock)
	return !got && err == nil
}
