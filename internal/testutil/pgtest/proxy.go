package pgtest

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Cut says what becomes of a commit that writes.
type Cut int

// A connection is left alone, or is cut before or after the server gets the
// commit, or stays open and passes nothing on.
const (
	NoCut Cut = iota
	CutBefore
	CutAfter
	Swallow
)

// Cutting returns url by way of a proxy that asks decide about each commit that writes.
func (s *Server) Cutting(t testing.TB, url string, decide func() Cut) string {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var all sync.WaitGroup
	t.Cleanup(func() { _ = l.Close(); stop(); all.Wait() })
	all.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			all.Go(func() { s.relayConnection(ctx, client, decide) })
		}
	})
	return strings.Replace(url, s.Addr, l.Addr().String(), 1)
}

func (s *Server) relayConnection(ctx context.Context, client net.Conn, decide func() Cut) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
	if err != nil {
		return
	}
	var (
		answers    sync.WaitGroup
		discarding atomic.Bool
	)
	defer answers.Wait()
	defer server.Close()
	answers.Go(func() {
		defer client.Close()
		_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
			if discarding.Load() {
				return 0, io.EOF
			}
			return client.Write(p)
		}), server)
	})
	_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
		if bytes.Contains(p, []byte("INSERT INTO postern_commits")) {
			cut := decide()
			if cut == CutBefore {
				return 0, io.EOF
			}
			if cut == Swallow {
				return len(p), nil
			}
			discarding.Store(cut == CutAfter)
		}
		return server.Write(p)
	}), client)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
