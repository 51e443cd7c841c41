package schedule

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

// maxListingBytes keeps the response to !schedules within one notice.
const maxListingBytes = 1300

// HandleCommand runs "!schedules", and returns its response. A channel sees only
// its own jobs, and a DM those of its user. A job's user and the admins may change it.
func (s *Service) HandleCommand(u *txn.UnitOfWork, call state.CommandCall) string {
	const usage = "Usage: !schedules [after NAME], or !schedules pause|resume|remove NAME"
	at, args := call.Address, strings.Fields(strings.ToLower(call.Args))
	scope := at.Channel
	if at.DM {
		scope = at.User
	}
	if len(args) == 0 {
		return formatListing(listPage(u.Tx, Query{Scope: scope, Limit: pageSize}))
	} else if len(args) != 2 {
		return usage
	}
	operation, name := Operation(args[0]), strings.Trim(args[1], "`")
	if operation == "after" {
		return formatListing(listPage(u.Tx, Query{Scope: scope, After: name, Limit: pageSize}))
	}
	outcome := map[Operation]string{Pause: "paused", Resume: "active", Remove: "removed"}[operation]
	job, err := loadJob(u.Tx, name)
	switch {
	case outcome == "":
		return usage
	case err != nil, job.Channel != scope && job.User != scope && (!at.DM || !call.IsAdmin):
		return fmt.Sprintf("There is no job named %.80q here.", name)
	case job.User != at.User && !call.IsAdmin:
		return fmt.Sprintf("Only %s and this channel's admins may change %s.", job.User, name)
	}
	if err := s.applyOperation(u, s.Rules.Cached(), operation, job, at); err != nil {
		return fmt.Sprintf("Nothing changed: %s.", err)
	}
	return fmt.Sprintf("The job %s is %s.", name, outcome)
}

func formatListing(jobs []state.Job) string {
	var listing strings.Builder
	for i, job := range jobs {
		line := fmt.Sprintf("%s – %s, for %s in %s: %s\n", job.Name, format.TruncateRunes(DescribeTimes(job), 100), job.User, job.Channel, DescribeState(job))
		if listing.Len()+len(line) > maxListingBytes {
			listing.WriteString("For more: !schedules after " + jobs[i-1].Name)
			break
		}
		listing.WriteString(line)
	}
	return cmp.Or(strings.TrimSpace(listing.String()), "No job is scheduled here.")
}

// DescribeTimes returns the cron expression of job with its zone, or "once".
func DescribeTimes(job state.Job) string {
	if job.Cron == "" {
		return "once"
	}
	return "`" + job.Cron + "` " + job.Zone
}

// DescribeState returns when job runs next, or why it does not.
func DescribeState(job state.Job) string {
	if job.NextAt.IsZero() {
		return cmp.Or(job.PauseReason, "no further run")
	}
	return "next " + FormatTime(job, job.NextAt)
}
