// Nightly posts a summary under a grant, and exits 0 only once it has landed:
//
//	nightly C01OPS "42 loans out" "$(postern approve --key my.key --channel C01OPS --text "42 loans out")"
//
// Without a grant it shows the owner a card.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/postern/postern"
)

func postReport(ctx context.Context, channel, text string, grants ...string) error {
	bridge, err := postern.Open(ctx, "", nil) // no agent: it only posts
	if err != nil {
		return err
	}
	defer bridge.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	_, err = bridge.Post(ctx, postern.Post{Channel: channel, Text: text, Grants: grants, Ask: true})
	return err
}

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: nightly CHANNEL TEXT [GRANT...]")
	}
	if err := postReport(context.Background(), os.Args[1], os.Args[2], os.Args[3:]...); err != nil {
		log.Fatal(err)
	}
}
