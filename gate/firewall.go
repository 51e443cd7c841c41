package gate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// ErrSecret is wrapped by the error for a file or request that contains a secret.
var ErrSecret = errors.New("holds a secret")

// Secret is a value that the firewall redacts or blocks.
type Secret struct {
	Name  string // used in the placeholder, [redacted:Name]
	Value string
	// Hosts lists where [Firewall.Transport] may send the value: "slack.com", "*.slack.com" or
	// "127.0.0.1:8080". Empty allows no host.
	Hosts []string

	// AgentOwned marks an agent's own credential, which [Firewall.Environ] passes through.
	AgentOwned bool
}

// String returns the placeholder, so that printing a Secret does not leak it.
func (s Secret) String() string { return formatPlaceholder(s.Name) }

// Firewall detects declared secrets and well-known token formats. It detects a declared secret in
// any letter case, split by white space, and in base64, hex, URL or JSON encoding. A zero or nil
// Firewall detects only the token formats. A Firewall is safe for concurrent use.
type Firewall struct {
	mu      sync.Mutex
	secrets []Secret
	scanner atomic.Pointer[scanner] // nil until the next use after a change
}

// NewFirewall returns a firewall for these secrets.
func NewFirewall(secrets ...Secret) *Firewall {
	f := new(Firewall)
	f.Add(secrets...)
	return f
}

// Add declares more secrets. Empty values are ignored. A value that is
// declared again keeps its first name and gains the hosts.
func (f *Firewall) Add(secrets ...Secret) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range secrets {
		i := slices.IndexFunc(f.secrets, func(known Secret) bool { return known.Value == s.Value })
		switch {
		case i >= 0:
			f.secrets[i].Hosts = slices.Concat(f.secrets[i].Hosts, s.Hosts)
			f.secrets[i].AgentOwned = f.secrets[i].AgentOwned && s.AgentOwned
		case strings.TrimSpace(s.Value) != "":
			f.secrets = append(f.secrets, s)
		}
	}
	f.scanner.Store(nil)
}

var getPatternScanner = sync.OnceValue(func() *scanner { return newScanner(nil) })

func (f *Firewall) getScanner() *scanner {
	if f == nil {
		return getPatternScanner()
	}
	if s := f.scanner.Load(); s != nil {
		return s
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.scanner.Load() == nil {
		f.scanner.Store(newScanner(slices.Clone(f.secrets)))
	}
	return f.scanner.Load()
}

// Redact replaces each secret in text with a placeholder, and returns the names of the secrets
// found. It runs in linear time, does not allocate for text without secrets, and is idempotent.
func (f *Firewall) Redact(text string) (clean string, redactedNames []string) {
	clean, _, _ = f.getScanner().redactText(text, false, true, &redactedNames)
	return clean, redactedNames
}

// RedactJSON redacts every key, string and number of a JSON text, and leaves
// the rest byte for byte. What is not JSON is redacted as text.
func (f *Firewall) RedactJSON(data []byte) (clean []byte, redactedNames []string) {
	if !json.Valid(data) {
		text, redactedNames := f.Redact(string(data))
		return []byte(text), redactedNames
	}
	s, all, copied := f.getScanner(), string(data), 0
	for at := 0; ; {
		open := bytes.IndexAny(data[at:], `"-0123456789`)
		if open < 0 {
			break
		}
		start := at + open
		var text string
		text, at = readScalar(all, start)
		if redacted, _, _ := s.redactText(text, false, true, &redactedNames); redacted != text {
			clean = append(append(clean, data[copied:start]...), quoteString(redacted)...)
			copied = at
		}
	}
	if copied == 0 {
		return data, nil
	}
	return append(clean, data[copied:]...), redactedNames
}

// readScalar returns the text and the end of the string or number at start.
func readScalar(valid string, start int) (text string, end int) {
	if valid[start] != '"' {
		end = len(valid) - len(strings.TrimLeft(valid[start:], "+-.eE0123456789"))
		return valid[start:end], end
	}
	escaped := false
	for end = start + 1; valid[end] != '"'; end++ {
		if valid[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	if escaped {
		return unquoteString(valid[start : end+1]), end + 1
	}
	return valid[start+1 : end], end + 1
}

func unquoteString(valid string) (text string) {
	_ = json.Unmarshal([]byte(valid), &text)
	return text
}

func quoteString(text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

// CheckFile returns an error that wraps [ErrSecret] if name or data contains a secret. Files are
// rejected rather than redacted, since a placeholder would corrupt them.
func (f *Firewall) CheckFile(name string, data []byte) error {
	s := f.getScanner()
	for _, text := range []string{name, string(data)} {
		if found := s.findNext(text, 0, false, true, nil); found.encoding != nil {
			cleanName, _ := f.Redact(name)
			return fmt.Errorf("file %q %w (%s); send a copy without it", cleanName, ErrSecret, found.encoding.name)
		}
	}
	return nil
}

// Stream redacts text that arrives in chunks. Its concatenated output equals the result of
// [Firewall.Redact] for the whole text. It is not safe for concurrent use.
type Stream struct {
	firewall      *Firewall
	pending       []byte
	scanned       int  // len(waiting) after the last scan
	inWord        bool // the last byte released was a letter or digit
	redactedNames []string
}

// Stream returns a new Stream that redacts the secrets of f.
func (f *Firewall) Stream() *Stream { return &Stream{firewall: f} }

// Push appends chunk and returns the text that can no longer be part of a secret. Total time is
// linear for any chunk size.
func (s *Stream) Push(chunk string) string {
	s.pending = append(s.pending, chunk...)
	// A long undecided suffix is rescanned only after it has grown by a quarter.
	if s.scanned > 256 && len(s.pending) < s.scanned+s.scanned/4 {
		return ""
	}
	return s.emitRedacted(false)
}

// Flush ends the text and returns the rest of it.
func (s *Stream) Flush() string { return s.emitRedacted(true) }

// RedactedNames returns the names of the secrets redacted so far.
func (s *Stream) RedactedNames() []string { return s.redactedNames }

func (s *Stream) emitRedacted(final bool) string {
	clean, used, inWord := s.firewall.getScanner().redactText(string(s.pending), s.inWord, final, &s.redactedNames)
	s.pending = append(s.pending[:0], s.pending[used:]...)
	s.scanned, s.inWord = len(s.pending), inWord
	return clean
}
