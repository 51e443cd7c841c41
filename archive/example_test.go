package archive_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/slackio/slacksim"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "archive")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	exports, err := archive.Discover("testdata/exports")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := archive.Ingest(ctx, dir, exports, archive.IngestOptions{Workspace: "community"}); err != nil {
		log.Fatal(err)
	}

	a, err := archive.Open(dir, archive.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()
	found, err := a.Search(ctx, archive.Query{Text: "book club", Audience: archive.Audience{Person: "U0000000002", Private: true}})
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range found.Results {
		fmt.Println(m.Citation.URI, m.Text)
	}
	// Output: archive://community/C0000000001/1704103200.000100 The book club meets on Friday at the café, with @bo
}

func ExampleSync() {
	slack, err := slacksim.Start(slacksim.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer slack.Close()
	slack.Say(slack.AddChannel(slacksim.Channel{Name: "general"}), "U1", "The release is on Friday")
	dir, err := os.MkdirTemp("", "archive")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	result, err := archive.Sync(context.Background(), dir, archive.SyncOptions{BotToken: slacksim.BotToken, APIURL: slack.APIURL()})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Added, "added")
	// Output: 1 added
}

func ExampleArchive_List() {
	a, err := archive.Open("testdata/v1", archive.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer a.Close()
	list, err := a.List(context.Background(), archive.ListQuery{Channel: "bookclub", Sort: archive.Oldest, Page: archive.Page{Limit: 1}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(list.Results[0].Text)
	// Output: The book club meets on Friday at the café, with @bo
}
