package authz

import (
	"context"

	"github.com/postern/postern/policy"
)

// An Approver asks people about an action. [Terminal] and *postern.Bridge are approvers.
type Approver interface {
	// RequestApproval returns the votes of people whose identity it has verified. The [Authorizer] counts
	// them: it ignores a voter whom the rule does not name, and a second vote of one person. Where a rule
	// names nobody, every voter counts. ctx ends when the request expires.
	RequestApproval(ctx context.Context, r Request) ([]Vote, error)
}

// ApproverFunc adapts a function to [Approver].
type ApproverFunc func(ctx context.Context, r Request) ([]Vote, error)

// RequestApproval calls f.
func (f ApproverFunc) RequestApproval(ctx context.Context, r Request) ([]Vote, error) {
	return f(ctx, r)
}

// A Request asks for the approval of one action. It contains no secrets.
type Request struct {
	Action policy.Action
	// Details is all that the action would do, for a person to read.
	Details string
	// Digest identifies the action as it was before redaction.
	Digest string
	// Decision has the rule, the reason and the quorums.
	Decision policy.Decision
}

// A Vote is one person's answer.
type Vote struct {
	// Approver is any id, such as an email address.
	Approver string
	Allow    bool
	// Groups lists the approver's groups, as approveBy names them, such as "group:finance".
	Groups []string
}
