package gate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/natefinch/atomic"

	"github.com/postern/postern/internal/jsonc"
)

// ErrNotListed is wrapped by the error for removing a user or channel that the file does not list.
var ErrNotListed = errors.New("not listed")

// AccessFile is the path of an access.json. Edits preserve comments and layout, hold a lock
// against other processes, replace the file atomically, and never write content that [Parse]
// rejects. A missing file is treated as empty.
type AccessFile string

const lockTimeout = 10 * time.Second

// Load reads the file. It returns the errors of [os.ReadFile] and [Parse].
func (f AccessFile) Load() (*Access, error) {
	data, err := f.readBytes()
	if err != nil {
		return nil, err
	}
	return Parse(filepath.Base(string(f)), data)
}

func (f AccessFile) readBytes() ([]byte, error) {
	data, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return []byte("{\n}\n"), nil
	}
	return data, err
}

// Update calls change with the file's content and writes back what it altered.
// Nothing is written if change fails or alters nothing.
func (f AccessFile) Update(change func(*Access) error) error {
	name := filepath.Base(string(f))
	return f.Replace(func(data []byte) ([]byte, error) {
		a, err := Parse(name, data)
		if err != nil {
			return nil, err
		}
		return jsonc.Rewrite(name, data, a, func() error { return change(a) })
	})
}

// Replace calls edit with the file's text, and writes the text that it returns.
// Nothing is written if edit fails or returns nil.
func (f AccessFile) Replace(edit func(current []byte) ([]byte, error)) error {
	name, target := filepath.Base(string(f)), string(f)
	if linked, err := filepath.EvalSymlinks(target); err == nil {
		target = linked
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	lock := flock.New(target + ".lock")
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w", name, err)
	}
	defer func() { _ = lock.Unlock() }()

	data, err := f.readBytes()
	if err != nil {
		return err
	}
	edited, err := edit(data)
	if err != nil || edited == nil {
		return err
	}
	if _, err := Parse(name, edited); err != nil {
		return fmt.Errorf("the change was not saved: %w", err)
	}
	return atomic.WriteFile(target, bytes.NewReader(edited))
}

// Allow makes user an owner or, if channel is not empty, a member of that
// channel, which is opted in if need be. A channel that was open to everyone
// in it is then open to user alone.
func (f AccessFile) Allow(user, channel string) error {
	user, err := jsonc.ID(jsonc.User, user)
	if err != nil {
		return err
	}
	if channel != "" {
		return f.UpdateChannel(channel, func(c *Channel) error {
			c.AllowFrom = appendUnique(c.AllowFrom, user)
			return nil
		})
	}
	return f.Update(func(a *Access) error {
		a.AllowFrom = appendUnique(a.AllowFrom, user)
		return nil
	})
}

// Remove deletes user from every list in the file or, if channel is not empty, from that channel's
// lists. An empty allowFrom would admit everyone, so a channel or pattern that loses its last
// member is deleted too, and returned in closed. It returns [ErrNotListed] if no list has user.
func (f AccessFile) Remove(user, channel string) (closed []string, err error) {
	if user, err = jsonc.ID(jsonc.Source, user); err != nil {
		return nil, err
	}
	if channel != "" {
		if channel, err = jsonc.ID(jsonc.Channel, channel); err != nil {
			return nil, err
		}
	}
	err = f.Update(func(a *Access) error {
		found := false
		removeUser := func(lists ...*[]string) {
			for _, ids := range lists {
				found = found || containsID(*ids, user)
				*ids = slices.DeleteFunc(*ids, func(id string) bool { return id == user })
			}
		}
		for _, channels := range []map[string]Channel{a.Channels, a.ChannelPatterns} {
			for id, c := range channels {
				if channel != "" && id != channel {
					continue
				}
				wasOpen := len(c.AllowFrom) == 0
				removeUser(&c.AllowFrom, &c.AllowBotIDs, &c.AlertSources, &c.AdminCommands.AllowFrom)
				channels[id] = c
				if !wasOpen && len(c.AllowFrom) == 0 {
					delete(channels, id)
					closed = append(closed, id)
				}
			}
		}
		if channel == "" {
			removeUser(&a.AllowFrom, &a.External.Users)
			codes := len(a.Pending)
			maps.DeleteFunc(a.Pending, func(_ string, p Pairing) bool { return p.SenderID == user })
			found = found || len(a.Pending) < codes
		}
		if !found {
			return fmt.Errorf("%s is %w", user, ErrNotListed)
		}
		return nil
	})
	slices.Sort(closed)
	return closed, err
}

// UpdateChannel changes a channel's settings. A channel that is not opted in
// yet starts with RequireMention set.
func (f AccessFile) UpdateChannel(id string, change func(*Channel) error) error {
	return f.updateChannel(id, func(c *Channel, _ bool) error { return change(c) })
}

// AddChannel opts a channel in, unless it has settings already.
func (f AccessFile) AddChannel(id string, settings Channel) error {
	return f.updateChannel(id, func(c *Channel, known bool) error {
		if !known {
			*c = settings
		}
		return nil
	})
}

func (f AccessFile) updateChannel(id string, change func(c *Channel, known bool) error) error {
	id, err := jsonc.ID(jsonc.Channel, id)
	if err != nil {
		return err
	}
	return f.Update(func(a *Access) error {
		c, known := a.Channels[id]
		if !known {
			c.RequireMention = true
		}
		if err := change(&c, known); err != nil {
			return err
		}
		if a.Channels == nil {
			a.Channels = map[string]Channel{}
		}
		a.Channels[id] = c
		return nil
	})
}

// RemoveChannel deletes the channel from channels and postTo. It returns [ErrNotListed] if neither
// has it.
func (f AccessFile) RemoveChannel(id string) error {
	id, err := jsonc.ID(jsonc.Channel, id)
	if err != nil {
		return err
	}
	return f.Update(func(a *Access) error {
		if _, known := a.Channels[id]; !known && !a.CanPost(id) {
			return fmt.Errorf("%s is %w", id, ErrNotListed)
		}
		delete(a.Channels, id)
		a.PostTo = slices.DeleteFunc(a.PostTo, func(c string) bool { return c == id })
		return nil
	})
}

func appendUnique(ids []string, id string) []string {
	if containsID(ids, id) {
		return ids
	}
	return append(ids, id)
}
