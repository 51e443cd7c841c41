package sandbox

import (
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const processPollInterval = 100 * time.Millisecond

func (c *Cmd) startBackend() (err error) {
	if c.Args, err = c.profile.buildBubblewrapArgs(c.Dir, c.argv, 3+len(c.ExtraFiles)); err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	parentEnd, childEnd := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer parentEnd.Close()
	defer childEnd.Close()
	control, err := net.FileConn(parentEnd)
	if err != nil {
		return err
	}
	c.cleanups = append(c.cleanups, func() { control.Close() })
	c.Path, c.Dir, c.ExtraFiles = c.Args[0], "", append(slices.Clip(c.ExtraFiles), childEnd)
	// Early in its start, bubblewrap's child does not yet die with its parent, but is still in the group.
	c.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	c.Cancel = func() error { return unix.Kill(-c.Process.Pid, unix.SIGKILL) }
	if err := c.Cmd.Start(); err != nil {
		return err
	}
	c.tasks.Go(func() { c.superviseProcess(control.(*net.UnixConn)) })
	return nil
}

// superviseProcess receives the sandbox's /proc and the proxy's listener from the bootstrap, and uses
// them until the program has exited.
func (c *Cmd) superviseProcess(control *net.UnixConn) {
	rights := make([]byte, unix.CmsgSpace(2*4))
	_, n, _, _, _ := control.ReadMsgUnix(make([]byte, 1), rights)
	messages, _ := unix.ParseSocketControlMessage(rights[:max(n, 0)])
	if len(messages) == 0 {
		return // the sandbox did not start, which Wait reports
	}
	fds, _ := unix.ParseUnixRights(&messages[0])
	if c.ctx.Err() != nil {
		control.Close()
	}
	_, _ = control.Write([]byte{0}) // without this byte, the bootstrap exits and runs nothing
	for i, fd := range slices.Backward(fds) {
		file := os.NewFile(uintptr(fd), "sandbox")
		if i == 0 {
			c.limitProcesses(file)
		} else if listener, err := net.FileListener(file); err != nil {
			c.cancel(err)
		} else {
			c.serveProxy(listener)
		}
		file.Close()
	}
}

// limitProcesses kills the program if proc lists too many processes. RLIMIT_NPROC alone would
// not limit root.
func (c *Cmd) limitProcesses(proc *os.File) {
	for limit := c.profile.MaxProcesses; limit > 0; {
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(processPollInterval):
		}
		_, _ = proc.Seek(0, 0) // a directory can always be rewound
		names, _ := proc.Readdirnames(0)
		if len(slices.DeleteFunc(names, func(name string) bool { return name[0] > '9' })) > limit {
			c.cancel(fmt.Errorf("%w: the limit is %d", ErrTooManyProcesses, limit))
		}
	}
}
