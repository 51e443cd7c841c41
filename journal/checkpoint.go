package journal

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// originPrefix starts a checkpoint's first line, and carries its version.
const originPrefix = "postern-journal/v1/"

// ErrCheckpoint is wrapped by the error for a checkpoint that is malformed or not signed by the
// journal's key. It does not imply that the journal is damaged.
var ErrCheckpoint = errors.New("unusable checkpoint")

// Checkpoint seals the queued entries, and returns a C2SP signed note of the journal's last line.
// Stored where the journal's host cannot change it, it lets [Verify] detect a truncated or
// replaced journal. It contains no secret. Errors include [ErrClosed] and [ErrPoisoned].
func (w *Writer) Checkpoint() ([]byte, error) {
	v, err := w.readSignedHead(context.Background())
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(v.first)
	origin := fmt.Sprintf("%s%x", originPrefix, id[:8])
	verifier, err := noteVerifier(origin, v.key.public)
	if err != nil {
		return nil, err
	}
	lines := append([]string{origin, strconv.FormatUint(v.head.seq, 10), base64.StdEncoding.EncodeToString(v.head.hash[:])}, v.rotationRecords...)
	return note.Sign(&note.Note{Text: strings.Join(lines, "\n") + "\n"}, noteSigner{verifier, v.key})
}

type noteSigner struct {
	note.Verifier
	key *signingKey
}

func (s noteSigner) Sign(message []byte) ([]byte, error) { return s.key.signMessage(message) }

func noteVerifier(name string, key ed25519.PublicKey) (note.Verifier, error) {
	text, err := note.NewEd25519VerifierKey(name, key)
	if err != nil {
		return nil, err
	}
	return note.NewVerifier(text)
}

// A checkpoint is a signed claim that the journal once ended at head.
type checkpoint struct {
	head            head
	rotationRecords []string
}

// openCheckpoint verifies a note against trusted, or a key that trusted was rotated to.
func openCheckpoint(text []byte, trusted ed25519.PublicKey) (checkpoint, error) {
	// The blank line before the signatures is put back, as pasting often loses it.
	body, sigs, _ := strings.Cut(string(trimLines(text)), "\n— ")
	lines := strings.Split(body, "\n")
	if len(lines) < 3 || !strings.HasPrefix(lines[0], originPrefix) || sigs == "" {
		return checkpoint{}, fmt.Errorf("%w: expected a signed note that starts with %s", ErrCheckpoint, originPrefix)
	}
	seq, err := strconv.ParseUint(lines[1], 10, 64)
	sum := decodeBase64(lines[2], sha256.Size)
	if err != nil || seq == 0 || sum == nil {
		return checkpoint{}, fmt.Errorf("%w: expected a line number and a hash after its first line", ErrCheckpoint)
	}
	cp := checkpoint{head{seq, hash(sum)}, lines[3:]}
	verifier, err := noteVerifier(lines[0], findKeyAt(trusted, cp.rotationRecords, seq))
	if err == nil {
		_, err = note.Open([]byte(body+"\n\n— "+sigs), note.VerifierList(verifier))
	}
	if err != nil {
		return checkpoint{}, fmt.Errorf("%w: the trusted key %s did not sign it: it was changed, or the journal and its key were replaced", ErrCheckpoint, FormatPublicKey(trusted))
	}
	return cp, nil
}
