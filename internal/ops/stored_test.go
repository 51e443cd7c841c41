package ops

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
)

func TestKeyringKeepsItsStoredFormat(t *testing.T) {
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	credential := Credential{Caller: Caller{Name: "n", Scope: Read}, Kind: "session", Created: time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC), Expires: time.Date(2999, 1, 2, 0, 0, 0, 0, time.UTC), Digest: "d"}
	testenv.AssertStoredFormat(t, dir.Path("console", "credentials.json"),
		`{"version":1,"credentials":[{"name":"n","scope":"read","kind":"session","created":"2027-01-02T00:00:00Z","expires":"2999-01-02T00:00:00Z","digest":"d"}]}`,
		keyringFile{1, []Credential{credential}}, func() (keyringFile, error) {
			credentials, err := Keyring{dir}.readCredentials()
			return keyringFile{1, credentials}, err
		})
}
