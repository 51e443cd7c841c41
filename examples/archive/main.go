// Command archive ingests Slack exports and prints the best hits with their threads.
//
//	go run ./examples/archive "book club" older.zip latest.zip
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/postern/postern/archive"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: archive QUERY EXPORT...")
	}
	if err := searchExports(context.Background(), os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func searchExports(ctx context.Context, query string, exports []string) error {
	var sources []archive.Source
	for _, path := range exports {
		sources = append(sources, archive.Local(path))
	}
	if _, err := archive.Ingest(ctx, ".archive", sources, archive.IngestOptions{}); err != nil {
		return err
	}
	a, err := archive.Open(".archive", archive.Options{})
	if err != nil {
		return err
	}
	defer a.Close()
	// With no Audience, a read sees public channels only.
	found, err := a.Search(ctx, archive.Query{Text: query, Page: archive.Page{Limit: 3}})
	if err != nil {
		return err
	}
	for _, hit := range found.Results {
		thread, err := a.Thread(ctx, archive.Lookup{ID: hit.ID, Page: archive.Page{Generation: found.Generation}})
		if err != nil {
			return err
		}
		fmt.Println(hit.Citation.URI)
		for _, m := range thread.Messages {
			fmt.Printf("  %q: %q\n", m.Author.Name, m.Text)
		}
	}
	return nil
}
