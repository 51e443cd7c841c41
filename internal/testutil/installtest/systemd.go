//go:build linux

package installtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
)

// The stubs run one unit from its file, and keep their state in $WORK. The
// unit's process holds unit.lock for as long as it lives.

func newStub(run func(work string, args []string) error) func() {
	return func() {
		if err := run(os.Getenv("WORK"), os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func runSystemctl(work string, args []string) error {
	if _, err := os.Stat(filepath.Join(work, "no-bus")); err == nil || args[0] != "--user" {
		return errors.New("cannot connect to bus: No medium found")
	}
	switch args[1] {
	case "start":
		return startUnit(work, args[2])
	case "stop":
		return stopUnit(work)
	case "show":
		fmt.Println(map[bool]string{true: "SubState=running", false: "SubState=dead"}[isUnitRunning(work)])
	case "enable":
		return os.WriteFile(filepath.Join(work, "enabled"), []byte(args[2]), 0o600)
	case "disable":
		return os.Remove(filepath.Join(work, "enabled"))
	}
	return nil
}

func isUnitRunning(work string) bool {
	lock := flock.New(filepath.Join(work, "unit.lock"))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

func startUnit(work, name string) error {
	unit, err := os.ReadFile(filepath.Join(os.Getenv("HOME"), ".config", "systemd", "user", name))
	if err != nil {
		return err
	}
	value := func(key string) string {
		return strings.NewReplacer("%%", "%", "$$", "$").Replace(string(regexp.MustCompile(`(?m)^` + key + `=(.*)`).FindSubmatch(unit)[1]))
	}
	words := func(key string) (all []string) {
		for _, quoted := range regexp.MustCompile(`"(\\.|[^"])*"`).FindAllString(value(key), -1) {
			word, _ := strconv.Unquote(quoted) // a wrong word fails the start
			all = append(all, word)
		}
		return all
	}
	lock, err := os.OpenFile(filepath.Join(work, "unit.lock"), os.O_CREATE, 0o600)
	if err == nil {
		err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		return err
	}
	command := words("ExecStart")
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = value("WorkingDirectory"), words("Environment"), []*os.File{lock}
	if err := startDetached(work, cmd); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(work, "unit.pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600)
}

func startDetached(work string, cmd *exec.Cmd) (err error) {
	if cmd.Stderr, err = os.OpenFile(filepath.Join(work, "unit.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, "WORK="+work, "HOME="+os.Getenv("HOME"), "GORACE="+os.Getenv("GORACE"), "GOCOVERDIR="+os.Getenv("GOCOVERDIR"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

func stopUnit(work string) error {
	if !isUnitRunning(work) {
		return nil
	}
	text, _ := os.ReadFile(filepath.Join(work, "unit.pid"))
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	_ = syscall.Kill(pid, syscall.SIGTERM) // it may be ending by itself
	lock := flock.New(filepath.Join(work, "unit.lock"))
	defer lock.Close()
	return lock.RLock()
}

func systemdRun(work string, args []string) error {
	syscall.CloseOnExec(3) // the unit's lock, which a new unit would not have
	dash := slices.Index(args, "--")
	cmd := exec.Command(args[dash+1], args[dash+2:]...)
	cmd.Env = []string{strings.TrimPrefix(args[dash-1], "--setenv=")}
	return startDetached(work, cmd)
}

func runJournalctl(work string, args []string) error {
	log, err := os.ReadFile(filepath.Join(work, "unit.log"))
	fmt.Printf("%s\n%s", args, log)
	return err
}
