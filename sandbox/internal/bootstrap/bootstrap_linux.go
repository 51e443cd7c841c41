package bootstrap

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"
)

// threadsPerProcess converts MaxProcesses to RLIMIT_NPROC, which counts threads.
const threadsPerProcess = 8

// Linux's numbers that package syscall lacks. MIPS has others, and gets neither feature.
const (
	rlimitNproc                 = 6
	sysLandlockCreateRuleset    = 444
	sysLandlockRestrictSelf     = 446
	landlockScopeAbstractSocket = 1
)

func init() {
	if len(os.Args) < 6 || os.Args[1] != marker {
		return
	}
	o := Options{Proxy: os.Args[3] == "true"}
	o.ControlFD, _ = strconv.Atoi(os.Args[2])
	o.MaxProcesses, _ = strconv.Atoi(os.Args[4])
	err := o.applyRestrictions()
	if err == nil {
		err = execProgram(os.Args[5:])
	}
	_, _ = os.Stderr.WriteString("sandbox: cannot run " + strconv.Quote(os.Args[5]) + ": " + err.Error() + "\n")
	syscall.Exit(127)
}

func (o Options) applyRestrictions() error {
	if err := scopeAbstractSockets(); err != nil {
		return err
	}
	if limit := uint64(o.MaxProcesses) * threadsPerProcess; limit > 0 && runtime.GOARCH[:3] != "mip" {
		_ = syscall.Setrlimit(rlimitNproc, &syscall.Rlimit{Cur: limit, Max: limit}) // it fails if the limit is lower already
	}
	if o.ControlFD == 0 {
		return nil
	}
	syscall.CloseOnExec(o.ControlFD)
	proc, err := syscall.Open("/proc", syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	fds := []int{proc}
	if o.Proxy {
		listener, err := listenForProxy()
		if err != nil {
			return err
		}
		fds = append(fds, listener)
	}
	if err := syscall.Sendmsg(o.ControlFD, []byte{0}, syscall.UnixRights(fds...), nil, 0); err != nil {
		return err
	}
	// The reply shows that the caller outlived the sandbox's start, so the program will die with it.
	if n, _ := syscall.Read(o.ControlFD, make([]byte, 1)); n != 1 {
		return syscall.ECANCELED
	}
	return nil
}

// scopeAbstractSockets denies connections to abstract Unix sockets outside the sandbox, which a
// shared network namespace would allow. Kernels before 6.12 cannot do that.
func scopeAbstractSockets() error {
	attr := struct{ accessFS, accessNet, scoped uint64 }{scoped: landlockScopeAbstractSocket}
	ruleset, _, errno := syscall.Syscall(sysLandlockCreateRuleset, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return nil
	}
	if _, _, errno = syscall.Syscall(sysLandlockRestrictSelf, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// listenForProxy opens a loopback port, and names it in the environment.
func listenForProxy() (int, error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return 0, err
	}
	address, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	for _, variable := range ListProxyVariables(address.(*syscall.SockaddrInet4).Port) {
		name, value := cutAtByte(variable, '=')
		_ = os.Setenv(name, value) // the name is valid
	}
	return fd, syscall.Listen(fd, syscall.SOMAXCONN)
}

// execProgram replaces this process with argv, which it looks up in PATH. It returns only on failure.
func execProgram(argv []string) error {
	if before, _ := cutAtByte(argv[0], '/'); before != argv[0] {
		return syscall.Exec(argv[0], argv, os.Environ())
	}
	path, ok := os.LookupEnv("PATH")
	if !ok {
		path = "/usr/local/bin:/usr/bin:/bin"
	}
	for path != "" {
		var dir string
		if dir, path = cutAtByte(path, ':'); dir != "" && dir[0] == '/' {
			_ = syscall.Exec(dir+"/"+argv[0], argv, os.Environ()) // on failure, try the next directory
		}
	}
	return syscall.ENOENT
}

// cutAtByte is strings.Cut. Importing that package would delay this one's initialization by milliseconds.
func cutAtByte(text string, separator byte) (before, after string) {
	for i := range len(text) {
		if text[i] == separator {
			return text[:i], text[i+1:]
		}
	}
	return text, ""
}
