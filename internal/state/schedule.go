package state

import (
	"strings"
	"time"

	"github.com/postern/postern/internal/sqlstore"
)

// The tables of scheduled jobs.
const (
	Jobs            sqlstore.Records[Job]            = "job"           // by name
	JobsByCheckTime sqlstore.Records[string]         = "job.due"       // names, by Job.CheckAt and name
	JobsByScope     sqlstore.Records[string]         = "job.scope"     // names, by user or channel and name
	JobClocks       sqlstore.Records[time.Time]      = "job.clock"     // the latest time at which a job was planned, under the empty key
	RemovedJobs     sqlstore.Records[RemovedJob]     = "job.removed"   // by name
	DeferredThreads sqlstore.Records[DeferredThread] = "job.thread"    // by the Address.Partition with the placeholder root
	DirectNotices   sqlstore.Records[DirectNotice]   = "notice.direct" // by key in the outbox
)

// A Job is a prompt that runs at the times of Cron, or once at At.
type Job struct {
	Name    string    `json:"name"`
	Prompt  string    `json:"prompt"`
	Cron    string    `json:"cron,omitempty"`
	At      time.Time `json:"at,omitzero"`
	Zone    string    `json:"zone"`
	Channel string    `json:"channel"`
	User    string    `json:"user"`
	Agent   string    `json:"agent,omitempty"`

	// ID distinguishes the job from an earlier one with the same name.
	ID        string `json:"id"`
	CreatedBy string `json:"createdBy"`
	// NextAt is the earliest due time that has not fired. It is zero if there is none, or if the job is paused.
	NextAt time.Time `json:"nextAt,omitzero"`
	// CheckAt is the job's position in JobsByCheckTime: NextAt, or later while a run is unfinished.
	CheckAt     time.Time `json:"checkAt,omitzero"`
	PauseReason string    `json:"pauseReason,omitempty"` // empty unless the job is paused
	// RunningTurn is the inbox key of the run that excludes all others while its item is pending or active.
	RunningTurn  string    `json:"runningTurn,omitempty"`
	LastTurn     string    `json:"lastTurn,omitempty"` // of the last run that ended
	LastDueAt    time.Time `json:"lastDueAt,omitzero"`
	LastError    string    `json:"lastError,omitempty"`
	FailureCount int       `json:"failureCount,omitzero"` // of consecutive runs
}

// A RemovedJob is kept for a job that rules named when it was removed.
type RemovedJob struct {
	// Digest covers the job's prompt, channel, user and agent.
	Digest  string   `json:"digest"`
	RuleIDs []string `json:"ruleIds"`
}

// A Firing marks an InboxMessage as one run of the job in its Address.Schedule.
type Firing struct {
	JobID string    `json:"job"`
	DueAt time.Time `json:"dueAt"`
	// IsManual means that an operator started the run, which a pause does not prevent.
	IsManual bool `json:"manual,omitzero"`
	// IsLate is set when the run begins.
	IsLate bool `json:"late,omitzero"`
}

const placeholderRootPrefix = "job-"

// FormatPlaceholderRoot returns the Address.Root of a run of a job. It stands for the ts of a
// message that is posted only if the run writes something.
func FormatPlaceholderRoot(job string, dueAt time.Time) string {
	return placeholderRootPrefix + job + "-" + FormatSlackTS(dueAt)
}

// IsPlaceholderRoot reports whether root came from FormatPlaceholderRoot.
func IsPlaceholderRoot(root string) bool { return strings.HasPrefix(root, placeholderRootPrefix) }

// GetRootTime returns the due time of a placeholder root as a Slack timestamp, and any other root as it is.
func GetRootTime(root string) string {
	if IsPlaceholderRoot(root) {
		return root[strings.LastIndexByte(root, '-')+1:]
	}
	return root
}

// A DeferredThread is a conversation with a placeholder root.
type DeferredThread struct {
	Thread Thread `json:"thread"`
	// Header is the text of the thread's first message, in Slack's notation.
	Header string `json:"header"`
	// RootTS is the ts of that message. It is empty until the message is delivered.
	RootTS string `json:"rootTs,omitempty"`
}

// ResolveRoot returns a with the ts of its thread in place of a placeholder root.
// exists is false if that thread has not been opened.
func ResolveRoot(tx *sqlstore.Tx, a Address) (resolved Address, exists bool) {
	if !IsPlaceholderRoot(a.Root) {
		return a, true
	}
	deferred, _ := DeferredThreads.Get(tx, a.Partition())
	a.Root = deferred.RootTS
	return a, a.Root != ""
}

// FindPlaceholderAddress is the inverse of ResolveRoot. It returns a itself unless a job opened the thread.
func FindPlaceholderAddress(tx *sqlstore.Tx, a Address) Address {
	if a.Root != "" && a.Turn != TurnID(a.Channel, a.Root) {
		if thread, _ := Threads.Get(tx, a.Partition()); thread.PlaceholderRoot != "" {
			a.Root = thread.PlaceholderRoot
		}
	}
	return a
}

// A DirectNotice waits for the id of its user's DM channel.
type DirectNotice struct {
	User string `json:"user"`
	Text string `json:"text"` // in Slack's notation
}
