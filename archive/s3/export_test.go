package s3

import (
	"context"
	"fmt"
	"net"
)

// No test can reach a real instance metadata or container credentials service.
func init() {
	dial := dialRoleService
	dialRoleService = func(ctx context.Context, network, address string) (net.Conn, error) {
		if host, _, _ := net.SplitHostPort(address); !net.ParseIP(host).IsLoopback() {
			panic(fmt.Sprintf("a test requested credentials from %s: expected a loopback mock", address))
		}
		return dial(ctx, network, address)
	}
}
