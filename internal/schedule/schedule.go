// Package schedule stores jobs, and turns each due time into one item of the inbox.
//
// No job is held in memory: an index in the store orders them by due time.
package schedule

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
)

const (
	// MaxPromptBytes is the size limit of a job's prompt.
	MaxPromptBytes = 16 << 10
	maxNameBytes   = 64
	// maxYear keeps a due time within the width of the index's keys.
	maxYear = 9999
	// previewCount is the number of due times that a card shows.
	previewCount = 3
	// pageSize is the number of jobs that one transaction reads or fires.
	pageSize = 200
)

// ErrNotFound means that no job has the given name.
var ErrNotFound = errors.New("there is no such job")

// ErrInvalid matches, with errors.Is, every error about a field of a new job.
var ErrInvalid = errors.New("invalid job")

type validationError struct{ error }

func (validationError) Is(target error) bool { return target == ErrInvalid }

// Slack is the part of *slackio.Client that schedules use.
type Slack interface {
	LookupSender(ctx context.Context, channel, user string) (gate.Message, error)
}

// A Service manages the jobs of a home. All fields are required.
type Service struct {
	Txn       *txn.Manager
	Delivery  *delivery.Service
	Approvals *approvals.Service
	Slack     Slack
	Rules     config.Source
	// GetTime returns the time that all hosts share: (*sqlstore.Tx).Now.
	GetTime func(*sqlstore.Tx) time.Time
	// CheckAgent returns an error if the named agent cannot serve channel. name is not empty.
	CheckAgent func(name, channel string) error
	// WakeInbox makes the inbox's worker poll now.
	WakeInbox func()
}

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)

// CheckName returns an error if no job can have that name.
func CheckName(name string) error {
	if len(name) > maxNameBytes || !namePattern.MatchString(name) {
		return fmt.Errorf(`invalid job name %.80q: expected up to %d lower-case letters, digits, "-" and "_"`, name, maxNameBytes)
	}
	return nil
}

// normalizeJob validates the fields of a new job, and returns it with canonical ids and its first due time.
func (s *Service) normalizeJob(rules *config.Rules, job state.Job, now time.Time) (_ state.Job, err error) {
	defer func() {
		if err != nil {
			err = validationError{err}
		}
	}()
	switch err := CheckName(job.Name); {
	case err != nil:
		return job, err
	case strings.TrimSpace(job.Prompt) == "" || len(job.Prompt) > MaxPromptBytes || !utf8.ValidString(job.Prompt):
		return job, fmt.Errorf("invalid prompt of %d bytes: expected UTF-8 text of at most %d KiB", len(job.Prompt), MaxPromptBytes>>10)
	case (job.Cron == "") == job.At.IsZero():
		return job, errors.New("a job needs either a cron expression or a single time")
	}
	if job.Channel, err = jsonc.ID(jsonc.Channel, job.Channel); err != nil {
		return job, fmt.Errorf("invalid channel: %w", err)
	}
	if job.User, err = jsonc.ID(jsonc.User, job.User); err != nil {
		return job, fmt.Errorf("invalid user: %w", err)
	}
	if job.Agent = strings.ToLower(strings.TrimSpace(job.Agent)); job.Cron != "" {
		_, err = parseTimetable(job.Cron, job.Zone)
		job.Cron = strings.Join(strings.Fields(job.Cron), " ")
	} else if job.Zone = cmp.Or(job.Zone, "UTC"); !job.At.After(now) || job.At.UTC().Year() > maxYear {
		err = fmt.Errorf("the time %s is not between now and the year %d", job.At.Format(time.RFC3339), maxYear)
	} else {
		_, err = loadZone(job.Zone)
		job.At = job.At.UTC().Add(time.Microsecond - 1).Truncate(time.Microsecond)
	}
	if err == nil {
		err = s.checkRights(rules, job, gate.Message{Channel: job.Channel, User: job.User})
	}
	if err == nil {
		job.NextAt = findNextDue(job, now)
	}
	return job, err
}

// checkRights returns why job may not run for sender under rules, or nil.
func (s *Service) checkRights(rules *config.Rules, job state.Job, sender gate.Message) error {
	if !s.Delivery.CanPost(rules, job.Channel) {
		return fmt.Errorf(`the channel %q is not in "postTo" in access.json`, job.Channel)
	}
	sender.Mention = true
	if d := rules.Admit(sender); d.Verdict != gate.Admit {
		return fmt.Errorf("the user %q is not admitted in the channel %q: %s", job.User, job.Channel, audit.ExplainReason(string(d.Reason)))
	}
	if job.Agent != "" {
		return s.CheckAgent(job.Agent, job.Channel)
	}
	return nil
}

// findNextDue returns the first due time of job strictly after the given time, or the zero time.
func findNextDue(job state.Job, after time.Time) time.Time {
	if job.Cron == "" && job.At.After(after) {
		return job.At
	}
	if t, err := parseTimetable(job.Cron, job.Zone); err == nil {
		return t.findNext(after)
	}
	return time.Time{}
}

// ListNextRuns returns up to three due times of job, from its NextAt on, in its zone.
func ListNextRuns(job state.Job) (dueTimes []time.Time) {
	for due := job.NextAt; !due.IsZero() && len(dueTimes) < previewCount; due = findNextDue(job, due) {
		dueTimes = append(dueTimes, convertToZone(job, due))
	}
	return dueTimes
}

func convertToZone(job state.Job, t time.Time) time.Time {
	zone, _ := loadZone(job.Zone) // it was validated
	return t.In(cmp.Or(zone, time.UTC))
}

// FormatTime returns t in the zone of job, for people.
func FormatTime(job state.Job, t time.Time) string {
	return convertToZone(job, t).Format("Mon 2006-01-02 15:04 MST")
}

// ParseTime parses RFC 3339, or a date and time without an offset in the named zone. Empty text yields the zero time.
func ParseTime(text, zoneName string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, text); err == nil || text == "" {
		return t, nil
	}
	for _, layout := range []string{"2006-01-02 15:04", "2006-01-02 15:04:05"} {
		if wall, err := time.Parse(layout, strings.Replace(text, "T", " ", 1)); err == nil {
			zone, err := loadZone(zoneName)
			if err != nil {
				return time.Time{}, validationError{err}
			}
			return timetable{zone: zone}.convertWallTime(wall), nil
		}
	}
	return time.Time{}, validationError{fmt.Errorf(`invalid time %.80q: expected "2030-01-31 09:00" with a zone, or RFC 3339`, text)}
}

// prepareJob returns a new job as it would be stored now.
func (s *Service) prepareJob(ctx context.Context, job state.Job) (state.Job, error) {
	now, err := state.View(ctx, s.Txn.DB, s.GetTime)
	if err != nil {
		return job, err
	}
	job.ID = rand.Text()[:12]
	if job, err = s.normalizeJob(s.Rules.Current(), job, now); err != nil {
		return job, err
	}
	return job, s.Txn.DB.View(ctx, func(tx *sqlstore.Tx) error { return s.checkNameUnused(tx, job) })
}

// checkNameUnused returns an error if a job has job's name, or if job would inherit the rules of a different, removed job.
func (s *Service) checkNameUnused(tx *sqlstore.Tx, job state.Job) error {
	if _, err := loadJob(tx, job.Name); err == nil {
		return validationError{fmt.Errorf("a job named %q exists; remove it, or choose another name", job.Name)}
	}
	if removed, ok := state.RemovedJobs.Get(tx, job.Name); ok && removed.Digest != computeDigest(job) {
		for _, id := range s.listRuleIDs(job.Name) {
			if slices.Contains(removed.RuleIDs, id) {
				return validationError{fmt.Errorf("the rule %q was written for a removed job named %q; choose another name, delete the rule, or change its id to apply it to the new job", id, job.Name)}
			}
		}
	}
	return nil
}

// computeDigest returns the value of state.RemovedJob.Digest.
func computeDigest(job state.Job) string {
	return state.Digest(state.Encode([]string{job.Prompt, job.Channel, job.User, job.Agent}))
}

// listRuleIDs returns the ids of the rules that match a job by its name.
func (s *Service) listRuleIDs(name string) (ids []string) {
	for _, rule := range s.Rules.Cached().Policy.Rules() {
		if strings.EqualFold(strings.TrimSpace(rule.Match.Schedule), name) {
			ids = append(ids, rule.ID)
		}
	}
	return ids
}

// Add stores a job, of which only the fields up to Agent are read. actor is journaled.
func (s *Service) Add(ctx context.Context, job state.Job, actor string) (state.Job, error) {
	job.CreatedBy = actor
	job, err := s.prepareJob(ctx, job)
	if err != nil {
		return state.Job{}, err
	}
	return job, s.Txn.Run(ctx, func(u *txn.UnitOfWork) error { return s.insertJob(u, job, state.Address{User: actor}) })
}

// AddFromThread is Add for an agent: the job runs for the thread's user and agent, and is an action that the policy decides.
func (s *Service) AddFromThread(ctx context.Context, thread approvals.Thread, job state.Job) (state.Job, error) {
	from := thread.Address()
	if thread.Sender().Bot != "" {
		return state.Job{}, fmt.Errorf("%w: a job runs for a person, and %s is a bot", approvals.ErrDenied, from.User)
	}
	job.Channel, job.User, job.Agent, job.CreatedBy = cmp.Or(job.Channel, from.Channel), from.User, from.Agent, from.User
	job, err := s.prepareJob(ctx, job)
	if err != nil {
		return state.Job{}, err
	}
	action := newAction(job)
	if err := s.Approvals.AuthorizeInThread(ctx, thread, action); err != nil {
		return state.Job{}, err
	}
	outcome := "completed"
	if err = thread.Write(ctx, func(u *txn.UnitOfWork) error { return s.insertJob(u, job, from) }); err != nil {
		outcome = "failed"
	}
	s.Approvals.RecordOutcome(thread, action, outcome)
	return job, err
}

// newAction returns what an approval of job binds, and what its card shows.
func newAction(job state.Job) policy.Action {
	var nextRuns []any
	for _, due := range ListNextRuns(job) {
		nextRuns = append(nextRuns, FormatTime(job, due))
	}
	args := map[string]any{"name": job.Name, "zone": job.Zone, "channel": job.Channel, "next_runs": nextRuns}
	if job.Cron != "" {
		args["cron"] = job.Cron
	} else {
		args["at"] = job.At.Format(time.RFC3339Nano)
	}
	return policy.Action{Tool: policy.ToolSchedule, Args: args, Text: job.Prompt}
}

func (s *Service) insertJob(u *txn.UnitOfWork, job state.Job, by state.Address) error {
	if err := s.checkNameUnused(u.Tx, job); err != nil {
		return err
	}
	state.RemovedJobs.Delete(u.Tx, job.Name)
	for _, scope := range []string{job.User, job.Channel} {
		state.JobsByScope.Set(u.Tx, scope+"/"+job.Name, job.Name, 0)
	}
	s.saveJob(u.Tx, job, job.NextAt)
	entry := newJobEntry(job, by, "added", "")
	entry.Data.Digest = state.Digest([]byte(job.Prompt))
	entry.Data.Reason = fmt.Sprintf("%s, %s, in %s for %s", cmp.Or(job.Cron, job.At.Format(time.RFC3339)), job.Zone, job.Channel, job.User)
	u.Record(entry)
	return nil
}

func newJobEntry(job state.Job, by state.Address, outcome, reason string) txn.Entry {
	return txn.NewEntry(audit.Schedule, by, audit.Data{Name: job.Name, Outcome: outcome, Reason: reason})
}

func loadJob(tx *sqlstore.Tx, name string) (state.Job, error) {
	if CheckName(name) == nil {
		if job, exists := state.Jobs.Get(tx, name); exists {
			return job, nil
		}
	}
	return state.Job{}, fmt.Errorf("%w: %.80q", ErrNotFound, name)
}

func formatIndexKey(checkAt time.Time, name string) string {
	return fmt.Sprintf("%018d/%s", checkAt.UnixMicro(), name)
}

// saveJob stores job, and moves it to checkAt in the index. The zero checkAt removes it from there.
func (s *Service) saveJob(tx *sqlstore.Tx, job state.Job, checkAt time.Time) {
	if !job.CheckAt.Equal(checkAt) {
		if !job.CheckAt.IsZero() {
			state.JobsByCheckTime.Delete(tx, formatIndexKey(job.CheckAt, job.Name))
		}
		if !checkAt.IsZero() {
			state.JobsByCheckTime.Set(tx, formatIndexKey(checkAt, job.Name), job.Name, 0)
		}
	}
	job.CheckAt = checkAt
	state.Jobs.Set(tx, job.Name, job, 0)
	if plannedAt, _ := state.JobClocks.Get(tx, ""); s.GetTime(tx).After(plannedAt) {
		state.JobClocks.Set(tx, "", s.GetTime(tx), 0)
	}
}

// Get returns the named job, or an error that wraps ErrNotFound.
func (s *Service) Get(ctx context.Context, name string) (job state.Job, err error) {
	err = s.Txn.DB.View(ctx, func(tx *sqlstore.Tx) (err error) { job, err = loadJob(tx, name); return err })
	return job, err
}

// A Query selects jobs. The zero value selects all.
type Query struct {
	// Scope is the id of the jobs' user or of their channel.
	Scope string
	// After excludes the names up to and including it.
	After string
	// Limit is the maximum number of jobs. Zero means no limit.
	Limit int
}

// List returns the jobs that q selects, in the order of their names.
func (s *Service) List(ctx context.Context, q Query) (jobs []state.Job, err error) {
	for {
		page := Query{q.Scope, q.After, pageSize}
		if q.Limit > 0 {
			page.Limit = min(pageSize, q.Limit-len(jobs))
		}
		found, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) []state.Job { return listPage(tx, page) })
		if jobs = append(jobs, found...); err != nil || len(found) < page.Limit || len(jobs) == q.Limit {
			return jobs, err
		}
		q.After = found[len(found)-1].Name
	}
}

// listPage is List in one transaction. q.Limit must be positive.
func listPage(tx *sqlstore.Tx, q Query) (jobs []state.Job) {
	if q.Scope == "" {
		for _, record := range state.Jobs.ListPage(tx, "", q.After, q.Limit) {
			jobs = append(jobs, record.Value)
		}
		return jobs
	}
	for _, record := range state.JobsByScope.ListPage(tx, q.Scope+"/", q.Scope+"/"+q.After, q.Limit) {
		job, _ := state.Jobs.Get(tx, record.Value)
		jobs = append(jobs, job)
	}
	return jobs
}

// An Operation changes an existing job.
type Operation string

// The values of Operation.
const (
	Pause  Operation = "pause"
	Resume Operation = "resume"
	Remove Operation = "remove"
	RunNow Operation = "run"
)

// Apply performs an operation on the named job. actor is journaled; the caller has checked its rights.
func (s *Service) Apply(ctx context.Context, operation Operation, name, actor string) error {
	rules := s.Rules.Current()
	return s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		job, err := loadJob(u.Tx, name)
		if err != nil {
			return err
		}
		return s.applyOperation(u, rules, operation, job, state.Address{User: actor})
	})
}

// applyOperation changes nothing if it returns an error.
func (s *Service) applyOperation(u *txn.UnitOfWork, rules *config.Rules, operation Operation, job state.Job, by state.Address) error {
	switch operation {
	case Pause:
		u.AllowJournalFailure()
		s.pauseJob(u, job, by, "paused by "+by.User)
		return nil
	case Remove:
		u.AllowJournalFailure()
		s.removeJob(u, job, by, "")
		return nil
	}
	if err := s.checkRights(rules, job, gate.Message{Channel: job.Channel, User: job.User}); err != nil {
		return err
	}
	now := s.GetTime(u.Tx)
	if operation == RunNow {
		if isRunning(u.Tx, job) {
			return fmt.Errorf("the job %q has an unfinished run", job.Name)
		}
		u.Record(newJobEntry(job, by, "started", ""))
		s.enqueueRun(u, &job, state.Firing{DueAt: now, IsManual: true})
		s.saveJob(u.Tx, job, job.CheckAt)
		return nil
	}
	if job.PauseReason == "" {
		return nil
	}
	if job.NextAt = findNextDue(job, now); job.NextAt.IsZero() {
		return fmt.Errorf("the time of the job %q has passed; run it or remove it", job.Name)
	}
	job.PauseReason, job.FailureCount = "", 0
	s.saveJob(u.Tx, job, job.NextAt)
	u.Record(newJobEntry(job, by, "resumed", ""))
	return nil
}

func (s *Service) pauseJob(u *txn.UnitOfWork, job state.Job, by state.Address, reason string) {
	job.PauseReason, job.NextAt = reason, time.Time{}
	s.saveJob(u.Tx, job, time.Time{})
	u.Record(newJobEntry(job, by, "paused", reason))
}

func (s *Service) removeJob(u *txn.UnitOfWork, job state.Job, by state.Address, reason string) {
	s.saveJob(u.Tx, job, time.Time{})
	state.Jobs.Delete(u.Tx, job.Name)
	if ids := s.listRuleIDs(job.Name); len(ids) > 0 {
		state.RemovedJobs.Set(u.Tx, job.Name, state.RemovedJob{Digest: computeDigest(job), RuleIDs: ids}, 0)
	}
	for _, scope := range []string{job.User, job.Channel} {
		state.JobsByScope.Delete(u.Tx, scope+"/"+job.Name)
	}
	u.Record(newJobEntry(job, by, "removed", reason))
}
