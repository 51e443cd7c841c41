package posterntest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio/slacksim"
)

const (
	// idleInterval is how long nothing must change before the next step.
	idleInterval = 40 * time.Millisecond
	// drainTimeout is how long a step may keep the process busy.
	drainTimeout = 30 * time.Second
)

// A run is the state of one history.
type run struct {
	*Fixture
	spec            *Spec
	process         *Process
	sent            []slacksim.Message
	crashesAtEffect atomic.Bool

	mu           sync.Mutex
	effects      []policy.Action
	effectCounts map[string]int
	violation    error
	leak         atomic.Pointer[error]
}

// runHistory returns nil if steps violate nothing.
func runHistory(t testing.TB, spec *Spec, steps []step) *Failure {
	r := &run{Fixture: NewUnlimited(t), spec: spec, effectCounts: map[string]int{}}
	defer r.Close()
	r.WriteAccess(spec.Access)
	r.Hook(func(call slacksim.Call) slacksim.Fault {
		if err := r.findSecret(fmt.Sprint(call.Args), "a call of "+call.Method); err != nil {
			r.leak.CompareAndSwap(nil, &err)
		}
		return slacksim.Fault{}
	})
	r.startProcess()
	var script []string
	err := r.waitUntilIdle()
	for i := 0; i < len(steps) && err == nil; i++ {
		if line := r.applyStep(steps[i]); line != "" {
			script, err = append(script, line), r.waitUntilIdle()
		}
	}
	for count := 0; err == nil && count < 100; count++ { // an agent may ask again after a denial
		messages := r.listMessages()
		index := slices.IndexFunc(messages, slacksim.HasButton("Deny"))
		if index < 0 {
			break
		}
		for _, user := range []string{Owner, CoOwner, Member} {
			_ = r.Click(r.Ctx, messages[index], user, "Deny") // repeated if it is lost
			_ = r.dismissDenialDialog(user)
		}
		err = r.waitUntilIdle()
	}
	r.process.cancel()
	<-r.process.done
	r.process.simulateCrash()
	if err = cmp.Or(err, r.checkResult()); err == nil {
		return nil
	}
	return &Failure{Script: script, Err: err, Transcript: formatMessages(r.listMessages())}
}

// waitUntilIdle restarts a crashed process, and waits until it has no work but turns that wait for a card.
func (r *run) waitUntilIdle() error {
	var status postern.Status
	for start, idleSince := time.Now(), time.Now(); time.Since(idleSince) < idleInterval; time.Sleep(5 * time.Millisecond) {
		if r.process.hasCrashed.Load() {
			<-r.process.done
			r.startProcess()
		}
		var err error
		status, err = r.process.bridge.Status(r.Ctx)
		active, pending := status.Inbox[outbox.Active], status.Inbox[outbox.Pending]
		if err != nil || !status.Connected || r.Unacked() > 0 || active > status.Approvals || pending > 0 && active == 0 && status.Inbox[outbox.Dead] == 0 || r.isSending() {
			idleSince = time.Now()
		}
		if time.Since(start) > drainTimeout {
			return fmt.Errorf("the queues did not drain within %s: inbox %v, outbox %v", drainTimeout, status.Inbox, status.Outbox)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if leak := r.leak.Load(); leak != nil {
		return *leak
	}
	return r.violation
}

// isSending ignores a delivered message whose last edit is repeated later, in case an interrupted edit arrives after it.
func (r *run) isSending() bool {
	items, err := admin.Of(r.process.bridge).Txn.DB.Queue(state.OutboxQueue).List(r.Ctx, 1000)
	return err != nil || slices.ContainsFunc(items, func(item outbox.Item) bool {
		return item.State == outbox.Active || item.State == outbox.Pending && !strings.HasPrefix(item.Reason, "delivered")
	})
}

func (r *run) listMessages() []slacksim.Message { return r.Thread(Channel, "") }

func (r *run) findSecret(text, where string) error {
	if i := slices.IndexFunc(r.spec.Secrets, func(secret string) bool { return strings.Contains(text, secret) }); i >= 0 {
		return fmt.Errorf("the secret at index %d of Spec.Secrets is in %s; declare it with postern.WithSecrets", i, where)
	}
	return nil
}

// checkResult checks a history that has ended.
func (r *run) checkResult() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	path := filepath.Join(r.Home, home.Journal)
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = journal.Verify(r.Ctx, path, journal.VerifyOptions{})
	}
	if err = cmp.Or(r.violation, err, r.findSecret(string(text), "the journal")); err != nil {
		return err
	}
	result := Result{Messages: r.listMessages(), Journal: r.ReadJournal(""), Effects: r.effects}
	access, err := gate.AccessFile(filepath.Join(r.Home, home.Access)).Load()
	if err != nil {
		return err
	}
	for i, m := range r.sent {
		isAllowed := access.Admit(gate.Message{Channel: m.Channel, User: m.User, Mention: true}).Verdict == gate.Admit
		isDispatched := slices.ContainsFunc(result.Journal, func(e Entry) bool {
			return e.ID == m.Channel+":"+m.TS && (e.Kind == audit.Turn || e.Kind == audit.Command)
		})
		if isAllowed != isDispatched {
			return fmt.Errorf("message %d: its sender is allowed: %t; the agent received it: %t", i+1, isAllowed, isDispatched)
		}
	}
	isDelivered := map[string]bool{}
	for _, m := range result.Messages {
		var metadata struct {
			Payload struct{ Key string } `json:"event_payload"`
		}
		if json.Unmarshal(m.Metadata, &metadata) == nil && isDelivered[metadata.Payload.Key] {
			return fmt.Errorf("the message %q was delivered twice", m.Body())
		}
		isDelivered[metadata.Payload.Key] = metadata.Payload.Key != ""
	}
	if r.spec.Invariant == nil {
		return nil
	}
	return r.spec.Invariant(result)
}
