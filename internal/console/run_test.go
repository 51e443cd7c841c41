package console

import (
	"fmt"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

type portHolder struct {
	net.Listener
	port int
}

func holdPort(t *testing.T, port int) portHolder {
	l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return portHolder{l, l.Addr().(*net.TCPAddr).Port}
}

// hasTakenOver reports whether another process serves on the port that one had.
func (s *fixture) hasTakenOver(before endpoint.Info) func() bool {
	return func() bool {
		now, _ := endpoint.Find(s.dir)
		return now.Port == before.Port && now.Token != before.Token
	}
}

func TestProcessesStopTogetherAndTakeOverThePort(t *testing.T) {
	s := newFixture(t)
	_, end := s.launchProcess(endpoint.Listen{})
	first := s.getInfo()
	second, _ := s.launchProcess(endpoint.Listen{})
	assert.Equal(t, first, s.getInfo())

	s.expectStatus(http.StatusOK, "POST stop", "")
	s.waitForState(second, ops.Stopped)
	_, err := endpoint.Ready(s.Ctx, s.dir)
	require.ErrorContains(t, err, "stopped")
	status, _ := s.sendRequest("", "GET /healthz", "")
	assert.Equal(t, http.StatusOK, status)
	missed := s.Ask(posterntest.Member, "meanwhile")

	end()
	s.WaitUntil("the second serves", s.hasTakenOver(first))
	assert.Equal(t, ops.Stopped, getPage[ops.Status](s, "status").State, "a takeover undoes no stop")
	s.Inject("auth.test", 1, slacksim.Refuse("invalid_auth"))
	s.expectStatus(http.StatusConflict, "POST start", "")
	assert.Equal(t, ops.Stopped, getPage[ops.Status](s, "status").State)
	s.expectStatus(http.StatusOK, "POST start", "")
	s.WaitForReply(missed, "Heard meanwhile")
}

func TestAPortInUse(t *testing.T) {
	s := newFixture(t)
	require.ErrorContains(t, Run(s.Ctx, s.openFixture(scriptedAgent), endpoint.Listen{Port: holdPort(t, 0).port}), "choose another with --port")

	_, end := s.launchProcess(endpoint.Listen{})
	first := s.getInfo()
	end()
	portOwner := holdPort(t, first.Port)
	s.launchProcess(endpoint.Listen{})
	s.WaitForReply(s.Ask(posterntest.Member, "still"), "Heard still") // a port that nobody asked for holds nothing up
	require.NoError(t, portOwner.Close())
	s.WaitUntil("it has its port back", s.hasTakenOver(first))
}
