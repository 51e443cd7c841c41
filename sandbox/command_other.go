//go:build !linux && !darwin

package sandbox

func (c *Cmd) startBackend() error { return errNoBackend }
