package approvals

import (
	"context"
	"fmt"
	"time"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
)

// CountRequest sets action.ActivityMet from the earlier requests, and counts action as one, unless it has done so before.
//
// Each counter numbers its requests. A rule's minActivity is met if the request that is Calls before this one
// is within the window, so the cost does not depend on Calls.
func (s *Service) CountRequest(ctx context.Context, p *policy.Policy, action *policy.Action) error {
	rules := p.ListActivityRules(*action)
	if len(rules) == 0 || action.ActivityMet != nil {
		return nil
	}
	isMet := map[string]bool{}
	err := s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		now, earlierCounts, isCounted := tx.Now().UnixMilli(), map[string]int64{}, map[string]bool{}
		for _, rule := range rules {
			counter, window := fmt.Sprintf("%s/%d/%s", action.Channel, rule.WindowMs, state.Digest([]byte(rule.Tool))[:16]), time.Duration(rule.WindowMs)*time.Millisecond
			count, isLoaded := earlierCounts[counter]
			if !isLoaded {
				count, _ = state.RequestCounts.Get(tx, counter)
				earlierCounts[counter] = count
			}
			requestedAt, exists := state.RequestTimes.Get(tx, fmt.Sprint(counter, "/", count-int64(rule.Calls)))
			isMet[rule.ID] = exists && now-requestedAt < rule.WindowMs
			if rule.CountsAction && !isCounted[counter] {
				isCounted[counter] = true
				state.RequestTimes.Set(tx, fmt.Sprint(counter, "/", count), now, window)
				state.RequestCounts.Set(tx, counter, count+1, window)
			}
		}
		return nil
	})
	if err == nil {
		action.ActivityMet = isMet
	}
	return err
}
