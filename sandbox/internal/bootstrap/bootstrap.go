// Package bootstrap is the first code that runs inside a Linux sandbox. It runs during package
// initialization of the caller's executable, and imports little so that it is initialized early.
package bootstrap

import "strconv"

// marker is the first argument of a process that is to run the bootstrap.
const marker = "--postern-sandbox-bootstrap"

// Options say what the bootstrap does before it executes the program.
type Options struct {
	// ControlFD is the socket on which it sends /proc and then the proxy's listener. Zero means none.
	ControlFD    int
	Proxy        bool
	MaxProcesses int
}

// Args returns the arguments that precede the program's command line.
func (o Options) Args() []string {
	return []string{marker, strconv.Itoa(o.ControlFD), strconv.FormatBool(o.Proxy), strconv.Itoa(o.MaxProcesses)}
}

// ListProxyVariables returns the variables that direct programs to the proxy on a loopback port.
func ListProxyVariables(port int) []string {
	const local = "localhost,127.0.0.1,::1"
	url := "http://127.0.0.1:" + strconv.Itoa(port)
	return []string{"HTTP_PROXY=" + url, "HTTPS_PROXY=" + url, "http_proxy=" + url, "https_proxy=" + url, "NO_PROXY=" + local, "no_proxy=" + local}
}
