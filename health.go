package postern

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/intake"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
)

// Status is the health of a home, as one process sees it.
type Status struct {
	// Running reports whether this process is in [Bridge.Run].
	Running bool `json:"running"`
	// Connected reports whether this process has a socket to Slack.
	Connected bool `json:"connected"`
	// Sockets is the number of the Slack app's sockets, in all processes.
	Sockets int `json:"sockets"`
	// SocketLimitReached reports that this process works without a socket, since others hold all that Slack allows.
	SocketLimitReached bool `json:"spare"`
	// Processes is the number of processes that run on this home.
	Processes int `json:"processes"`
	// Inbox counts the turns that are not done, by state. A dead turn is quarantined.
	Inbox map[outbox.State]int `json:"inbox"`
	// Outbox counts the messages that are not delivered, by state.
	Outbox map[outbox.State]int `json:"outbox"`
	// Approvals is the number of open cards.
	Approvals int `json:"approvals"`
	// Problems describes each fault with its remediation. It is empty if the home is healthy.
	Problems []string `json:"problems"`
	// Blocked reports that one of the problems prevents all work.
	Blocked bool `json:"blocked"`
	// JournalLost reports that the journal lacks lines that it held.
	JournalLost bool `json:"journalLost"`
	// RestoreUnconfirmed reports that only the first owner is served, until an operator confirms the access rules.
	RestoreUnconfirmed bool `json:"restoreUnconfirmed"`
}

// Status returns the health of the home without calling Slack. It fails if the database cannot be read.
func (b *Bridge) Status(ctx context.Context) (Status, error) {
	s, err := state.View(ctx, b.db, func(tx *sqlstore.Tx) Status {
		return Status{Processes: len(tx.Owners()), Inbox: tx.Queue(state.InboxQueue).Count(), Outbox: tx.Queue(state.OutboxQueue).Count(),
			Approvals: len(state.OpenApprovals.List(tx, "")), Problems: append(intake.ListProblems(tx), b.executor.ListProblems(tx)...)}
	})
	s.Problems = append([]string{}, s.Problems...) // so that it encodes as a list
	addProblemIf := func(condition bool, template string, args ...any) {
		if condition {
			s.Problems = append(s.Problems, b.journal.Sanitize(fmt.Sprintf(template, args...)))
		}
	}
	if s.Running = b.tasks.IsRunning(); s.Running && b.options.slack == nil && b.agent != nil {
		health := b.slack.Health()
		s.Connected, s.Sockets, s.SocketLimitReached = health.Connected, health.Sockets, !health.Connected && b.node.IsSocketLimitReached()
		addProblemIf(!s.Connected && s.Processes < 2, "no socket to Slack is open; check the network and SLACK_APP_TOKEN")
	}
	rulesErr, pauseErr := b.rules.Err(), b.delivery.Dispatcher.Paused()
	addProblemIf(rulesErr != nil, "%v; the last good rules are in force", rulesErr)
	addProblemIf(pauseErr != nil, "sending is paused: %v", pauseErr)
	addProblemIf(s.Inbox[outbox.Dead] > 0, "%d turn(s) are quarantined; see: postern outbox list", s.Inbox[outbox.Dead])
	deadCount, uncertainCount := s.Outbox[outbox.Dead], s.Outbox[outbox.Uncertain]
	addProblemIf(deadCount+uncertainCount > 0, "%d dead and %d uncertain message(s); see: postern outbox list", deadCount, uncertainCount)
	if err != nil {
		return s, err
	}
	journalErr, diskErr, databaseErr := cmp.Or(b.guard.CheckJournal(ctx), b.journal.Err()), b.home.CheckWritable(), b.guard.CheckDatabaseFile()
	s.Blocked, s.JournalLost = errors.Join(journalErr, diskErr, databaseErr) != nil, errors.Is(journalErr, journal.ErrLost)
	addProblemIf(journalErr != nil, "nothing is allowed while the journal cannot be written: %v", journalErr)
	addProblemIf(diskErr != nil, "the home cannot be written: %v; free some space on its disk, or make it writable", diskErr)
	addProblemIf(databaseErr != nil, "%v", databaseErr)
	_, keyErr := journal.ReadPublicKey(b.home.Path(home.PublicKey))
	addProblemIf(keyErr != nil && journalErr == nil, "the journal cannot be verified: %v; restore %s from a backup or an auditor's copy", keyErr, home.PublicKey)
	restore, err := b.guard.FindRestore(ctx)
	if err != nil {
		return s, err
	}
	s.RestoreUnconfirmed = restore.NeedsConfirmation()
	addProblemIf(s.RestoreUnconfirmed, "%s, so only the first owner is served; check who is admitted with: postern restore status", restore.Reason)
	hostProblems, err := admin.Of(b).ListHostProblems(ctx)
	s.Problems = append(s.Problems, hostProblems...)
	return s, err
}
