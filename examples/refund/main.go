// Command refund is an agent with no Slack. A rule approves small refunds, the person at the
// terminal decides the others, and refunds.jsonl records both. Usage: refund ORDER CENTS.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
)

const rules = `[
  {"id": "small", "effect": "auto_approve", "match": {"tool": "refund", "args": {"cents": {"gt": 0, "lte": 5000}}}},
  {"id": "large", "effect": "require_approval", "approveBy": ["lead@example.com"], "match": {"tool": "refund"}}
]`

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: refund ORDER CENTS")
	}
	if err := refundOrder(context.Background(), os.Args[1], os.Args[2], os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func refundOrder(ctx context.Context, order, cents string, in io.Reader, out io.Writer) error {
	p, err := policy.Parse("rules", []byte(rules))
	if err != nil {
		return err
	}
	writer, err := journal.Open("refunds.jsonl", journal.Options{})
	if err != nil {
		return err
	}
	defer writer.Close()
	authorizer, err := authz.New(authz.Config{Decider: authz.FromPolicy(p), Journal: writer, Approver: authz.Terminal("lead@example.com", in, out)})
	if err != nil {
		return err
	}
	if err := authorizer.Authorize(ctx, policy.Action{Tool: "refund", Args: map[string]any{"order": order, "cents": json.Number(cents)}}); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "Refunded %s cents on order %q.\n", cents, order)
	return err
}
