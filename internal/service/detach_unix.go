//go:build unix

package service

import "syscall"

func newDetachedAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
