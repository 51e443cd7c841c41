// Package procgroup starts a process whose descendants do not outlive this one,
// even if this one is killed.
package procgroup
