// Standalone guards an agent that has no Slack at all. It judges each shell
// line on standard input, and journals the decision before it tells it:
// standalone POLICY.json JOURNAL.jsonl
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
)

func decideActions(ctx context.Context, policyFile, journalFile string, in io.Reader, out io.Writer) error {
	data, err := os.ReadFile(policyFile)
	if err != nil {
		return err
	}
	rules, err := policy.Parse(policyFile, data)
	if err != nil {
		return err
	}
	record, err := journal.Open(journalFile, journal.Options{})
	if err != nil {
		return err
	}
	defer record.Close()
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		action := policy.Action{Tool: policy.ToolBash, Args: map[string]any{"command": lines.Text()}}
		decision := rules.Decide(action, policy.ResolveLinks)
		if err := record.Append(ctx, journal.Entry{Kind: "decision", Data: map[string]any{"action": action, "decision": decision}}); err != nil {
			return err
		}
		fmt.Fprintln(out, decision.Effect)
	}
	return lines.Err()
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: standalone POLICY.json JOURNAL.jsonl")
	}
	if err := decideActions(context.Background(), os.Args[1], os.Args[2], os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}
