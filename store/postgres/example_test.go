package postgres_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/store/postgres"
)

// Every host runs this, each with a home of its own.
func Example() {
	ctx := context.Background()
	db, err := postgres.Open(ctx, os.Getenv("POSTERN_DATABASE_URL"))
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()
	echo := postern.AgentFunc(func(ctx context.Context, t *postern.Turn) error { return t.Reply(ctx, t.Text) })
	bridge, err := postern.Open(ctx, "", echo, postern.WithStore(db))
	if err != nil {
		log.Panic(err)
	}
	defer bridge.Close()
	log.Print(bridge.Run(ctx))
}

// A URL that cannot be read is refused before any connection, and is not repeated.
func ExampleOpen() {
	_, err := postgres.Open(context.Background(), "postgres://bot:pass/word@127.0.0.1/postern")
	cause, _, _ := strings.Cut(err.Error(), ";")
	fmt.Println(cause)
	// Output: the database URL cannot be used
}
