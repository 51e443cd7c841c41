package slackio_test

import (
	"fmt"

	"github.com/postern/postern/slackio"
)

func ExampleSplit() {
	reply := "Done, <!channel>.\n\n```sh\ngo vet ./...\ngo test -race ./...\ngo build ./cmd/...\n```"
	for _, chunk := range slackio.Split(reply, slackio.SplitOptions{Limit: 70}) {
		fmt.Printf("%q\n", chunk)
	}
	// Output:
	// "Done, &lt;!channel>.\n\n```sh\ngo vet ./...\ngo test -race ./...\n```"
	// "```sh\ngo build ./cmd/...\n```"
}
