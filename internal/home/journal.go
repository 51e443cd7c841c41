package home

import (
	"bytes"
	"context"
	"crypto"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/postern/postern/journal"
	"github.com/postern/postern/journal/agekey"
)

// JournalKey is the file of the journal's private key, unless a command supplies it.
const JournalKey = "journal.key"

// The variables that configure the journal. At most one of the first three may be set.
const (
	JournalKeyCommand  = "POSTERN_JOURNAL_KEY_COMMAND"  // a shell command that prints the key
	JournalAgeIdentity = "POSTERN_JOURNAL_AGE_IDENTITY" // an age identity file that encrypts JournalKey
	JournalPassphrase  = "POSTERN_JOURNAL_PASSPHRASE"   // a secret that encrypts JournalKey
	JournalSegmentSize = "POSTERN_JOURNAL_SEGMENT_SIZE" // such as "64MiB"
)

// keyCommandTimeout bounds how long a key command blocks every writer on the home.
const keyCommandTimeout = time.Minute

// OpenJournal opens the home's journal with the key that its environment
// names. At first start it makes the home, the journal and the key.
func (d Dir) OpenJournal() (*journal.Writer, error) {
	keys, err := d.journalKeys()
	if err != nil {
		return nil, err
	}
	opts := journal.Options{Keys: keys}
	if text := d.Getenv(JournalSegmentSize); text != "" {
		size, err := humanize.ParseBytes(text)
		if err != nil || size < 1000 || size > 1<<40 {
			return nil, fmt.Errorf("%s is %q; expected a size from 1kB to 1TB, such as 64MiB", JournalSegmentSize, text)
		}
		opts.SegmentSize = int64(size)
	}
	if err := d.Make(); err != nil {
		return nil, err
	}
	w, err := journal.Open(d.Path(Journal), opts)
	if errors.Is(err, journal.ErrKeyEncrypted) {
		err = fmt.Errorf("%w; set %s or %s", err, JournalAgeIdentity, JournalPassphrase)
	}
	if d.Getenv(JournalPassphrase) != "" {
		debug.FreeOSMemory() // scrypt's 256 MiB would otherwise stay with an idle process
	}
	return w, err
}

func (d Dir) journalKeys() (journal.KeyStore, error) {
	var set []string
	for _, name := range []string{JournalKeyCommand, JournalAgeIdentity, JournalPassphrase} {
		if d.Getenv(name) != "" {
			set = append(set, name)
		}
	}
	file := journal.KeyFile{Path: d.Path(JournalKey)}
	if len(set) == 0 {
		return file, nil
	}
	if len(set) > 1 {
		return nil, fmt.Errorf("%s are set; the journal's key has one source, so keep one", strings.Join(set, " and "))
	}
	var err error
	switch value := d.Getenv(set[0]); set[0] {
	case JournalKeyCommand:
		return journal.KeyFunc(func() ([]crypto.Signer, error) { return d.runKeyCommand(value) }), nil
	case JournalAgeIdentity:
		file.Cipher, err = d.ageIdentity(value)
	default:
		file.Cipher, err = agekey.Passphrase(value)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", set[0], err)
	}
	return file, nil
}

func (d Dir) ageIdentity(path string) (journal.Cipher, error) {
	if strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY-") {
		return nil, errors.New("expected the path of an identity file, not the identity itself")
	}
	if path = Expand(path); !filepath.IsAbs(path) {
		path = d.Path(path)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return agekey.Identities(string(text))
}

// runKeyCommand runs command in the home. Its standard output is never included in an error; its
// standard error is passed through.
func (d Dir) runKeyCommand(command string) ([]crypto.Signer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), keyCommandTimeout)
	defer cancel()
	shell, flag := "/bin/sh", "-c"
	if runtime.GOOS == "windows" {
		shell, flag = "cmd", "/C"
	}
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, shell, flag, command)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = d.root, &out, os.Stderr, time.Second
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s failed: %w", JournalKeyCommand, errors.Join(err, ctx.Err()))
	}
	keys, err := journal.ParsePrivateKeys(out.Bytes())
	if err != nil {
		return nil, fmt.Errorf("the output of %s: %s", JournalKeyCommand, err.Error())
	}
	return keys, nil
}
