//go:build !unix

package pgtest

import (
	"os"
	"os/exec"
)

var quit = os.Kill

func chownToServerUser(string) error { return nil }

func dropPrivileges(*exec.Cmd) {}
