package mcpserver_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/mcpserver"
)

func Example() {
	ctx := context.Background()
	a, err := archive.Open("../testdata/v1", archive.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()
	server := mcpserver.New(a, archive.Audience{Channel: "C0000000001"})

	// A program would call server.Run(ctx, new(mcp.StdioTransport)).
	serverTransport, clientTransport := mcp.NewInMemoryTransports()
	if _, err := server.Connect(ctx, serverTransport, nil); err != nil {
		log.Fatal(err)
	}
	client, err := mcp.NewClient(&mcp.Implementation{Name: "example"}, nil).Connect(ctx, clientTransport, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	for tool := range client.Tools(ctx, nil) {
		fmt.Print(tool.Name, " ")
	}
	// Output: archive_status get_context get_message get_thread list_channels list_messages search
}

func ExampleNewStreamTransport() {
	a, err := archive.Open("../testdata/v1", archive.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()

	// A program would pass os.Stdin. Run returns at the end of input, after the last response.
	requests := io.NopCloser(strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}` + "\n"))
	if err := mcpserver.New(a, archive.Audience{}).Run(context.Background(), mcpserver.NewStreamTransport(requests, os.Stdout)); err != nil {
		log.Fatal(err)
	}
	// Output: {"jsonrpc":"2.0","id":1,"result":{}}
}
