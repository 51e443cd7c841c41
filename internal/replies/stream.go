package replies

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/intake"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

// draftRetryInterval is the mean time between a stream's attempts to start a message.
const draftRetryInterval = time.Second / 2

var errStreamClosed = errors.New("the stream is closed")

// A Stream is a reply that grows in place. Writes never wait for Slack or the
// disk. It shows drafts only while its final update is reserved in the budget;
// otherwise the text is posted once, by Close.
type Stream struct {
	service         *Service
	thread          *executor.Thread
	ctx             context.Context
	id              string // in the scheduler
	isRestricted    bool   // a rule must see the whole text first, so there are no drafts
	snippetMinLines int
	drafts          *draftLoop
	closeOnce       sync.Once
	closeErr        error

	mu       sync.Mutex
	redactor *gate.Stream
	text     []byte // redacted
	size     int    // before redaction
	err      error
	footer   *slackio.Footer

	// Only the draft loop uses these until it has stopped.
	keys, storedChunks []string
	hasReservation     bool
}

// A draftLoop calls a function after each change, in a goroutine of its own.
type draftLoop struct {
	changed chan struct{}
	cancel  context.CancelFunc
	done    chan struct{}
}

// startDraftLoop calls sendDraft after each markChanged, and again while it returns true.
func startDraftLoop(ctx context.Context, sendDraft func(context.Context) (again bool)) *draftLoop {
	l := &draftLoop{changed: make(chan struct{}, 1), done: make(chan struct{})}
	ctx, l.cancel = context.WithCancel(ctx)
	go func() {
		defer close(l.done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-l.changed:
			}
			for ctx.Err() == nil && sendDraft(ctx) {
				select {
				case <-ctx.Done():
				case <-time.After(draftRetryInterval/2 + rand.N(draftRetryInterval)):
				}
			}
		}
	}()
	return l
}

func (l *draftLoop) markChanged() { background.TrySend(l.changed) }

func (l *draftLoop) stopAndWait() {
	l.cancel()
	<-l.done
}

// NewStream starts a reply. The end of the thread's turn, if it has one, closes it.
func (s *Service) NewStream(ctx context.Context, thread *executor.Thread) *Stream {
	s.Rules.Current() // isTextRestricted uses the cached rules
	stream := &Stream{service: s, thread: thread, ctx: ctx, id: state.NewUniqueKey("stream"), redactor: s.Firewall.Stream(), isRestricted: s.isTextRestricted(thread),
		snippetMinLines: s.getSnippetMinLines(thread)}
	stream.drafts = startDraftLoop(ctx, stream.sendDraft)
	if run := thread.ActiveRun(); run != nil {
		run.CloseAtEnd(stream)
	}
	return stream
}

func (s *Service) isTextRestricted(thread *executor.Thread) bool {
	return s.Approvals.IsRestricted(thread, policy.Action{Tool: policy.ToolReply, Partial: true})
}

// WriteString appends piece. It fails beyond delivery.MaxTextBytes, and after Close.
func (s *Stream) WriteString(piece string) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && s.size+len(piece) > delivery.MaxTextBytes {
		s.err = delivery.ErrTextTooLarge
	}
	if s.err != nil {
		return 0, s.err
	}
	s.size += len(piece)
	if redacted := s.redactor.Push(piece); redacted != "" {
		if s.text = append(s.text, redacted...); !s.isRestricted && !s.thread.IsFiring() {
			s.drafts.markChanged()
		}
	}
	return len(piece), nil
}

func (s *Stream) newCall(method, id string) ratelimit.Call {
	return ratelimit.Call{Method: method, Channel: s.thread.Address().Channel, ID: id, Priority: ratelimit.Draft}
}

// splitDraft returns the chunks that drafts may show, and the index of the first that differs from what is stored.
func (s *Stream) splitDraft() (chunks []string, index int) {
	s.mu.Lock()
	text := string(s.text[:min(len(s.text), maxDraftBytes)])
	s.mu.Unlock()
	text = labelText(s.thread, text)
	text, _ = extractSnippets(text, s.snippetMinLines, true)
	chunks = s.service.Delivery.SplitText(s.thread.Address().Channel, strings.ToValidUTF8(text, ""))
	chunks = chunks[:min(len(chunks), maxReplyParts)]
	for index < len(chunks) && index < len(s.storedChunks) && chunks[index] == s.storedChunks[index] {
		index++
	}
	return chunks, index
}

// sendDraft stores one changed chunk, if the budget allows.
func (s *Stream) sendDraft(ctx context.Context) (again bool) {
	scheduler, update := s.service.Delivery.Scheduler, s.newCall(ratelimit.MethodUpdate, s.id)
	chunks, index := s.splitDraft()
	if index == len(chunks) {
		return false
	}
	method := ratelimit.MethodUpdate
	if index == len(s.storedChunks) {
		method = ratelimit.MethodPost
		post := s.newCall(method, s.id)
		if !scheduler.HasSpare(ctx, post) || !scheduler.Reserve(ctx, update) {
			return true
		}
		if s.hasReservation = true; !scheduler.TryAcquireSpare(ctx, post) {
			return true
		}
		s.keys = append(s.keys[:index], s.thread.NextReplyKey())
	} else {
		if !scheduler.Reserve(ctx, update) || scheduler.Wait(ctx, update) != nil {
			return true
		}
		latest, _ := s.splitDraft() // the text has grown during the wait
		if index < len(latest) {
			chunks = latest
		}
	}
	scheduler.MarkPrepaid(s.newCall(method, s.keys[index]))
	part := slackio.Part{Markdown: chunks[index]}
	// A draft is optional, and Close reports a lasting error.
	if s.service.sendPart(context.WithoutCancel(ctx), s.thread, s.thread.Address(), s.keys[index], part, nil) != nil {
		return false
	}
	if index == len(s.storedChunks) {
		s.storedChunks = append(s.storedChunks, "")
	}
	s.storedChunks[index] = chunks[index]
	return index+1 < len(chunks)
}

// Close returns once the whole text is durable. It may be called again.
func (s *Stream) Close() error { return s.closeAs(false) }

// SetFooter makes Close show text, and a button that runs a chat command, below the last message.
func (s *Stream) SetFooter(text, label, command string) {
	text, _ = s.service.Firewall.Redact(text)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.footer = &slackio.Footer{Text: text, Label: label, Action: intake.ActionCommand, Value: command}
}

// postFooter posts footer, if it is not nil, as a message of its own, even if the turn is cancelled.
func (s *Stream) postFooter(footer *slackio.Footer) error {
	if footer == nil {
		return nil
	}
	key := s.thread.NextReplyKey()
	if run := s.thread.ActiveRun(); run != nil && run.Context().Err() != nil {
		key = state.NewUniqueKey("footer") // !stop withdraws the turn's replies
	}
	return s.thread.WriteEvenIfCancelled(context.WithoutCancel(s.ctx), func(u *txn.UnitOfWork) error {
		s.service.Delivery.Send(u, state.KindReply, s.thread.Address(), key, slackio.Part{Text: slackio.Escape(footer.Text), Footer: footer})
		return nil
	})
}

// CloseFinal is Close for a text that completes the turn's answer.
func (s *Stream) CloseFinal() error { return s.closeAs(true) }

func (s *Stream) closeAs(isFinal bool) error {
	s.closeOnce.Do(func() { s.closeErr = s.storeFinalText(isFinal) })
	return s.closeErr
}

func (s *Stream) storeFinalText(isFinal bool) error {
	if s.drafts.stopAndWait(); s.hasReservation {
		defer s.service.Delivery.Scheduler.Release(s.ctx, s.newCall(ratelimit.MethodUpdate, s.id))
	}
	s.mu.Lock()
	writeErr, footer := s.err, s.footer
	s.footer = nil
	s.text, s.err = append(s.text, s.redactor.Flush()...), errStreamClosed
	text, redacted := strings.ToValidUTF8(string(s.text), ""), s.redactor.RedactedNames()
	s.mu.Unlock()
	if strings.TrimSpace(text) == "" || isEmptyReport(s.thread, text) {
		return errors.Join(writeErr, s.postFooter(footer))
	}
	if s.isRestricted {
		if err := s.service.authorizeText(s.ctx, s.thread, text); err != nil {
			return err
		}
	}
	to := s.thread.Address()
	shownText, files := extractSnippets(labelText(s.thread, text), s.snippetMinLines, false)
	chunks := s.service.Delivery.SplitText(to.Channel, shownText)
	if s.service.shouldAttachText(s.thread, len(chunks)) {
		chunks, files = chunks[:max(len(s.storedChunks), 1)], append(files, *newTextFile(text))
	}
	if slices.Equal(chunks, s.storedChunks) && len(redacted)+len(files) == 0 && !isFinal && footer == nil {
		return writeErr
	}
	var fileKeys []string
	for _, file := range files {
		fileKeys = append(fileKeys, s.thread.NextFileKey(file))
	}
	for len(s.keys) < len(chunks) {
		s.keys = append(s.keys, s.thread.NextReplyKey())
	}
	tasks := s.service.takeUnshownTasks(s.thread)
	return errors.Join(writeErr, s.thread.Write(prefetchParts(context.WithoutCancel(s.ctx), s.thread, s.keys), func(u *txn.UnitOfWork) error {
		partTasks := tasks
		for i, chunk := range chunks {
			part := slackio.Part{Markdown: chunk, Tasks: partTasks}
			if i == len(chunks)-1 {
				part.Footer = footer
			}
			if i >= len(s.storedChunks) || chunk != s.storedChunks[i] || part.Footer != nil {
				s.service.Delivery.Send(u, state.KindReply, to, s.keys[i], part)
				partTasks = nil
			}
		}
		for i, key := range fileKeys {
			s.service.Delivery.Send(u, state.KindReply, to, key, slackio.Part{File: &files[i]})
		}
		if s.service.reportRedaction(u, s.thread, redacted); isFinal && writeErr == nil {
			return s.thread.ActiveRun().MarkAnswered(u)
		}
		return nil
	}))
}
