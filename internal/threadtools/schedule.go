package threadtools

import (
	"context"
	"fmt"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/schedule"
)

// The name and description of the tool that creates a job.
const (
	ScheduleName        = "slack_schedule"
	ScheduleDescription = "Create a job that gives you a prompt on a cron schedule, or once, for the user who asked. A rule or a person must approve it. People list, pause and remove jobs with !schedules."
)

// A ScheduleRequest holds the arguments of AddJob.
type ScheduleRequest struct {
	Name    string `json:"name" jsonschema:"unique; lower-case letters, digits, - and _"`
	Prompt  string `json:"prompt" jsonschema:"complete instructions, since each run starts a new session"`
	Cron    string `json:"cron,omitempty" jsonschema:"five fields: minute hour day month weekday"`
	At      string `json:"at,omitempty" jsonschema:"instead of cron, one time in the zone, such as 2030-01-31 09:00"`
	Zone    string `json:"zone" jsonschema:"an IANA name such as Europe/Berlin; ask the user if you do not know it"`
	Channel string `json:"channel,omitempty" jsonschema:"the id of the channel for the results; without it, this one"`
}

// AddJob creates a job for t's user. It waits for as long as the job's card is open.
func (Tools) AddJob(ctx context.Context, t *postern.Thread, req ScheduleRequest) (any, error) {
	at, err := schedule.ParseTime(req.At, req.Zone)
	if err != nil {
		return nil, err
	}
	job, err := t.AddJob(ctx, postern.Job{Name: req.Name, Prompt: req.Prompt, Cron: req.Cron, At: at, Zone: req.Zone, Channel: req.Channel})
	return object{"name": job.Name, "channel": job.Channel, "next_runs": job.NextRuns}, err
}

// DescribeFiring returns the sentences that tell a model about the run of a job.
func DescribeFiring(firing *postern.Firing) string {
	text := fmt.Sprintf("This is the scheduled job %s, due %s.", firing.Job, firing.Due.UTC().Format(time.RFC3339))
	if firing.Late {
		text += " This run is late."
	}
	return text + " If there is nothing to report, answer only " + postern.NothingToReport + ", and nothing is posted."
}
