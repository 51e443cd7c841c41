// Package pgtest runs a real PostgreSQL in a temporary directory, on loopback.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testutil/testenv"
)

// Password is that of the user postern.
const Password = "not-a-real-password" //nolint:gosec // of a server that lives for one test

// A Server is one PostgreSQL.
type Server struct {
	Addr     string
	bin, dir string
	settings []string
	process  *exec.Cmd
}

// New starts a server that ends with the test, or skips the test if initdb is not on PATH.
// It does not sync, which only a crash of the machine would show.
func New(t testing.TB) *Server {
	t.Helper()
	testenv.Program(t, "initdb")
	s, err := Start("", "fsync=off")
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// Start makes a cluster under parent, or among the temporary files, and starts
// its server, with settings as name=value.
func Start(parent string, settings ...string) (s *Server, err error) {
	initdb, err := exec.LookPath("initdb")
	if err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
	}
	if err != nil {
		return nil, err
	}
	s = &Server{bin: filepath.Dir(initdb), settings: settings}
	if s.dir, err = os.MkdirTemp(parent, "pgtest"); err != nil {
		return nil, err
	}
	if s.Addr, err = freeAddr(); err == nil {
		err = errors.Join(chownToServerUser(s.dir), os.WriteFile(s.findProgram("password"), []byte(Password), 0o644)) //nolint:gosec // the directory is private
	}
	if err == nil {
		var out []byte
		if out, err = s.newCommand(initdb, "-D", "data", "-U", "postern", "-A", "password", "--pwfile=password", "--no-sync", "--no-locale").CombinedOutput(); err != nil {
			err = fmt.Errorf("initdb: %w: %s", err, out)
		}
	}
	if err == nil {
		err = s.Resume()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func freeAddr() (string, error) {
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

func (s *Server) findProgram(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir, cmd.Env = s.dir, []string{}
	dropPrivileges(cmd)
	return cmd
}

// Resume starts the server after Crash, and waits until it answers.
func (s *Server) Resume() error {
	host, port, _ := net.SplitHostPort(s.Addr)
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", ""}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	s.process = s.newCommand(filepath.Join(s.bin, "postgres"), args...)
	return s.launchServer(s.process, s.Addr)
}

func (s *Server) launchServer(cmd *exec.Cmd, addr string) error {
	log, err := os.OpenFile(s.findProgram("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stderr = log
	if err = cmd.Start(); err != nil {
		return err
	}
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err = Exec(formatURL(addr, "postgres"), `SELECT 1`); err == nil {
			return nil
		}
		if time.Since(began) > time.Minute {
			logText, _ := os.ReadFile(s.findProgram("log"))
			return fmt.Errorf("%w: %s", err, logText)
		}
	}
}

// Crash ends the server without a checkpoint, so that it must recover.
func (s *Server) Crash() {
	if s.process != nil && s.process.Process != nil {
		_ = s.process.Process.Signal(quit)
		_ = s.process.Wait() // it ends with an error, as asked
		s.process = nil
	}
}

// Close ends the server and removes its files.
func (s *Server) Close() {
	s.Crash()
	_ = os.RemoveAll(s.dir)
}

func formatURL(addr, database string) string {
	return fmt.Sprintf("postgres://postern:%s@%s/%s?sslmode=disable", Password, addr, database)
}

// URL names the server's first database.
func (s *Server) URL() string { return formatURL(s.Addr, "postgres") }

// Fresh returns the URL of a new, empty schema.
func (s *Server) Fresh() (string, error) {
	schema := "s" + strings.ToLower(rand.Text())
	return s.URL() + "&search_path=" + schema, Exec(s.URL(), `CREATE SCHEMA `+schema)
}

// Skewed is Fresh for a schema in which the server's clock is ahead by d.
func (s *Server) Skewed(d time.Duration) (string, error) {
	url, err := s.Fresh()
	if err == nil {
		err = Exec(url, fmt.Sprintf(`CREATE FUNCTION clock_timestamp() RETURNS timestamptz RETURN pg_catalog.clock_timestamp() + interval '%f seconds'`, d.Seconds()))
	}
	return url + ",pg_catalog", err
}

// Exec runs statements on a connection of their own.
func Exec(url, sql string) error {
	ctx := context.Background()
	pg, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	return errors.Join(pg.Exec(ctx, sql).Close(), pg.Close(ctx))
}

// Pooled puts PgBouncer, in transaction mode, before the first database, and returns its URL.
func (s *Server) Pooled(t testing.TB) string {
	t.Helper()
	program := testenv.Program(t, "pgbouncer")
	addr, err := freeAddr()
	require.NoError(t, err)
	host, port, _ := net.SplitHostPort(addr)
	_, serverPort, _ := net.SplitHostPort(s.Addr)
	for name, text := range map[string]string{"users": fmt.Sprintf("%q %q\n", "postern", Password), "pool.ini": fmt.Sprintf(`[databases]
postgres = host=%s port=%s
[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]s
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`, host, serverPort, port)} {
		require.NoError(t, os.WriteFile(s.findProgram(name), []byte(text), 0o644)) //nolint:gosec // the directory is private
	}
	cmd := s.newCommand(program, "pool.ini")
	require.NoError(t, s.launchServer(cmd, addr))
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return formatURL(addr, "postgres")
}

// Written returns the write-ahead log, which has all that the server was ever asked to store.
func (s *Server) Written(t testing.TB) (all string) {
	t.Helper()
	paths, err := filepath.Glob(s.findProgram("data/pg_wal/0*"))
	require.NoError(t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		all += string(data)
	}
	return all
}
