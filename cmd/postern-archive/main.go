// Command postern-archive turns Slack exports into a searchable archive, and serves it over MCP.
package main

import (
	"os"

	"github.com/postern/postern/internal/cli/archivecmd"
	"github.com/postern/postern/internal/cli/cliutil"
)

func main() { os.Exit(cliutil.Run(archivecmd.New())) }
