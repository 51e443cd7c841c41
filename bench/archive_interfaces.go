package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/archive"
)

// benchArchiveInterfaces asks the same searches through each way that users have.
func benchArchiveInterfaces(b *Bench, program, dir string, queries []archiveQuery) error {
	ctx := context.Background()
	command := func(args ...string) *exec.Cmd { return exec.Command(program, append(args, "--archive-dir", dir)...) }
	side := func(name string, search func(text string) error) Side {
		return Side{name, func() (Figures, error) {
			times := make([]float64, len(queries))
			for i, q := range queries {
				start := time.Now()
				if err := search(q.Text); err != nil {
					return nil, err
				}
				times[i] = time.Since(start).Seconds() * 1000
			}
			return Figures{"median, ms": computeMedian(times)}, nil
		}}
	}
	connect := func(t mcp.Transport) *mcp.ClientSession {
		return must(mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(ctx, t, nil))
	}
	tool := func(session *mcp.ClientSession) func(string) error {
		return func(text string) error {
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "search", Arguments: map[string]any{"query": text}})
			if err == nil && result.IsError {
				err = errors.New(result.Content[0].(*mcp.TextContent).Text)
			}
			return err
		}
	}

	a := must(archive.Open(dir, archive.Options{}))
	defer a.Close()
	stdio := connect(&mcp.CommandTransport{Command: command("mcp")})
	defer stdio.Close()

	free := must(net.Listen("tcp", "127.0.0.1:0"))
	address := free.Addr().(*net.TCPAddr)
	panicIfError(free.Close())
	server := command("mcp", "--transport", "http", "--port", fmt.Sprint(address.Port))
	panicIfError(server.Start())
	defer func() { panicIfError(errors.Join(server.Process.Signal(os.Interrupt), server.Wait())) }()
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address.String()); err == nil {
			panicIfError(conn.Close())
			break
		}
	}
	web := connect(&mcp.StreamableClientTransport{Endpoint: fmt.Sprintf("http://%s/mcp", address)})
	defer web.Close()

	// The wire clients read each response without decoding it, so they measure the server and the transport.
	pipe := command("mcp")
	requests, responses := must(pipe.StdinPipe()), bufio.NewReaderSize(must(pipe.StdoutPipe()), 1<<20)
	panicIfError(pipe.Start())
	defer func() { panicIfError(errors.Join(requests.Close(), pipe.Wait())) }()
	must(fmt.Fprintln(requests, `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}`))
	must(responses.ReadSlice('\n'))
	id := 0
	encodeCall := func(text string) string {
		id++
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"search","arguments":{"query":%q}}}`, id, text)
	}
	checkResponse := func(response []byte, err error) error {
		if err == nil && !bytes.Contains(response, []byte(`"structuredContent"`)) {
			err = fmt.Errorf("unexpected response %.200s", response)
		}
		return err
	}
	searchStdio := func(text string) error {
		must(fmt.Fprintln(requests, encodeCall(text)))
		return checkResponse(responses.ReadSlice('\n'))
	}
	var body bytes.Buffer
	searchHTTP := func(text string) error {
		request := must(http.NewRequest(http.MethodPost, fmt.Sprintf("http://%s/mcp", address), strings.NewReader(encodeCall(text))))
		request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body.Reset()
		_, err = body.ReadFrom(response.Body)
		return checkResponse(body.Bytes(), err)
	}

	return b.Compare("Archive: a search of two words, by interface", "MCP at most 1 ms more than the library",
		side("library", func(text string) error { _, err := a.Search(ctx, archive.Query{Text: text}); return err }),
		side("stdio, wire", searchStdio), side("HTTP, wire", searchHTTP),
		side("stdio, Go SDK client", tool(stdio)), side("HTTP, Go SDK client", tool(web)),
		side("CLI", func(text string) error { return command("search", text, "--json").Run() }))
}
