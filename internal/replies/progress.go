package replies

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

const (
	maxProgressRunes = 3000
	maxTaskCount     = 30
)

// A Progress is the one message that shows a turn's status, and that each update replaces.
// It is posted only while the budget has room for it and for its last update.
type Progress struct {
	service      *Service
	run          *executor.Run
	isRestricted bool // a rule must see every reply, or a job may have nothing to report, so nothing is shown
	drafts       *draftLoop
	closeOnce    func()

	mu      sync.Mutex
	current slackio.Part
	stored  slackio.Part
	// isSuppressed is true while the tasks of current are shown with a reply instead.
	isSuppressed bool
	isPosted     bool
}

// GetProgress returns the progress message of a run. It creates it on the first call.
func (s *Service) GetProgress(run *executor.Run) *Progress {
	s.progressMu.Lock()
	defer s.progressMu.Unlock()
	if p := s.progress[run]; p != nil {
		return p
	}
	p := &Progress{service: s, run: run, isRestricted: run.Thread().IsFiring() || s.isTextRestricted(run.Thread())}
	p.closeOnce, p.drafts = sync.OnceFunc(p.storeFinal), startDraftLoop(run.Context(), p.sendDraft)
	if s.progress == nil {
		s.progress = map[*executor.Run]*Progress{}
	}
	s.progress[run] = p
	run.CloseAtEnd(p)
	context.AfterFunc(run.Context(), func() {
		s.progressMu.Lock()
		defer s.progressMu.Unlock()
		delete(s.progress, run)
	})
	return p
}

// Set replaces the status. markdown is shown if tasks is empty, or if Slack cannot show them.
func (p *Progress) Set(markdown string, tasks []slackio.Task) {
	text, _ := p.service.Firewall.Redact(markdown)
	chunks := p.service.Delivery.SplitText(p.run.Thread().Address().Channel, format.TruncateRunes(strings.ToValidUTF8(text, ""), maxProgressRunes))
	if p.isRestricted || len(chunks) == 0 {
		return
	}
	part := slackio.Part{Markdown: chunks[0]}
	if p.service.Slack.CanShowTasks() {
		for _, task := range tasks[max(len(tasks)-maxTaskCount, 0):] {
			task.Title = cmp.Or(strings.TrimSpace(p.service.Txn.Journal.Sanitize(task.Title)), "…")
			task.Output, _ = p.service.Firewall.Redact(task.Output)
			task.Status = cmp.Or(task.Status, slackio.TaskPending)
			part.Tasks, part.OnlyTasks = append(part.Tasks, task), true
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isSuppressed = p.isSuppressed && slices.Equal(part.Tasks, p.current.Tasks)
	p.current = part
	p.drafts.markChanged()
}

// takeUnshownTasks returns the tasks of the thread's turn if no progress message shows them. A reply then does.
// It returns nil while a task is unfinished, since the plan in a reply is never updated.
func (s *Service) takeUnshownTasks(thread *executor.Thread) []slackio.Task {
	s.progressMu.Lock()
	p := s.progress[thread.ActiveRun()]
	s.progressMu.Unlock()
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isPosted || p.isSuppressed || len(p.current.Tasks) == 0 || slices.ContainsFunc(p.current.Tasks, isUnfinished) {
		return nil
	}
	p.isSuppressed = true
	return p.current.Tasks
}

func isUnfinished(task slackio.Task) bool {
	return task.Status == slackio.TaskPending || task.Status == slackio.TaskInProgress
}

func (p *Progress) newCall(method string) ratelimit.Call {
	return ratelimit.Call{Method: method, Channel: p.run.Thread().Address().Channel, ID: state.ProgressKey(p.run.ID()), Priority: ratelimit.Draft}
}

// getState reports whether the message must change, and whether it exists.
func (p *Progress) getState() (isStale, isPosted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.isSuppressed && (p.current.Markdown != p.stored.Markdown || !slices.Equal(p.current.Tasks, p.stored.Tasks)), p.isPosted
}

// tryAcquirePost takes the token for the first post. It also takes one for an
// update, which limits new messages to the rate at which they can be completed.
func (p *Progress) tryAcquirePost(ctx context.Context) bool {
	scheduler, post := p.service.Delivery.Scheduler, p.newCall(ratelimit.MethodPost)
	if !scheduler.HasSpare(ctx, post) || !scheduler.TryAcquireSpare(ctx, p.newCall(ratelimit.MethodUpdate)) || !scheduler.TryAcquireSpare(ctx, post) {
		return false
	}
	scheduler.MarkPrepaid(post)
	return true
}

func (p *Progress) sendDraft(ctx context.Context) (again bool) {
	scheduler, update := p.service.Delivery.Scheduler, p.newCall(ratelimit.MethodUpdate)
	switch isStale, isPosted := p.getState(); {
	case !isStale:
		return false
	case !isPosted && !p.tryAcquirePost(ctx), isPosted && scheduler.Wait(ctx, update) != nil:
		return true
	case isPosted:
		scheduler.MarkPrepaid(update)
	}
	p.storeCurrent()
	return false
}

func (p *Progress) storeCurrent() {
	p.mu.Lock()
	part, isSuppressed := p.current, p.isSuppressed
	if !isSuppressed {
		p.stored, p.isPosted = part, true
	}
	p.mu.Unlock()
	if thread := p.run.Thread(); !isSuppressed {
		// Progress is optional, so an error is ignored.
		_ = thread.WriteEvenIfCancelled(context.WithoutCancel(p.run.Context()), func(u *txn.UnitOfWork) error {
			p.service.Delivery.Send(u, state.KindReply, thread.Address(), state.ProgressKey(p.run.ID()), part)
			return nil
		})
	}
}

// Close stores the last status of a message that is shown. That update waits for the budget in the outbox.
func (p *Progress) Close() error {
	p.closeOnce()
	return nil
}

func (p *Progress) storeFinal() {
	p.drafts.stopAndWait()
	// A turn that showed nothing else gets its status if the budget allows. Otherwise it would follow the answer.
	if isStale, isPosted := p.getState(); isStale && (isPosted || !p.run.HasReplied() && p.tryAcquirePost(context.Background())) {
		p.storeCurrent()
	}
}
