package postern

import (
	"context"
	"time"

	"github.com/postern/postern/internal/questions"
	"github.com/postern/postern/slackio"
)

// DefaultQuestionTimeout is how long a [Question] without a Timeout stays open.
const DefaultQuestionTimeout = questions.DefaultTimeout

// A Question is shown to the thread's user in a modal. Neither it nor its answer is stored or journaled.
type Question struct {
	// Title heads the modal. Empty means "A private question".
	Title string `json:"title"`
	// Text is plain text above the fields.
	Text string `json:"text"`
	// Fields are the inputs. Without any, the user only confirms or declines.
	Fields []Field `json:"fields,omitempty"`
	// Link, if set, is a web page for the user to open.
	Link string `json:"link,omitempty"`
	// Check, if set, returns an error message for each invalid value, by field
	// id. The user can then correct them. A panic rejects the answer.
	Check func(values map[string][]string) map[string]string `json:"-"`
	// Timeout is how long the question stays open. Zero means DefaultQuestionTimeout.
	Timeout time.Duration `json:"-"`
}

// A Field is one input of a [Question].
type Field = slackio.Field

// A Choice is one option of a [Field].
type Choice = slackio.Choice

// The kinds of [Field]. A boolean's value is "true" or "false".
const (
	FieldText        = slackio.FieldText
	FieldNumber      = slackio.FieldNumber
	FieldSelect      = slackio.FieldSelect
	FieldMultiselect = slackio.FieldMultiselect
	FieldBoolean     = slackio.FieldBoolean
)

// An Answer is the user's response to a [Question].
type Answer struct {
	// Values holds the fields that were filled in, by field id.
	Values map[string][]string `json:"values,omitempty"`
	// Declined reports whether the user clicked Decline. Values is then empty.
	Declined bool `json:"declined,omitempty"`
}

// Ask posts a button that opens the question for the thread's user alone, and
// waits for the answer. It returns [ErrUnanswered] after the timeout. It fails
// at once if a bot started the turn, or if Slack cannot show the question.
func (t *Thread) Ask(ctx context.Context, q Question) (Answer, error) {
	answer, err := t.bridge.questions.Ask(ctx, t.handle, questions.Question(q))
	return Answer(answer), err
}
