// Postern puts an AI agent into Slack behind a gate, a policy and a signed journal.
package main

import (
	"os"

	"github.com/postern/postern/internal/cli"
)

func main() { os.Exit(cli.Main()) }
