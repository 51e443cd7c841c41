package mcpchan_test

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/mcpchan"
)

func ExampleChannel() {
	ctx, channel := context.Background(), mcpchan.New(mcpchan.Options{})
	bridge, err := postern.Open(ctx, "", channel)
	if err != nil {
		panic(err)
	}
	defer bridge.Close()
	if err := channel.Run(ctx, bridge, os.Stdin, os.Stdout); err != nil {
		panic(err)
	}
}

// A hook with nothing to ask blocks the call.
func ExampleHook() {
	home, _ := os.MkdirTemp("", "home")
	defer os.RemoveAll(home)
	hook := mcpchan.Hook{Home: func() (string, error) { return home, nil }}
	err := hook.Run(context.Background(), strings.NewReader(`{"tool_name": "Bash", "tool_input": {"command": "make"}}`), os.Stdout)
	fmt.Println("exit with status 2:", err != nil)
	// Output: exit with status 2: true
}
