package postern

import (
	"context"
	"time"

	"github.com/postern/postern/internal/replies"
	"github.com/postern/postern/internal/schedule"
	"github.com/postern/postern/internal/state"
)

// NothingToReport, as the last line of a reply in the run of a [Job], keeps that reply from being posted.
const NothingToReport = replies.NothingToReport

var (
	// ErrUnknownJob means that no job has the given name.
	ErrUnknownJob = schedule.ErrNotFound
	// ErrInvalidJob matches every error about a field of a new [Job].
	ErrInvalidJob = schedule.ErrInvalid
)

// programActor is the journal's user for a change that a program makes.
const programActor = "program"

// A Job is a prompt that the agent receives on a schedule.
type Job struct {
	// Name is unique in the home: up to 64 lower-case letters, digits, "-" and "_".
	Name string `json:"name"`
	// Prompt is the Text of each turn, of at most 16 KiB.
	Prompt string `json:"prompt"`
	// Cron has five fields, or is a descriptor such as "@daily". Set either Cron or At.
	Cron string `json:"cron,omitempty"`
	// At is the time of a single run. The job is removed once that run has succeeded.
	At time.Time `json:"at,omitzero"`
	// Zone is an IANA name. Cron requires one; with At, empty means UTC.
	Zone string `json:"zone"`
	// Channel is the id of a channel in postTo.
	Channel string `json:"channel"`
	// User is the id of the person with whose rights the job runs, who must be admitted in Channel.
	User string `json:"user"`
	// Agent names one of several agents. Empty means the channel's default.
	Agent string `json:"agent,omitempty"`
}

// JobStatus is a stored [Job] with its state.
type JobStatus struct {
	Job
	// NextRuns holds up to three due times, in the job's zone. It is empty while the job is paused.
	NextRuns []time.Time `json:"nextRuns"`
	// PauseReason is empty unless the job is paused.
	PauseReason string `json:"pauseReason,omitempty"`
	// LastDue is the due time of the latest run, or zero.
	LastDue time.Time `json:"lastDue,omitzero"`
	// FailureCount counts the consecutive failed runs, and LastError describes the latest.
	FailureCount int    `json:"failureCount"`
	LastError    string `json:"lastError,omitempty"`
	// CreatedBy is a user's id, "operator:NAME" or "program".
	CreatedBy string `json:"createdBy"`
}

// A JobQuery selects jobs. The zero value selects all.
type JobQuery struct {
	// Scope is the id of the jobs' user or of their channel.
	Scope string `json:"scope,omitempty"`
	// After excludes the names up to and including it.
	After string `json:"after,omitempty"`
	// Limit is the maximum number of jobs. Zero means no limit.
	Limit int `json:"limit,omitempty" range:"0 1000000"`
}

// A Firing is one run of a [Job].
type Firing struct {
	// Job is the job's name.
	Job string
	// Due is the time for which the run was scheduled.
	Due time.Time
	// Late reports whether the run began over a minute after Due.
	Late bool
}

func convertFiring(message state.InboxMessage) *Firing {
	if message.Firing == nil {
		return nil
	}
	return &Firing{Job: message.Address.Schedule, Due: message.Firing.DueAt, Late: message.Firing.IsLate}
}

func (j Job) toStored() state.Job {
	return state.Job{Name: j.Name, Prompt: j.Prompt, Cron: j.Cron, At: j.At, Zone: j.Zone, Channel: j.Channel, User: j.User, Agent: j.Agent}
}

// Schedules manages the jobs of a home. They fire while any bridge with an agent runs on that home.
type Schedules struct {
	bridge *Bridge
	actor  string
}

// Schedules returns the home's jobs. Its methods work without [Bridge.Run], and do not call Slack.
func (b *Bridge) Schedules() Schedules { return Schedules{b, programActor} }

// WithActor returns a copy of s whose changes are journaled under actor, whose rights the caller has checked.
func (s Schedules) WithActor(actor string) Schedules { s.actor = actor; return s }

func (s Schedules) convertJob(j state.Job, err error) (JobStatus, error) {
	if err != nil {
		return JobStatus{}, err
	}
	prompt, _ := s.bridge.firewall.Redact(j.Prompt)
	return JobStatus{Job: Job{j.Name, prompt, j.Cron, j.At, j.Zone, j.Channel, j.User, j.Agent}, NextRuns: append([]time.Time{}, schedule.ListNextRuns(j)...),
		PauseReason: j.PauseReason, LastDue: j.LastDueAt, FailureCount: j.FailureCount, LastError: j.LastError, CreatedBy: j.CreatedBy}, nil
}

// Add stores a job. An error that matches [ErrInvalidJob] names the rejected value, or says that the name is in use.
func (s Schedules) Add(ctx context.Context, job Job) (JobStatus, error) {
	return s.convertJob(s.bridge.schedules.Add(ctx, job.toStored(), s.actor))
}

// Get returns the named job. Secrets in its prompt are redacted.
func (s Schedules) Get(ctx context.Context, name string) (JobStatus, error) {
	return s.convertJob(s.bridge.schedules.Get(ctx, name))
}

// List returns the jobs that q selects, in the order of their names.
func (s Schedules) List(ctx context.Context, q JobQuery) ([]JobStatus, error) {
	jobs, err := s.bridge.schedules.List(ctx, schedule.Query(q))
	statuses := make([]JobStatus, len(jobs))
	for i, job := range jobs {
		statuses[i], _ = s.convertJob(job, nil)
	}
	return statuses, err
}

// Run queues one additional run now, even of a paused job. It fails while a run is unfinished.
func (s Schedules) Run(ctx context.Context, name string) error {
	return s.bridge.schedules.Apply(ctx, schedule.RunNow, name, s.actor)
}

// Pause prevents further runs. A run that has begun continues.
func (s Schedules) Pause(ctx context.Context, name string) error {
	return s.bridge.schedules.Apply(ctx, schedule.Pause, name, s.actor)
}

// Resume continues a paused job from its next due time.
func (s Schedules) Resume(ctx context.Context, name string) error {
	return s.bridge.schedules.Apply(ctx, schedule.Resume, name, s.actor)
}

// Remove deletes a job. A run that has begun continues.
func (s Schedules) Remove(ctx context.Context, name string) error {
	return s.bridge.schedules.Apply(ctx, schedule.Remove, name, s.actor)
}

// AddJob stores a job on the agent's request, once the policy or a person has allowed the action
// [policy.ToolSchedule]. Its card shows the prompt and the next three run times. The job's User
// and Agent are overwritten with the thread's, and an empty Channel means the thread's.
// It returns [ErrDenied] for a denial, and otherwise fails as [Schedules.Add] does.
func (t *Thread) AddJob(ctx context.Context, job Job) (JobStatus, error) {
	if err := t.handle.CheckUsable(); err != nil {
		return JobStatus{}, err
	}
	return t.bridge.Schedules().convertJob(t.bridge.schedules.AddFromThread(ctx, t.handle, job.toStored()))
}
