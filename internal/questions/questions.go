// Package questions asks one user a question in a modal. Neither the question
// nor its answer is stored or journaled.
package questions

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

const (
	// DefaultTimeout is how long a question stays open unless it sets a Timeout.
	DefaultTimeout = 10 * time.Minute
	// checkInterval is how often a waiting question checks its thread and the rules.
	checkInterval = time.Second / 4
)

// ErrUnanswered means that a question timed out, or that the access rules changed while it was open.
var ErrUnanswered = errors.New("the question was not answered")

// A Question has the fields of postern.Question.
type Question struct {
	Title   string                                             `json:"title"`
	Text    string                                             `json:"text"`
	Fields  []slackio.Field                                    `json:"fields,omitempty"`
	Link    string                                             `json:"link,omitempty"`
	Check   func(values map[string][]string) map[string]string `json:"-"`
	Timeout time.Duration                                      `json:"-"`
}

// An Answer has the fields of postern.Answer.
type Answer struct {
	Values   map[string][]string `json:"values,omitempty"`
	Declined bool                `json:"declined,omitempty"`
}

// An OpenQuestion is a Question that waits in this process.
type OpenQuestion struct {
	Question
	ID      string `json:"id"`
	Channel string `json:"channel"`
	Root    string `json:"thread"`
	User    string `json:"user"`
}

// A Thread is the conversation in which a question is asked.
type Thread interface {
	Address() state.Address
	Sender() gate.Message
	// Write commits a unit of work, unless the agent may no longer act in the thread.
	Write(ctx context.Context, fn func(*txn.UnitOfWork) error) error
	// CheckUsable returns why the agent may no longer act in the thread, or nil.
	CheckUsable() error
	// BeginWait stops the timeout of the thread's turn, if any, until endWait is called.
	BeginWait() (endWait func())
}

// Slack is the part of *slackio.Client that questions use.
type Slack interface {
	OpenModal(ctx context.Context, trigger string, m slackio.Modal) (string, error)
}

// Config holds the dependencies of a Service. All are required.
type Config struct {
	Txn      *txn.Manager
	Delivery *delivery.Service
	Slack    Slack
	Rules    config.Source
	Firewall *gate.Firewall
	Tasks    *background.Tasks
	Log      *slog.Logger
}

// A Service holds the open questions of one process.
type Service struct {
	Config
	mu   sync.Mutex
	open map[string]*pendingQuestion // by id
}

type pendingQuestion struct {
	OpenQuestion
	key       *encryptionKey
	reference string // in its buttons and modal: the owner, the id and the public key
	team      string
	answers   chan attributedAnswer

	viewsMu sync.Mutex
	views   map[string]bool // the modals that were opened for it
}

func (q *pendingQuestion) getMessageKey() string { return "question/" + q.ID }

type attributedAnswer struct {
	Answer
	user string
}

// New returns a Service, and registers its signal handler.
func New(cfg Config) *Service {
	s := &Service{Config: cfg, open: map[string]*pendingQuestion{}}
	cfg.Txn.HandleSignal(state.SignalInteraction, func(signal state.Signal) {
		s.Tasks.Go(func(ctx context.Context) { s.handleForwarded(ctx, signal) })
	})
	return s
}

func (s *Service) findQuestion(id string) *pendingQuestion {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[id]
}

// Ask shows a button that opens the question for the thread's user alone, and waits for the answer.
func (s *Service) Ask(ctx context.Context, thread Thread, question Question) (Answer, error) {
	if thread.Sender().Bot != "" {
		return Answer{}, errors.New("a bot began this turn, so there is no person to ask")
	}
	to, id := thread.Address(), rand.Text()[:16]
	q := &pendingQuestion{OpenQuestion: OpenQuestion{s.redactQuestion(question), id, to.Channel, to.Root, to.User},
		key: newEncryptionKey(), team: thread.Sender().Team, views: map[string]bool{}, answers: make(chan attributedAnswer, 1)}
	q.reference = s.Txn.OwnerID() + "." + id + "." + q.key.public
	if err := q.renderModal().Check(); err != nil {
		return Answer{}, err
	}
	s.mu.Lock()
	s.open[id] = q
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, id)
	}()

	showCard := func(card slackio.Card, outcome, user string) func(*txn.UnitOfWork) error {
		text, blocks, _ := card.Render()
		return func(u *txn.UnitOfWork) error {
			if outcome == "withdrawn" || outcome == "declined" {
				u.AllowJournalFailure()
			}
			s.Delivery.Send(u, state.KindNotice, to, q.getMessageKey(), slackio.Part{Text: text, Blocks: blocks})
			u.Record(txn.NewEntry(audit.Question, to.WithUser(cmp.Or(user, to.User)), audit.Data{Key: id, Outcome: outcome}))
			return nil
		}
	}
	rulesDigest := s.Rules.Current().SemanticDigest()
	if err := thread.Write(ctx, showCard(slackio.Card{Title: "A private question", Mentions: []string{to.User}, Buttons: []slackio.Button{
		{Label: "Respond privately", Action: actionRespond, Value: q.reference, Style: "primary"},
		{Label: "Decline", Action: actionDecline, Value: q.reference}}}, "asked", "")); err != nil {
		return Answer{}, err
	}
	answer, err := s.waitForAnswer(ctx, thread, q, rulesDigest)
	outcome := "answered"
	if err != nil {
		outcome = "withdrawn"
	} else if answer.Declined {
		outcome = "declined"
	}
	closeErr := s.Txn.Run(context.WithoutCancel(ctx), showCard(slackio.Card{Title: "A private question was " + outcome}, outcome, answer.user))
	if err = cmp.Or(err, closeErr); err != nil {
		return Answer{}, err
	}
	return answer.Answer, nil
}

// waitForAnswer returns ErrUnanswered once the rules no longer have rulesDigest.
// A new pairing code, which any user can cause, does not change that digest.
func (s *Service) waitForAnswer(ctx context.Context, thread Thread, q *pendingQuestion, rulesDigest string) (attributedAnswer, error) {
	defer thread.BeginWait()()
	stopped, deadline := s.Tasks.Stopped(), time.Now().Add(cmp.Or(q.Timeout, DefaultTimeout))
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		var received *attributedAnswer
		select {
		case answer := <-q.answers:
			received = &answer
		case <-ticker.C:
		case <-stopped:
			return attributedAnswer{}, background.ErrShutdown
		case <-ctx.Done():
			return attributedAnswer{}, context.Cause(ctx)
		}
		switch err := thread.CheckUsable(); {
		case err != nil:
			return attributedAnswer{}, err
		case s.Rules.Current().SemanticDigest() != rulesDigest || time.Now().After(deadline):
			return attributedAnswer{}, ErrUnanswered
		case received != nil:
			return *received, nil
		}
	}
}

func (s *Service) redactQuestion(q Question) Question {
	redact := func(texts ...*string) {
		for _, text := range texts {
			*text, _ = s.Firewall.Redact(*text)
		}
	}
	redact(&q.Title, &q.Text, &q.Link)
	q.Fields = slices.Clone(q.Fields)
	for i := range q.Fields {
		field := &q.Fields[i]
		field.Options, field.Default = slices.Clone(field.Options), slices.Clone(field.Default)
		redact(&field.ID, &field.Label, &field.Hint)
		for j := range field.Options {
			redact(&field.Options[j].Label, &field.Options[j].Value)
		}
		for j := range field.Default {
			redact(&field.Default[j])
		}
	}
	return q
}

// submitAnswer accepts an answer, or returns the errors of its values by field. The first accepted answer counts.
func (s *Service) submitAnswer(q *pendingQuestion, answer attributedAnswer) (fieldErrors map[string]string) {
	if !answer.Declined && q.Check != nil {
		err := background.CallRecovering(s.Log, "Question.Check", func() error { fieldErrors = maps.Clone(q.Check(answer.Values)); return nil })
		if err != nil {
			fieldErrors = map[string]string{"": "The answer could not be checked, so it was not sent."}
			if len(q.Fields) > 0 {
				fieldErrors = map[string]string{q.Fields[0].ID: fieldErrors[""]}
			}
		}
	}
	for field := range fieldErrors {
		fieldErrors[field], _ = s.Firewall.Redact(fieldErrors[field])
	}
	if len(fieldErrors) == 0 {
		select {
		case q.answers <- answer:
		default:
		}
	}
	return fieldErrors
}

// List returns the questions that wait in this process, by id.
func (s *Service) List() []OpenQuestion {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := []OpenQuestion{}
	for _, id := range slices.Sorted(maps.Keys(s.open)) {
		open = append(open, s.open[id].OpenQuestion)
	}
	return open
}

// AnswerAs answers the question with that id on behalf of user, whom the caller has authenticated.
func (s *Service) AnswerAs(id, user string, answer Answer) error {
	q := s.findQuestion(id)
	if q == nil {
		return errors.New("no such question is open")
	}
	if fieldErrors := s.submitAnswer(q, attributedAnswer{answer, user}); len(fieldErrors) > 0 {
		return fmt.Errorf("the answer is not valid: %v", fieldErrors)
	}
	return nil
}
