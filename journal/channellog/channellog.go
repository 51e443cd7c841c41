// Package channellog verifies the audit.log of claude-code-slack-channel, so that users who
// migrate from it can still check their history.
//
// Version 1 lines are only hash-chained: they reveal accidental damage, but anyone can recompute
// them. Version 2 lines are signed, and authenticate all lines before them.
package channellog

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/journal"
)

// ErrNeedsKey reports a signed line when no key was given.
var ErrNeedsKey = errors.New("is signed, and no public key was given")

// A Report describes a log that verifies.
type Report struct {
	Lines, Signed uint64
	Rotations     int
	CurrentKey    ed25519.PublicKey
}

type event struct {
	V         int            `json:"v"`
	Seq       uint64         `json:"seq"`
	Kind      string         `json:"kind"`
	PrevHash  string         `json:"prevHash"`
	Hash      string         `json:"hash"`
	Signature *string        `json:"signature"`
	Input     jsontext.Value `json:"input"`
}

// Is reports whether start, the beginning of a file, is that of such a log.
func Is(start []byte) bool {
	first, _, _ := bytes.Cut(start, []byte("\n"))
	return bytes.Contains(first, []byte(`"prevHash"`))
}

// Verify reads a log in constant memory. A fault is a [*journal.VerifyError]
// whose File is name. key is the first public key, and may be nil for a log of
// version 1 alone. With a key, a log that has no signed line fails.
func Verify(ctx context.Context, name string, log io.Reader, key ed25519.PublicKey) (Report, error) {
	if key != nil && len(key) != ed25519.PublicKeySize {
		return Report{}, errors.New("the key to trust is not an Ed25519 public key")
	}
	c := chain{Report: Report{CurrentKey: key}}
	newVerifyError := func(line uint64, err error) (Report, error) {
		return Report{}, &journal.VerifyError{File: name, Line: line, Err: err}
	}
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, journal.MaxLine)
	for lines.Scan() {
		if err := ctx.Err(); err != nil {
			return Report{}, err
		}
		text := lines.Bytes()
		if c.Lines++; c.Lines == 1 {
			text = bytes.TrimPrefix(text, []byte("\ufeff"))
		}
		if err := c.addLine(text); err != nil {
			return newVerifyError(c.Lines, err)
		}
	}
	switch {
	case lines.Err() != nil:
		return newVerifyError(c.Lines+1, fmt.Errorf("cannot be read, or is longer than %d bytes: %w", journal.MaxLine, lines.Err()))
	case c.Lines == 0:
		return newVerifyError(1, errors.New("the file is empty"))
	case key != nil && c.Signed == 0:
		return newVerifyError(1, errors.New("a key was given but no line is signed: a downgrade, or a log of version 1"))
	}
	return c.Report, nil
}

type chain struct {
	Report
	head string
}

func (c *chain) addLine(text []byte) error {
	var e event
	covered, err := coveredForm(text)
	if err != nil || json.Unmarshal(text, &e, jsontext.AllowInvalidUTF8(true)) != nil {
		return errors.New("not a JSON object with unique keys of the right types")
	}
	sum := sha256.Sum256(append([]byte(e.PrevHash), covered...))
	switch {
	case e.V != 1 && e.V != 2:
		return fmt.Errorf("has version %d; only 1 and 2 are known", e.V)
	case e.Hash != hex.EncodeToString(sum[:]):
		return errors.New("changed: its hash is wrong")
	case e.Seq != c.Lines:
		return fmt.Errorf("has the number %d: a line was removed, added or moved", e.Seq)
	case c.Lines > 1 && e.PrevHash != c.head:
		return errors.New("does not hold the hash of the line before it")
	case e.V == 1 && (c.Signed > 0 || e.Signature != nil):
		return errors.New("version 1 after or with a signature: a downgrade")
	}
	c.head = e.Hash
	if e.V == 1 {
		return nil
	}
	return c.checkSignature(&e, covered)
}

func (c *chain) checkSignature(e *event, covered []byte) error {
	if c.CurrentKey == nil {
		return ErrNeedsKey
	}
	if e.Signature == nil {
		return errors.New("version 2 without a signature: a downgrade")
	}
	sig, err := base64.StdEncoding.Strict().DecodeString(*e.Signature)
	if err != nil || !ed25519.Verify(c.CurrentKey, covered, sig) {
		return fmt.Errorf("not signed by the trusted key %s", journal.FormatPublicKey(c.CurrentKey))
	}
	c.Signed++
	if e.Kind != "system.key_rotation" {
		return nil
	}
	var keys struct {
		Old []byte `json:"old_public_key"`
		New []byte `json:"new_public_key"`
	}
	err = json.Unmarshal(e.Input, &keys, jsontext.AllowInvalidUTF8(true))
	if err != nil || !bytes.Equal(keys.Old, c.CurrentKey) || len(keys.New) != ed25519.PublicKeySize {
		return errors.New("a key rotation that does not lead from the current key to a new one")
	}
	c.CurrentKey = keys.New
	c.Rotations++
	return nil
}

// coveredForm returns what the hash and the signature cover: the canonical
// form of the line without those two members.
func coveredForm(text []byte) ([]byte, error) {
	lenient := jsontext.AllowInvalidUTF8(true)
	v := jsontext.Value(bytes.Clone(text))
	if v.Canonicalize() != nil {
		// The log's writer shortens long strings by UTF-16 units, which can leave
		// half a surrogate pair. RFC 8785 has no form for that; it keeps the escape.
		if err := v.Canonicalize(lenient, jsontext.PreserveRawStrings(true)); err != nil {
			return nil, err
		}
	}
	d := jsontext.NewDecoder(bytes.NewReader(v), lenient)
	if t, err := d.ReadToken(); err != nil || t.Kind() != '{' {
		return nil, errors.New("not an object")
	}
	var members [][]byte
	for d.PeekKind() == '"' {
		from := d.InputOffset()
		if err := errors.Join(d.SkipValue(), d.SkipValue()); err != nil {
			return nil, err
		}
		member := bytes.TrimPrefix(v[from:d.InputOffset()], []byte(","))
		if !bytes.HasPrefix(member, []byte(`"hash":`)) && !bytes.HasPrefix(member, []byte(`"signature":`)) {
			members = append(members, member)
		}
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(","))), nil
}
