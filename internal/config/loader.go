package config

import (
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// missingFileGrace is how long access.json may be absent before that admits
// nobody. Editors and Git remove the old file before they write the new one.
const missingFileGrace = 500 * time.Millisecond

// A Loader is the Source that follows a file. It is safe for concurrent use.
type Loader struct {
	path     string
	isStatic bool
	onReload func(*Rules, error)
	cached   atomic.Pointer[Rules]

	mu      sync.Mutex
	file    fs.FileInfo // nil if the file was absent
	loadErr error
}

// NewStaticLoader returns a Loader whose rules never change. path is for messages.
func NewStaticLoader(path string, rules *Rules) *Loader {
	l := &Loader{path: path, isStatic: true}
	l.cached.Store(rules)
	return l
}

// NewLoader reads the file at path. Later, onReload is called with each new
// version of the rules, or with the error that kept the previous version in force.
func NewLoader(path string, onReload func(*Rules, error)) (*Loader, error) {
	l := &Loader{path: path, onReload: onReload}
	l.file, _ = os.Stat(path) // ReadRules reports the error
	rules, err := ReadRules(path)
	l.cached.Store(rules)
	return l, err
}

// Path returns the path of access.json.
func (l *Loader) Path() string { return l.path }

// IsStatic reports whether changes to the file are ignored.
func (l *Loader) IsStatic() bool { return l.isStatic }

// Cached implements [Source].
func (l *Loader) Cached() *Rules { return l.cached.Load() }

// Current implements [Source]. It stats the file on every call, so that a
// user's removal applies to the next decision.
func (l *Loader) Current() *Rules {
	if l.isStatic {
		return l.Cached()
	}
	file, _ := os.Stat(l.path) // outside the lock, which every turn would contend for
	l.mu.Lock()
	defer l.mu.Unlock()
	if !isSameVersion(file, l.file) {
		file, _ = os.Stat(l.path) // it may have changed again meanwhile
	}
	if isSameVersion(file, l.file) {
		return l.Cached()
	}
	for start := time.Now(); file == nil && time.Since(start) < missingFileGrace; file, _ = os.Stat(l.path) {
		time.Sleep(missingFileGrace / 50)
	}
	l.file = file
	var rules *Rules
	if rules, l.loadErr = ReadRules(l.path); l.loadErr != nil {
		l.onReload(nil, l.loadErr)
	} else if rules.FileDigest != l.Cached().FileDigest {
		l.cached.Store(rules)
		l.onReload(rules, nil)
	}
	return l.Cached()
}

// Err returns why the file's present content is not in force, or nil.
func (l *Loader) Err() error {
	l.Current()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.loadErr
}

func isSameVersion(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size() && a.Mode() == b.Mode()
}
