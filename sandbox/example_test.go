package sandbox_test

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/postern/postern/sandbox"
)

func ExampleCommand() {
	ctx := context.Background()
	profile := sandbox.Profile{
		Write: []string{"/srv/app"},
		Hide:  []string{"/srv/app/.env"},
		Proxy: &sandbox.Proxy{Authorize: func(_ context.Context, host string, _ int) error {
			if host != "example.com" {
				return errors.New("not allowed")
			}
			return nil
		}},
	}
	if err := sandbox.Check(ctx, profile, os.Getenv("HOME")); err != nil {
		log.Fatal(err)
	}
	cmd := sandbox.Command(ctx, profile, "make", "test")
	cmd.Dir, cmd.Stdout = "/srv/app", os.Stdout
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
}
