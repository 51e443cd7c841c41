package journal

import (
	"bytes"
	"crypto"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
)

func TestTheWriterGivesTheDocumentedVectors(t *testing.T) {
	path, keys := newPath(t), []crypto.Signer{seededKey(1)}
	w := openWriter(t, path, Options{
		Keys: KeyFunc(func() ([]crypto.Signer, error) { return keys, nil }),
		Now:  func() time.Time { return time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC) },
	})
	require.NoError(t, w.Append(ctx, Entry{"vote", "C1:1.2", "C1", "1.2", "U1", map[string]any{"outcome": "é\n", "count": 1<<53 + 1}}))
	checkpoint := checkpointOf(t, w)
	keys = append(keys, seededKey(2))
	rotateKey(t, w)
	require.NoError(t, w.Append(ctx, Entry{Kind: "stop"}))

	page := string(readFile(t, "../docs/journal-format.md"))
	assert.Equal(t, string(readFile(t, "testdata/vectors.jsonl")), string(readFile(t, path)))
	assert.Contains(t, page, string(readFile(t, path)))
	assert.Contains(t, page, string(checkpoint))
}

func TestASecondVerifierInJavaScriptAgrees(t *testing.T) {
	modules := testenv.NodeModules(t, "canonicalize")
	path := newPath(t)
	w := openWriter(t, path, Options{SegmentSize: 1 << 20})
	require.NoError(t, w.Append(ctx, Entry{Kind: "test", User: "\xff\u2028", Data: map[string]any{
		"\U0001F600": []any{1e21, 1e-7, 0.1, -1 << 62, nil}, "\uFB33": "\x00\x7f</", "10": 1, "9": 2,
	}}))
	rotateKey(t, w)
	appendEntries(t, w, "a", "b")
	lines := readLines(t, path)

	// Node finds a module's imports beside the module.
	dir := t.TempDir()
	require.NoError(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	writeFile(t, filepath.Join(dir, "verify.mjs"), readFile(t, "testdata/verify.mjs"))
	node := func(lines [][]byte) (string, error) {
		writeFile(t, path, lines...)
		cmd := exec.Command(testenv.Program(t, "node"), filepath.Join(dir, "verify.mjs"), PublicKeyPath(path), path)
		cmd.Env = []string{}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := node(lines)
	require.NoError(t, err, out)
	assert.Equal(t, "ok: 7 lines\n", out)

	untrustedKey, err := newSigningKey(seededKey(9))
	require.NoError(t, err)
	for expected, changed := range map[string][][]byte{
		"line 2: wrong number": slices.Delete(slices.Clone(lines), 1, 2),
		"unsealed tail":        lines[:6],
		"line 7: wrong key":    rebuildChain(t, lines, 4, untrustedKey),
		"line 7: bad signatur": append(lines[:6:6], bytes.Replace(lines[6], []byte(`"time":"2`), []byte(`"time":"1`), 1)),
	} {
		out, err := node(changed)
		assert.Error(t, err)
		assert.Contains(t, out, expected)
		_ = requireVerifyError(t, path, VerifyOptions{})
	}
}
