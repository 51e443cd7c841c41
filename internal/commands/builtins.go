package commands

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/outbox"
)

// A builtin is a command that needs only the store, so any process can run it.
type builtin struct {
	Command
	run func(*txn.UnitOfWork, state.CommandCall) (response string)
	// isRestrictive commands only stop or revoke, so they run while the journal is unwritable.
	isRestrictive bool
}

func (s *Service) newBuiltins() []builtin {
	return []builtin{
		{Command: Command{Name: "help", Help: "list these commands"}, run: s.showHelp},
		{Command: Command{Name: "status", Help: "show what is going on in this thread"}, run: s.redirectTopLevel(showStatus)},
		{Command: Command{Name: "stop", Help: "stop the running turn"}, run: s.redirectTopLevel(s.stopTurn), isRestrictive: true},
		{Command: Command{Name: "retry", Help: "run again what failed or was interrupted"}, run: s.redirectTopLevel(s.retryTurns)},
		{Command: Command{Name: "trust", Help: "list what is trusted in this thread"}, run: listTrust},
		{Command: Command{Name: "untrust", Help: "revoke that trust"}, run: revokeTrust, isRestrictive: true},
		{Command: Command{Name: "agents", Help: "list the bots that may speak here"}, run: s.listBots},
		{Command: Command{Name: "rate-limit", Help: "show the limits on bots, and their use"}, run: s.showRateLimits},
		{Command: Command{Name: "mute-status", Help: "list the muted bots"}, run: listMutes},
		{Command: Command{Name: "mute", Help: "@bot [30m]: ignore a bot in this channel", IsAdmin: true}, run: muteBot, isRestrictive: true},
		{Command: Command{Name: "unmute", Help: "@bot: stop ignoring it", IsAdmin: true}, run: unmuteBot},
	}
}

func joinLines(lines []string, ifEmpty string) string {
	return cmp.Or(strings.Join(lines, "\n"), ifEmpty)
}

func (s *Service) showHelp(*txn.UnitOfWork, state.CommandCall) string {
	var lines, names []string
	for _, command := range s.listCommands() {
		if slices.Contains(names, command.Name) {
			continue
		}
		line := "!" + command.Name + " – " + command.Help
		if command.IsAdmin {
			line += " (admins)"
		}
		lines, names = append(lines, line), append(names, command.Name)
	}
	return joinLines(lines, "")
}

// redirectTopLevel redirects a call that was typed at the top level of a channel, where it has no
// thread to act on, to the session in which the channel's slash commands run.
func (s *Service) redirectTopLevel(run func(*txn.UnitOfWork, state.CommandCall) string) func(*txn.UnitOfWork, state.CommandCall) string {
	return func(u *txn.UnitOfWork, call state.CommandCall) string {
		if at := call.Address; !at.DM && at.Turn == state.TurnID(at.Channel, at.Root) {
			call.Address.Root = ""
			call.Session = s.Rules.Cached().SessionOf(call.Address)
		}
		return run(u, call)
	}
}

func showStatus(u *txn.UnitOfWork, call state.CommandCall) string {
	var lines []string
	addCount := func(items []outbox.Item, itemState outbox.State, template string) {
		if count := len(slices.DeleteFunc(slices.Clone(items), func(item outbox.Item) bool { return item.State != itemState })); count > 0 {
			lines = append(lines, fmt.Sprintf(template, count))
		}
	}
	turns, replies := u.Inbox().ListPartition(call.Session), u.Outbox().ListPartition(call.Address.Partition())
	if head := state.FindPartitionHead(turns); head.State == outbox.Active {
		lines = append(lines, "Working, for "+format.Duration(u.Now().Sub(head.Changed))+".")
	}
	for _, record := range state.OpenApprovals.List(u.Tx, "") {
		if record.Value.Address.Partition() == call.Address.Partition() {
			lines = append(lines, fmt.Sprintf("Waiting for approval of %s (code %s).", record.Value.Tool, record.Key))
		}
	}
	addCount(turns, outbox.Pending, "%d message(s) waiting.")
	addCount(turns, outbox.Dead, "%d turn(s) failed or interrupted; !retry runs them again.")
	addCount(replies, outbox.Uncertain, "%d reply part(s) uncertain; the operator can resolve that.")
	addCount(replies, outbox.Dead, "%d reply part(s) could not be sent.")
	return joinLines(lines, "Idle: nothing is running or waiting in this thread.")
}

// stopTurn withdraws the unsent replies, and stops the running turn or, if none runs, drops the waiting ones.
func (s *Service) stopTurn(u *txn.UnitOfWork, call state.CommandCall) string {
	inbox := u.Inbox()
	items, user := inbox.ListPartition(call.Session), ""
	if call.StopTargets != nil {
		items = slices.DeleteFunc(items, func(item outbox.Item) bool { return !slices.Contains(call.StopTargets, item.Key) })
	}
	placeholder := state.FindPlaceholderAddress(u.Tx, call.Address)
	if call.Session != placeholder.Partition() {
		user = call.Address.User // each user of the thread has a session
	}
	withdrawnCount := delivery.WithdrawForUser(u, call.Address, user, "the turn was stopped")
	if placeholder != call.Address {
		withdrawnCount += delivery.WithdrawForUser(u, placeholder, user, "the turn was stopped")
	}
	if head := state.FindPartitionHead(items); head.State == outbox.Active {
		u.RequestStop(head)
		return ""
	}
	droppedCount := 0
	for _, item := range items {
		if item.State == outbox.Pending && inbox.Drop(item.Key) == nil {
			address := call.Address
			address.Turn = item.Key
			u.Record(txn.NewEntry(audit.TurnEnd, address, audit.Data{Outcome: "stopped"}))
			s.Approvals.CancelForTurn(u, item.Key, "the turn was stopped")
			droppedCount++
		}
	}
	if droppedCount > 0 {
		return fmt.Sprintf("Stopped: %d waiting message(s) will not be answered.", droppedCount)
	}
	if withdrawnCount > 0 {
		return fmt.Sprintf("Stopped: %d part(s) of the reply will not be sent.", withdrawnCount)
	}
	if _, hasCustom := findCommand(*s.custom.Load(), call.Name); hasCustom {
		return ""
	}
	return "Nothing is running in this thread."
}

func (s *Service) retryTurns(u *txn.UnitOfWork, call state.CommandCall) string {
	inbox, retried := u.Inbox(), false
	items := slices.DeleteFunc(inbox.ListPartition(call.Session), func(item outbox.Item) bool { return item.State != outbox.Dead })
	if call.Address.Root == "" && !call.Address.DM {
		// A channel's slash commands are unrelated to each other, so only the caller's latest runs again.
		items = slices.DeleteFunc(items, func(listed outbox.Item) bool {
			item, _ := inbox.Get(listed.Key)
			message, err := state.DecodeInboxMessage(item.Body)
			return err != nil || message.Address.User != call.Address.User
		})
		items = items[max(len(items)-1, 0):]
	}
	for _, item := range items {
		retried = inbox.Retry(item.Key) == nil || retried
	}
	if !retried {
		return "There is nothing to retry in this thread."
	}
	u.OnCommit(s.WakeInbox)
	return ""
}

const noTrustResponse = "Nothing is trusted in this thread."

func listTrust(u *txn.UnitOfWork, call state.CommandCall) string {
	var lines []string
	for _, record := range approvals.ListTrusts(u.Tx, call.Address) {
		trust := record.Value
		lines = append(lines, fmt.Sprintf("%s (given by %s, for another %s)", trust.Description, trust.GrantedBy, format.Duration(trust.ExpiresAt.Sub(u.Now()))))
	}
	return joinLines(lines, noTrustResponse)
}

func revokeTrust(u *txn.UnitOfWork, call state.CommandCall) string {
	var lines []string
	for _, record := range approvals.ListTrusts(u.Tx, call.Address) {
		state.Trusts.Delete(u.Tx, record.Key)
		u.Record(txn.NewEntry(audit.Trust, call.Address, audit.Data{Outcome: "revoked", Name: record.Value.Description, Rule: record.Value.RuleID}))
		lines = append(lines, "No longer trusted: "+record.Value.Description)
	}
	return joinLines(lines, noTrustResponse)
}
