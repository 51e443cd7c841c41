package s3_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/s3"
)

func Example() {
	ctx := context.Background()
	store, err := s3.New(s3.FromEnv(os.Getenv))
	if err != nil {
		log.Fatal(err)
	}
	exports, err := store.Discover(ctx, "s3://my-bucket/slack/raw")
	if err != nil {
		log.Fatal(err)
	}
	built, err := archive.Ingest(ctx, ".archive", exports, archive.IngestOptions{})
	if err != nil {
		log.Fatal(err)
	}
	if err := store.Publish(ctx, ".archive", &built.Manifest, "s3://my-bucket/slack/archive"); err != nil {
		log.Fatal(err)
	}
}

// An object is fetched only when it is ingested, and citations use its name.
func ExampleClient_Source() {
	store, err := s3.New(s3.Config{})
	if err != nil {
		log.Fatal(err)
	}
	export, err := store.Source("s3://my-bucket/slack/raw/latest.zip")
	fmt.Println(export.Name, err)
	// Output: latest.zip <nil>
}
