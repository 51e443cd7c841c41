//go:build pam

package console

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
)

func TestPAMAdmitsOnlyTheOwningAccount(t *testing.T) {
	s := newFixture(t)
	pamConfigDir = t.TempDir()
	check := filepath.Join(pamConfigDir, "check")
	asks := "auth required pam_exec.so expose_authtok quiet " + check + "\n"
	for name, text := range map[string]string{
		"check":  "#!/bin/sh\nPATH=/usr/bin:/bin\n[ \"$(tr -d '\\000')\" = right ]\n",
		"good":   asks + "account required pam_permit.so\n",
		"locked": asks + "account required pam_deny.so\n",
		"open":   "auth required pam_permit.so\naccount required pam_permit.so\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(pamConfigDir, name), []byte(text), 0o700))
	}
	owner := ops.Owner().Name
	require.Error(t, askPAM("locked", owner, "right"))
	require.ErrorContains(t, askPAM("open", owner, "anything"), "did not ask")
	require.ErrorContains(t, Run(s.Ctx, s.openFixture(scriptedAgent), endpoint.Listen{PAM: "good"}), "needs HTTPS")

	s.launchProcess(endpoint.Listen{PAM: "good", PublicURL: "https://bot.example"})
	signIn := func(host, user, password string) (int, string) {
		return s.sendRequest("", "POST /session", fmt.Sprintf(`{"user": %q, "password": %q}`, user, password), "Host", host)
	}
	status, _ := signIn("localhost", owner, "right")
	assert.Equal(t, http.StatusForbidden, status, "that is plain HTTP")
	for _, wrong := range [][2]string{{owner, "wrong"}, {owner, ""}, {"another", "right"}} {
		status, _ = signIn("bot.example", wrong[0], wrong[1])
		assert.Equal(t, http.StatusUnauthorized, status, wrong)
	}
	status, answer := signIn("bot.example", owner, "right")
	require.Equal(t, http.StatusOK, status, answer)
	status, _ = s.sendRequest(decodeResponse[ops.Issued](s, answer).Token, "GET /api/v1/config", "")
	assert.Equal(t, http.StatusOK, status)
}
