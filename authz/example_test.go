package authz_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
)

func Example() {
	dir, _ := os.MkdirTemp("", "authz")
	defer os.RemoveAll(dir)
	writer, _ := journal.Open(filepath.Join(dir, "journal.jsonl"), journal.Options{})
	defer writer.Close()
	rules, _ := policy.New(policy.Rule{ID: "small", Effect: policy.AutoApprove,
		Match: policy.Match{Tool: "refund", Args: map[string]policy.Condition{"amount": {GreaterThan: 0, AtMost: 100}}}})
	authorizer, _ := authz.New(authz.Config{Decider: authz.FromPolicy(rules), Journal: writer,
		Approver: authz.Terminal("lead@example.com", strings.NewReader("no\n"), io.Discard)})

	for _, amount := range []int{20, 2000} {
		fmt.Println(amount, authorizer.Authorize(context.Background(), policy.Action{Tool: "refund", Args: map[string]any{"amount": amount}}))
	}
	// Output:
	// 20 <nil>
	// 2000 the action was denied
}
