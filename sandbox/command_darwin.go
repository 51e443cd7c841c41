package sandbox

import (
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/postern/postern/sandbox/internal/bootstrap"
)

func (c *Cmd) startBackend() error {
	tempDir, err := os.MkdirTemp("", "sandbox")
	if err != nil {
		return err
	}
	c.cleanups = append(c.cleanups, func() { os.RemoveAll(tempDir) })
	c.profile.Write, c.Env = append(slices.Clip(c.profile.Write), tempDir), append(c.Env, "TMPDIR="+tempDir)
	proxyPort := 0
	if c.profile.Proxy != nil {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		proxyPort = listener.Addr().(*net.TCPAddr).Port
		c.Env = append(c.Env, bootstrap.ListProxyVariables(proxyPort)...)
		c.serveProxy(listener)
	}
	if c.Args, err = c.profile.buildSeatbeltArgs(c.argv, proxyPort); err != nil {
		return err
	}
	c.Path, c.SysProcAttr = c.Args[0], &syscall.SysProcAttr{Setsid: true}
	c.Cancel = func() error { return syscall.Kill(-c.Process.Pid, syscall.SIGKILL) }
	if err := c.Cmd.Start(); err != nil {
		return err
	}
	c.cleanups = append(c.cleanups, func() { _ = c.Cancel() }) // the group may be empty
	return nil
}
