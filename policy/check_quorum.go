package policy

import (
	"fmt"
)

// Unreachable means that fewer people may approve than the rule requires.
const Unreachable FindingKind = "unreachable"

// CheckQuorums returns the rules without ApproveBy that require more than ownerCount approvers.
// Zero means an unknown count. [Parse] rejects an ApproveBy that is too short.
func (p *Policy) CheckQuorums(ownerCount int) (findings []Finding) {
	for _, r := range p.Rules() {
		if len(r.ApproveBy) == 0 && ownerCount > 0 && r.Approvers > ownerCount {
			findings = append(findings, Finding{Kind: Unreachable, Rule: r.ID, Line: r.Line,
				Message: fmt.Sprintf("%s requires %d approvers, and only %d can approve; lower approvers, or name people in approveBy", r.ID, r.Approvers, ownerCount)})
		}
	}
	return findings
}
