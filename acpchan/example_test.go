package acpchan_test

import (
	"context"
	"fmt"
	"log"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
)

func Example() {
	ctx := context.Background()
	bridge, err := postern.Open(ctx, "", acpchan.New(acpchan.Config{Command: []string{"opencode", "acp"}, Dir: "/srv/app"}))
	if err != nil {
		log.Fatal(err)
	}
	defer bridge.Close()
	log.Println(bridge.Run(ctx))
}

func ExampleParseSettings() {
	cfg, err := acpchan.ParseSettings([]byte(`{"command": ["opencode", "acp"], "projects": {"api": "/srv/api"}}`))
	fmt.Println(cfg.Command, cfg.Projects, err)
	// Output: [opencode acp] map[api:/srv/api] <nil>
}
