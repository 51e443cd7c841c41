package journal

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
)

// A diskHook performs every change to a journal's files. If it is not nil, it is called before
// each, which lets tests inject a failure or crash at every step.
type diskHook func(op, path string) error

func (d diskHook) runOperation(op, path string, change func() error) error {
	if d != nil {
		if err := d(op, path); err != nil {
			return err
		}
	}
	return change()
}

func (d diskHook) writeAt(f *os.File, b []byte, offset int64) error {
	return d.runOperation("write", f.Name(), func() error {
		_, err := f.WriteAt(b, offset)
		return err
	})
}

func (d diskHook) syncFile(f *os.File) error { return d.runOperation("sync", f.Name(), f.Sync) }

func (d diskHook) truncateFile(f *os.File, size int64) error {
	if err := d.runOperation("truncate", f.Name(), func() error { return f.Truncate(size) }); err != nil {
		return err
	}
	return d.syncFile(f)
}

// renameFile returns once the new name is durable.
func (d diskHook) renameFile(from, to string) error {
	if err := d.runOperation("rename", from, func() error { return os.Rename(from, to) }); err != nil {
		return err
	}
	return d.syncDir(filepath.Dir(to))
}

func (d diskHook) syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.runOperation("syncdir", dir, f.Sync), f.Close())
}

// createAtomically writes a temporary file and renames it to path. The temporary name is fixed, so
// that crashes do not accumulate files; the caller holds a lock.
func (d diskHook) createAtomically(path string, fill func(io.Writer) error) error {
	temp := path + ".tmp"
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = d.runOperation("write", temp, func() error { return fill(f) }); err == nil {
		err = d.syncFile(f)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = d.renameFile(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

func (d diskHook) writeFile(path string, content []byte) error {
	return d.createAtomically(path, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

// openShared opens a file that another process may rename meanwhile. On
// Windows only os.Root opens files so.
func openShared(path string, flag int) (*os.File, error) {
	if runtime.GOOS != "windows" {
		return os.OpenFile(path, flag, 0)
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenFile(filepath.Base(path), flag, 0)
}

func fileExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
