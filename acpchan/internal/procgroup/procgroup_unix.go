//go:build unix

package procgroup

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// A Group is a process and its descendants. Its leader is a shell that waits on
// a pipe and then kills the group, since the system closes that pipe however
// this process ends. While the leader is unreaped the group's id cannot be reused.
type Group struct {
	leader *exec.Cmd
	pipe   io.Closer
}

// Start starts cmd in a new group. The caller waits for cmd, and calls Kill.
func Start(cmd *exec.Cmd) (*Group, error) {
	leader := exec.Command("/bin/sh", "-c", `trap "" TERM INT HUP; read _; kill -s KILL 0`)
	leader.Env, leader.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	pipe, err := leader.StdinPipe()
	if err == nil {
		err = leader.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make a process group: %w", err)
	}
	g := &Group{leader, pipe}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: leader.Process.Pid}
	if err := cmd.Start(); err != nil {
		g.Kill()
		return nil, err
	}
	return g, nil
}

// Terminate asks the group to exit.
func (g *Group) Terminate() { _ = syscall.Kill(-g.leader.Process.Pid, syscall.SIGTERM) }

// Kill ends the group. It must be the last call.
func (g *Group) Kill() {
	_ = syscall.Kill(-g.leader.Process.Pid, syscall.SIGKILL)
	_ = g.pipe.Close()
	_ = g.leader.Wait() // it reports the kill
}
