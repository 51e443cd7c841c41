package authz

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/postern/postern/internal/format"
)

// Terminal returns an Approver that prints each request to out and reads the answer from in, one
// request at a time. The line "y" or "yes" is the approval of the person with the id approver. Any other line is a denial.
//
// After a request that expired unanswered, the next line is discarded, since it may answer that request.
func Terminal(approver string, in io.Reader, out io.Writer) Approver {
	return &terminal{approver: approver, in: bufio.NewReader(in), out: out, semaphore: make(chan struct{}, 1)}
}

type terminal struct {
	approver  string
	in        *bufio.Reader
	out       io.Writer
	semaphore chan struct{}
	// pendingRead is the read of an earlier request that has not returned.
	pendingRead chan error
	line        string
}

func (t *terminal) RequestApproval(ctx context.Context, r Request) ([]Vote, error) {
	select {
	case t.semaphore <- struct{}{}:
		defer func() { <-t.semaphore }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t.pendingRead != nil {
		if err := t.promptForLine(ctx, "\nThe last request has ended. Press Enter to see the next. "); err != nil {
			return nil, err
		}
	}
	details := strings.ReplaceAll(format.EscapeControls(r.Details), "\n", "\n  | ")
	if err := t.promptForLine(ctx, fmt.Sprintf("Approval needed: %q, requested by %q: %q\n  | %s\nAllow? [y/N] ", r.Action.Tool, r.Action.User, r.Decision.Reason, details)); err != nil {
		return nil, err
	}
	answer := strings.ToLower(strings.TrimSpace(t.line))
	return []Vote{{Approver: t.approver, Allow: answer == "y" || answer == "yes"}}, nil
}

// promptForLine prints text, and reads one line into t.line.
func (t *terminal) promptForLine(ctx context.Context, text string) error {
	if _, err := io.WriteString(t.out, text); err != nil {
		return err
	}
	if t.pendingRead == nil {
		done := make(chan error, 1)
		t.pendingRead = done
		go func() {
			var err error
			t.line, err = t.in.ReadString('\n')
			done <- err
		}()
	}
	select {
	case err := <-t.pendingRead:
		if t.pendingRead = nil; err != nil {
			return fmt.Errorf("cannot read the approver's answer: %w", err)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
