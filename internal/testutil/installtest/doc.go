// Package installtest runs scripts against the whole postern command, with a simulated
// Slack, a scripted agent, a terminal, a release server and a stub for systemd.
package installtest
