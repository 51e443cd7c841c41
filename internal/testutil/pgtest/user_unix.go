//go:build unix

package pgtest

import (
	"os"
	"os/exec"
	"syscall"
)

const (
	quit = syscall.SIGQUIT
	// nobody runs the server for root, which it rejects.
	nobody = 65534
)

func chownToServerUser(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}

func dropPrivileges(cmd *exec.Cmd) {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
}
