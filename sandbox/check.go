package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
)

const userNamespaceRemedy = "; allow user namespaces: on Ubuntu with an AppArmor profile for bwrap, or `sysctl kernel.apparmor_restrict_unprivileged_userns=0`;" +
	" in Docker with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"

// Check proves that a program under p starts and cannot read secretDir: it creates a file there,
// and tries to read it from inside. The error wraps [ErrUnavailable] unless ctx ended or the file
// could not be created.
func Check(ctx context.Context, p Profile, secretDir string) error {
	canary, err := os.CreateTemp(secretDir, ".sandbox-check")
	if err != nil {
		return err
	}
	defer os.Remove(canary.Name())
	if err := canary.Close(); err != nil {
		return err
	}
	const script = `if (: <"$1") 2>/dev/null; then echo readable; else echo hidden; fi`
	output, err := Command(ctx, p, "/bin/sh", "-c", script, "sh", canary.Name()).CombinedOutput()
	switch output = bytes.TrimSpace(output); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, ErrUnavailable):
		return err
	case err != nil:
		return fmt.Errorf("%w: a test command failed (%w: %.300s)%s", ErrUnavailable, err, output, map[string]string{"linux": userNamespaceRemedy}[runtime.GOOS])
	case string(output) != "hidden":
		return fmt.Errorf("%w: a test command was not kept from reading %s; reinstall the sandbox's backend, or hide that directory", ErrUnavailable, secretDir)
	}
	return nil
}
