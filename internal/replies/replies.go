// Package replies takes what an agent writes in its thread through the firewall and the policy, and into the outbox.
package replies

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

const (
	// MaxFileBytes is the size limit of an upload.
	MaxFileBytes = 20 << 20
	maxFileCount = 10
)

// ErrFileTooLarge means that a file exceeds MaxFileBytes.
var ErrFileTooLarge = fmt.Errorf("the file is %w: the limit is %d MiB", delivery.ErrTooLarge, MaxFileBytes>>20)

// Slack is the part of *slackio.Client that replies use.
type Slack interface {
	HasScope(scope string) bool
	CanShowTasks() bool
	Pin(ctx context.Context, channel, ts string) error
	Unpin(ctx context.Context, channel, ts string) error
}

// A Service writes replies. All fields are required. Its callers have checked that the thread is usable.
type Service struct {
	Txn       *txn.Manager
	Delivery  *delivery.Service
	Approvals *approvals.Service
	History   *history.Reader
	Slack     Slack
	Rules     config.Source
	Firewall  *gate.Firewall
	// Files reads the files that may be sent.
	Files gate.Files

	progressMu sync.Mutex
	progress   map[*executor.Run]*Progress
}

// A Message has the fields of postern.Message.
type Message struct {
	Text    string
	Blocks  json.RawMessage
	Paths   []string
	Uploads []slackio.Upload
	Final   bool
}

// labelText returns text under the name of the thread's agent, if it has one.
func labelText(thread *executor.Thread, text string) string {
	if agent := thread.Address().Agent; agent != "" && strings.TrimSpace(text) != "" {
		return "`" + agent + "`\n\n" + text
	}
	return text
}

// Send stores every part of m, or none. It returns their keys and the names of the redacted secrets.
func (s *Service) Send(ctx context.Context, thread *executor.Thread, m Message) (keys, redacted []string, err error) {
	if len(m.Blocks)+len(m.Paths)+len(m.Uploads) == 0 && isEmptyReport(thread, m.Text) {
		return nil, nil, nil
	}
	parts, redacted, err := s.Delivery.RenderText(thread.Address().Channel, labelText(thread, m.Text), m.Blocks)
	if err != nil {
		return nil, nil, err
	}
	var snippets []slackio.Upload
	if minLines := s.getSnippetMinLines(thread); minLines > 0 && len(m.Blocks) == 0 {
		text, _ := s.Firewall.Redact(labelText(thread, m.Text))
		text, snippets = extractSnippets(text, minLines, false)
		if parts, _, err = s.Delivery.RenderText(thread.Address().Channel, text, nil); err != nil {
			return nil, nil, err
		}
	}
	uploads, err := s.checkFiles(ctx, thread, m)
	if err != nil {
		return nil, nil, err
	}
	if len(parts)+len(uploads) == 0 {
		return nil, nil, errors.New("there is nothing to send; give a text or a file")
	}
	if err := s.authorizeText(ctx, thread, m.Text+string(m.Blocks)); err != nil {
		return nil, nil, err
	}
	if s.shouldAttachText(thread, len(parts)) {
		text, _ := s.Firewall.Redact(m.Text)
		parts, uploads = parts[:1], slices.Insert(uploads, 0, *newTextFile(text))
	}
	if len(parts) > 0 && parts[0].Markdown != "" {
		parts[0].Tasks = s.takeUnshownTasks(thread)
	}
	for range parts {
		keys = append(keys, thread.NextReplyKey())
	}
	for _, file := range append(snippets, uploads...) {
		keys, parts = append(keys, thread.NextFileKey(file)), append(parts, slackio.Part{File: &file})
	}
	return keys, redacted, thread.Write(prefetchParts(ctx, thread, keys), func(u *txn.UnitOfWork) error {
		for i, part := range parts {
			s.Delivery.Send(u, state.KindReply, thread.Address(), keys[i], part)
		}
		if s.reportRedaction(u, thread, redacted); m.Final {
			return thread.ActiveRun().MarkAnswered(u)
		}
		return nil
	})
}

// authorizeIfRestricted authorizes an action that is allowed unless a rule restricts it.
func (s *Service) authorizeIfRestricted(ctx context.Context, thread *executor.Thread, action policy.Action) error {
	if !s.Approvals.IsRestricted(thread, action) {
		return nil
	}
	if err := thread.CheckUsable(); err != nil {
		return err
	}
	return s.Approvals.AuthorizeInThread(ctx, thread, action)
}

func (s *Service) authorizeText(ctx context.Context, thread *executor.Thread, text string) error {
	return s.authorizeIfRestricted(ctx, thread, policy.Action{Tool: policy.ToolReply, Text: text})
}

// checkFiles reads each file once, and returns the bytes that it checked.
func (s *Service) checkFiles(ctx context.Context, thread *executor.Thread, m Message) ([]slackio.Upload, error) {
	if len(m.Paths)+len(m.Uploads) > maxFileCount {
		return nil, fmt.Errorf("the message is %w: send at most %d files at once", delivery.ErrTooLarge, maxFileCount)
	}
	uploads, action := slices.Clone(m.Uploads), policy.Action{Tool: policy.ToolUpload, Paths: m.Paths}
	for _, path := range m.Paths {
		name, data, err := s.Files.Read(path)
		if err != nil {
			return nil, s.rejectFile(ctx, thread, err)
		}
		uploads = append(uploads, slackio.Upload{Name: name, Data: data})
	}
	for i := range uploads {
		file := &uploads[i]
		if len(file.Data) > MaxFileBytes {
			return nil, ErrFileTooLarge
		}
		if len(file.Data) == 0 || file.Name == "" {
			return nil, errors.New("a file without a name or content cannot be shared in Slack")
		}
		if err := s.Firewall.CheckFile(file.Name, file.Data); err != nil {
			return nil, s.rejectFile(ctx, thread, err)
		}
		file.Name, file.Data = filepath.Base(file.Name), slices.Clone(file.Data)
		action.Files = append(action.Files, state.Digest(file.Data))
		action.Text += file.Name + "\n"
	}
	if len(uploads) == 0 {
		return nil, nil
	}
	return uploads, s.authorizeIfRestricted(ctx, thread, action)
}

// rejectFile reports cause to the journal and the thread, and returns it.
func (s *Service) rejectFile(ctx context.Context, thread *executor.Thread, cause error) error {
	to := thread.Address()
	background.LogIfError(ctx, s.Delivery.Log, "cannot notify the thread", thread.Write(ctx, func(u *txn.UnitOfWork) error {
		u.AllowJournalFailure()
		u.Record(txn.NewEntry(audit.Redaction, to, audit.Data{By: []string{"a file"}, Reason: cause.Error()}))
		if key, text := getRedactionKey(to, cause.Error()), "A file was not sent: "+cause.Error(); thread.AdmitNotice(key, text) {
			s.Delivery.Notify(u, to, key, "%s", text)
		}
		return nil
	}))
	return cause
}

func getRedactionKey(to state.Address, subject string) string {
	return "withheld/" + to.Turn + "/" + state.Digest([]byte(subject))[:12]
}

// reportRedaction names the redacted secrets to the journal and the thread.
func (s *Service) reportRedaction(u *txn.UnitOfWork, thread *executor.Thread, redacted []string) {
	if len(redacted) == 0 {
		return
	}
	to, names := thread.Address(), strings.Join(redacted, ", ")
	u.Record(txn.NewEntry(audit.Redaction, to, audit.Data{By: redacted}))
	s.Delivery.NotifyAfterReplies(u, to, getRedactionKey(to, names), "A secret was redacted from the reply: %s", names)
	u.OnCommit(func() { thread.AddRedactedNames(redacted) })
}

// prefetchParts returns a context for the write that stores the parts with these keys.
func prefetchParts(ctx context.Context, thread *executor.Thread, keys []string) context.Context {
	return sqlstore.WithPrefetch(ctx, state.OutboxQueue, thread.Address().Partition(), keys...)
}

// sendPart stores one part, with the report of its redactions.
func (s *Service) sendPart(ctx context.Context, thread *executor.Thread, to state.Address, key string, part slackio.Part, redacted []string) error {
	return thread.Write(ctx, func(u *txn.UnitOfWork) error {
		s.Delivery.Send(u, state.KindReply, to, key, part)
		s.reportRedaction(u, thread, redacted)
		return nil
	})
}

// Notify posts plain text as a notice, even if the thread's turn is cancelled.
func (s *Service) Notify(ctx context.Context, thread *executor.Thread, text string) error {
	key := state.NewUniqueKey("notice")
	if !thread.AdmitNotice(key, text) {
		return nil
	}
	return thread.WriteEvenIfCancelled(context.WithoutCancel(ctx), func(u *txn.UnitOfWork) error {
		s.Delivery.Notify(u, thread.Address(), key, "%s", text)
		return nil
	})
}

// emojiNamePattern has no counted repeat, which would take milliseconds to compile at each start.
var emojiNamePattern = regexp.MustCompile(`^[\p{L}\p{N}_+'-]+(::skin-tone-[2-6])?$`)

const maxEmojiNameBytes = 300

// React adds an emoji to the thread's message at ts.
func (s *Service) React(ctx context.Context, thread *executor.Thread, ts, emoji string) error {
	emoji = strings.Trim(emoji, ": ")
	if shown, redacted := s.Firewall.Redact(emoji); len(redacted) > 0 || len(emoji) > maxEmojiNameBytes || !emojiNamePattern.MatchString(emoji) {
		return fmt.Errorf(`invalid emoji name %.80q: expected a name such as "thumbsup"`, shown)
	}
	to := thread.Address()
	if !thread.IsSourceMessage(ts) {
		if _, err := s.History.LookupMessage(ctx, to, ts); err != nil {
			return err
		}
	}
	if err := s.authorizeText(ctx, thread, ":"+emoji+":"); err != nil {
		return err
	}
	return s.sendPart(ctx, thread, to, "react/"+to.Channel+":"+ts+"/"+emoji, slackio.Part{Reaction: emoji, Target: ts}, nil)
}

// Edit replaces the text of the agent's own reply at ts.
func (s *Service) Edit(ctx context.Context, thread *executor.Thread, ts, markdown string) error {
	to := thread.Address()
	m, err := s.History.LookupMessage(ctx, to, ts)
	if err != nil {
		return err
	}
	if !m.Self || !state.IsReplyKey(m.Key) {
		return errors.New("only the agent's own replies can be edited")
	}
	parts, redacted, err := s.Delivery.RenderText(to.Channel, labelText(thread, markdown), nil)
	switch {
	case err != nil:
		return err
	case len(parts) == 0:
		return delivery.ErrNoText
	case len(parts) > 1:
		return fmt.Errorf("the text is %w for one message; shorten it, or send a new reply", delivery.ErrTooLarge)
	}
	if err := s.authorizeText(ctx, thread, markdown); err != nil {
		return err
	}
	parts[0].Target = ts
	return s.sendPart(ctx, thread, to, state.NewUniqueKey("edit"), parts[0], redacted)
}

// Pin posts text at the top level of the thread's channel, and pins it in place of the previous such message.
func (s *Service) Pin(ctx context.Context, thread *executor.Thread, text string) error {
	if err := s.Approvals.AuthorizeInThread(ctx, thread, policy.Action{Tool: "pin", Text: text}); err != nil {
		return err
	}
	text, redacted := s.Firewall.Redact(text)
	to, key := thread.Address(), state.NewUniqueKey("pin")
	to.Root = ""
	if err := s.sendPart(ctx, thread, to, key, slackio.Part{Text: slackio.Escape(text)}, redacted); err != nil {
		return err
	}
	status, err := s.Delivery.WaitForStatus(ctx, to, key)
	if err != nil || status.State != delivery.StateDelivered {
		return cmp.Or(err, fmt.Errorf("the message to pin is %s: %s", status.State, status.Reason))
	}
	if err := s.Slack.Pin(ctx, to.Channel, status.TS); err != nil {
		return err
	}
	var previousTS string
	if err := s.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		previousTS, _ = state.SessionValues.Get(tx, "pin/"+to.Channel)
		state.SessionValues.Set(tx, "pin/"+to.Channel, status.TS, 0)
		return nil
	}); err != nil || previousTS == "" {
		return err
	}
	return s.Slack.Unpin(ctx, to.Channel, previousTS)
}
