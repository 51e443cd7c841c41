package schedule

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
)

const (
	// lateThreshold is the delay beyond which a run says that it is late.
	lateThreshold = time.Minute
	// overlapRecheckInterval is how often a due job is checked for a run that was dropped from the inbox.
	overlapRecheckInterval = time.Minute
	// clockCorrectionThreshold is the backward step of the clock beyond which all jobs are planned again.
	clockCorrectionThreshold = 3 * time.Hour
	maxConsecutiveFailures   = 3
)

// ErrWithdrawn means that a queued run's job was paused or removed.
var ErrWithdrawn = errors.New("the job was paused or removed")

// A RejectedError means that a run may not begin. It counts as a failure of the job.
type RejectedError struct{ error }

// FireDueJobs queues one run of each job that is due and has no unfinished run.
// It commits nothing if none is due. Any number of processes may call it concurrently.
func (s *Service) FireDueJobs(ctx context.Context) error {
	for {
		var isDue, needsPlan bool
		if err := s.Txn.DB.View(ctx, func(tx *sqlstore.Tx) error {
			isDue, needsPlan = len(s.listDue(tx, 1)) > 0, s.isClockCorrected(tx)
			return nil
		}); err != nil || !isDue && !needsPlan {
			return err
		}
		if err := s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
			if s.isClockCorrected(u.Tx) {
				s.replanJobs(u.Tx)
			}
			for _, record := range s.listDue(u.Tx, pageSize) {
				job, _ := state.Jobs.Get(u.Tx, record.Value)
				s.fireJob(u, job)
			}
			return nil
		}); err != nil {
			return err
		}
	}
}

func (s *Service) listDue(tx *sqlstore.Tx, limit int) []sqlstore.Record[string] {
	records, end := state.JobsByCheckTime.ListPage(tx, "", "", limit), formatIndexKey(s.GetTime(tx).Add(time.Microsecond), "")
	for len(records) > 0 && records[len(records)-1].Key >= end {
		records = records[:len(records)-1]
	}
	return records
}

func (s *Service) isClockCorrected(tx *sqlstore.Tx) bool {
	plannedAt, _ := state.JobClocks.Get(tx, "")
	return plannedAt.Sub(s.GetTime(tx)) > clockCorrectionThreshold
}

// replanJobs undoes the effect of a clock that was far ahead, which would suspend every job until
// that time. The keys in the inbox keep a due time that has fired from firing again.
func (s *Service) replanJobs(tx *sqlstore.Tx) {
	now := s.GetTime(tx)
	for _, record := range state.Jobs.List(tx, "") {
		if job := record.Value; job.Cron != "" && job.NextAt.After(now) {
			job.NextAt = findNextDue(job, now)
			s.saveJob(tx, job, job.NextAt)
		} else if job.CheckAt.After(job.NextAt) {
			s.saveJob(tx, job, job.NextAt)
		}
	}
	state.JobClocks.Set(tx, "", now, 0)
}

func isRunning(tx *sqlstore.Tx, job state.Job) bool {
	if job.RunningTurn == "" {
		return false
	}
	item, _ := tx.Queue(state.InboxQueue).Get(job.RunningTurn)
	return item.State == outbox.Pending || item.State == outbox.Active
}

// fireJob queues the latest due time of job, and advances it in the index.
func (s *Service) fireJob(u *txn.UnitOfWork, job state.Job) {
	now, dueAt := s.GetTime(u.Tx), job.NextAt
	if isRunning(u.Tx, job) {
		s.saveJob(u.Tx, job, now.Add(overlapRecheckInterval))
		return
	}
	if t, err := parseTimetable(job.Cron, job.Zone); err == nil {
		dueAt = t.findLatest(dueAt, now)
	}
	if restore, _ := state.Restores.Get(u.Tx, ""); dueAt.Before(restore.Time) {
		job.LastError = "the run that was due " + FormatTime(job, dueAt) + " was skipped, since it may have run before Postern was restored"
		u.Record(newJobEntry(job, state.Address{}, "skipped", job.LastError))
		s.Delivery.NotifyUser(u, job.User, "schedule.skipped/"+job.ID+"/"+state.FormatSlackTS(dueAt),
			"Your scheduled job `%s`: %s. If it did not, ask an operator for `postern schedule run %[1]s`.", job.Name, job.LastError)
	} else {
		s.enqueueRun(u, &job, state.Firing{DueAt: dueAt})
	}
	job.NextAt = findNextDue(job, dueAt)
	s.saveJob(u.Tx, job, job.NextAt)
}

// enqueueRun adds a run to the inbox, unless its key is there. The caller saves job.
func (s *Service) enqueueRun(u *txn.UnitOfWork, job *state.Job, firing state.Firing) {
	firing.JobID = job.ID
	address := state.Address{Channel: job.Channel, Root: state.FormatPlaceholderRoot(job.Name, firing.DueAt), User: job.User, Agent: job.Agent, Schedule: job.Name}
	address.Turn = state.TurnID(address.Channel, address.Root)
	if _, hasFired := u.Inbox().Get(address.Turn); hasFired {
		return
	}
	message := state.InboxMessage{Address: address, Sender: gate.Message{Channel: job.Channel, User: job.User, Mention: true},
		Text: job.Prompt, ReceivedAt: u.Now().UnixMicro(), Firing: &firing}
	session := s.Rules.Cached().SessionOf(address)
	s.saveThread(u.Tx, *job, message, session)
	u.Inbox().Put("", outbox.Message{Lane: session, Key: address.Turn, Body: state.Encode(message)})
	u.RecordAdmission(newJobEntry(*job, address, "fired", "due "+FormatTime(*job, firing.DueAt)))
	u.OnCommit(s.WakeInbox)
	job.RunningTurn, job.LastDueAt = address.Turn, firing.DueAt
}

// saveThread stores the deferred thread of a run, unless it is open.
func (s *Service) saveThread(tx *sqlstore.Tx, job state.Job, message state.InboxMessage, session string) {
	if _, isOpen := state.ResolveRoot(tx, message.Address); isOpen {
		return
	}
	header := s.Delivery.FormatNotice("Scheduled job `%s` for %s, due %s.", job.Name, delivery.FormatMentions(job.User), FormatTime(job, message.Firing.DueAt))
	if message.Firing.IsLate {
		header += " This run is " + format.Duration(s.GetTime(tx).Sub(message.Firing.DueAt)) + " late."
	}
	thread := state.Thread{Address: message.Address, Session: session, Sender: message.Sender, StartedAt: tx.Now(), ActiveAt: tx.Now()}
	state.DeferredThreads.Set(tx, message.Address.Partition(), state.DeferredThread{Thread: thread, Header: header}, state.KeyRetention)
}

// BeginRun checks a claimed firing against its job and its user's current rights, and returns the
// message with that user's current metadata. The error is ErrWithdrawn or a RejectedError if the
// run must end. After any other error it is to be tried again.
func (s *Service) BeginRun(ctx context.Context, claim *outbox.Claim, message state.InboxMessage) (state.InboxMessage, error) {
	address, firing, rules := message.Address, *message.Firing, s.Rules.Current()
	sender, err := s.Slack.LookupSender(ctx, address.Channel, address.User)
	if slackio.IsPermanent(err) {
		return message, RejectedError{fmt.Errorf("cannot look up the channel %s: %w", address.Channel, err)}
	} else if err != nil {
		return message, err
	}
	sender.Mention = true
	checked := message
	checked.Sender, checked.Firing = sender, &firing
	err = s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
		if err := u.CheckLease(claim.Lease); err != nil {
			return err
		}
		job, _ := state.Jobs.Get(u.Tx, address.Schedule)
		// A run that has begun before, such as one that a person retries, outlasts a pause.
		if job.ID != firing.JobID || job.PauseReason != "" && !firing.IsManual && job.RunningTurn == claim.Key && claim.Note == "" && !claim.CutOff {
			return ErrWithdrawn
		}
		if err := s.checkRights(rules, job, sender); err != nil {
			return RejectedError{err}
		}
		if job.RunningTurn != claim.Key {
			if isRunning(u.Tx, job) {
				return fmt.Errorf("another run of the job %q is unfinished", job.Name)
			}
			job.RunningTurn = claim.Key
			s.saveJob(u.Tx, job, job.CheckAt)
		}
		if firing.IsLate = s.GetTime(u.Tx).Sub(firing.DueAt) > lateThreshold; firing.IsLate || sender != message.Sender {
			s.saveThread(u.Tx, job, checked, claim.Lane)
		}
		return nil
	})
	if err != nil {
		return message, err
	}
	return checked, nil
}

// A Result is how a run ended.
type Result int

// The values of Result.
const (
	Cancelled Result = iota // it was stopped or withdrawn
	Succeeded
	Failed
)

// EndRun stores the result of a firing, and lets the next one begin. reason describes a failure.
func (s *Service) EndRun(u *txn.UnitOfWork, message state.InboxMessage, result Result, reason string) {
	address := message.Address
	job, _ := state.Jobs.Get(u.Tx, address.Schedule)
	if job.ID != message.Firing.JobID {
		return
	}
	if job.RunningTurn == address.Turn {
		job.RunningTurn = ""
	}
	isCounted := job.LastTurn == address.Turn && job.LastError != ""
	switch job.LastTurn = address.Turn; {
	case result == Succeeded && job.Cron == "" && job.NextAt.IsZero() && job.PauseReason == "":
		s.removeJob(u, job, address, "its single run has ended")
		return
	case result == Succeeded:
		job.FailureCount, job.LastError = 0, ""
	case result == Failed && !isCounted:
		job.FailureCount, job.LastError = job.FailureCount+1, reason
		key := "schedule/" + address.Turn
		if job.Cron == "" {
			s.Delivery.NotifyUser(u, job.User, key, "Your scheduled job `%s` failed: %s", job.Name, reason)
		} else if job.FailureCount >= maxConsecutiveFailures && job.PauseReason == "" {
			s.Delivery.NotifyUser(u, job.User, key, "Your scheduled job `%s` is paused after %d failures in a row. The last was: %s\n`!schedules resume %[1]s` in <#%[4]s> starts it again.",
				job.Name, job.FailureCount, reason, job.Channel)
			s.pauseJob(u, job, address, fmt.Sprintf("paused after %d failures in a row", job.FailureCount))
			return
		}
	}
	s.saveJob(u.Tx, job, job.NextAt)
}
