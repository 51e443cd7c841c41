package slackio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/slack-go/slack"

	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/outbox"
)

const (
	maxModalBlocks = 100
	maxModalTitle  = 24
	maxOptions     = 100
	maxOptionValue = 150
	maxFieldLabel  = 2000
	maxID          = 255
	linkAction     = reservedIDPrefix + "_link"
)

// ErrCannotShow is wrapped by the error for a [Modal] that is invalid or exceeds Slack's limits.
var ErrCannotShow = errors.New("the form cannot be shown in Slack")

// A Modal is a dialog for one user. Its text is shown literally, never as markup.
type Modal struct {
	// Title and Submit, the button's label, are shortened to 24 characters.
	// Without Submit or Fields the modal can only be closed.
	Title, Submit string
	// Callback and Private are returned in the [Submission].
	Callback, Private string
	// Text holds paragraphs of any length.
	Text   []string
	Fields []Field
	// Link is a web address, shown in full with a button that opens it.
	Link string
}

// A FieldKind is the input type of a [Field]. The zero value means [FieldText].
type FieldKind string

// The kinds of field. A boolean's value is "true" or "false".
const (
	FieldText        FieldKind = "text"
	FieldNumber      FieldKind = "number"
	FieldSelect      FieldKind = "select"
	FieldMultiselect FieldKind = "multiselect"
	FieldBoolean     FieldKind = "boolean"
)

// A Field is one input of a modal.
type Field struct {
	ID, Label, Hint string
	Kind            FieldKind
	Options         []Choice
	Optional        bool
	// Default is the initial value. Only a multiselect may have several.
	Default []string
}

// A Choice is one option of a Field. Without a Label its Value is shown.
type Choice struct{ Value, Label string }

// Check returns [ErrCannotShow], with the reason, if [Client.OpenModal] would.
func (m Modal) Check() error {
	_, err := m.buildView()
	return err
}

// OpenModal shows m to the user whose click produced trigger. It returns [ErrCannotShow] for an
// invalid m. It does not retry after a rate limit, since trigger would expire.
func (c *Client) OpenModal(ctx context.Context, trigger string, m Modal) (viewID string, err error) {
	view, err := m.buildView()
	if err != nil {
		return "", err
	}
	const method = "views.open"
	err = c.tryCall(ratelimit.WithPriority(ctx, ratelimit.Control), method, "", trigger, func() error {
		response, err := c.api.OpenViewContext(ctx, trigger, view)
		if err == nil {
			viewID = response.ID
		}
		return err
	})
	if sendErr, isLimited := errors.AsType[*outbox.SendError](err); isLimited {
		ratelimit.Of(c).Release(ctx, ratelimit.Call{Method: method, ID: trigger})
		return "", sendErr.Err
	}
	return viewID, err
}

// FieldErrors is the ack that keeps a submitted modal open, with a message
// under each field named by its ID. With no errors it is nil.
func FieldErrors(byField map[string]string) any {
	if len(byField) == 0 {
		return nil
	}
	return object{"response_action": "errors", "errors": byField}
}

func (m Modal) buildView() (slack.ModalViewRequest, error) {
	short := func(s string) *slack.TextBlockObject {
		return &slack.TextBlockObject{Type: slack.PlainTextType, Text: truncateLabel(s, maxModalTitle)}
	}
	view := slack.ModalViewRequest{
		Type: slack.VTModal, Title: short(cmp.Or(m.Title, "Details")), Close: short("Close"),
		CallbackID: m.Callback, PrivateMetadata: m.Private, NotifyOnClose: m.Callback != "",
	}
	if m.Submit != "" || len(m.Fields) > 0 {
		view.Submit = short(cmp.Or(m.Submit, "Submit"))
	}
	blocks, err := m.buildBlocks()
	if err = errors.Join(err, checkLength("the callback", m.Callback, 0, maxID), checkLength("the private data", m.Private, 0, maxSection)); err != nil {
		return view, fmt.Errorf("%w: %w", ErrCannotShow, err)
	}
	view.Blocks.BlockSet, err = parseRawBlocks(encodeJSON(blocks))
	return view, err
}

func checkLength(what, s string, minLength, maxLength int) error {
	if _, rest := splitAtLength(s, maxLength, false); rest != "" || len(s) < minLength {
		return fmt.Errorf("%s must have %d to %d characters", what, minLength, maxLength)
	}
	return nil
}

func (m Modal) buildBlocks() ([]object, error) {
	blocks := []object{}
	for _, paragraph := range append(slices.Clip(m.Text), m.Link) {
		var head string
		for rest := revealHidden(paragraph, true); rest != "" && len(blocks) <= maxModalBlocks; {
			head, rest = splitAtLength(rest, maxSection, true)
			blocks = append(blocks, object{"type": "section", "text": newPlainText(Escape(head))})
		}
	}
	if m.Link != "" {
		if u, err := url.Parse(m.Link); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" || len(m.Link) > maxSection {
			return nil, fmt.Errorf("the link must be an http or https address of at most %d characters", maxSection)
		}
		button := object{"type": "button", "text": newPlainText("Open link"), "action_id": linkAction, "url": m.Link}
		blocks = append(blocks, object{"type": "actions", "elements": []object{button}})
	}
	seen := map[string]bool{}
	for _, f := range m.Fields {
		input, err := f.buildInput()
		if seen[f.ID] {
			err = errors.New("its id is used twice")
		}
		if err != nil {
			return nil, fmt.Errorf("field %.80q: %w", f.ID, err)
		}
		seen[f.ID], blocks = true, append(blocks, input)
	}
	if len(blocks) > maxModalBlocks {
		return nil, fmt.Errorf("it needs more than %d blocks; shorten the text, or ask for fewer fields", maxModalBlocks)
	}
	return blocks, nil
}

func (f Field) buildInput() (object, error) {
	label, hint := Escape(revealHidden(cmp.Or(f.Label, f.ID), false)), Escape(revealHidden(f.Hint, true))
	element, err := f.buildElement()
	err = errors.Join(err, checkLength("the id", f.ID, 1, maxID), checkLength("the label", label, 1, maxFieldLabel), checkLength("the hint", hint, 0, maxFieldLabel))
	if err != nil {
		return nil, err
	}
	element["action_id"] = "value"
	input := object{"type": "input", "block_id": f.ID, "label": newPlainText(label), "optional": f.Optional, "element": element}
	if hint != "" {
		input["hint"] = newPlainText(hint)
	}
	return input, nil
}

func (f Field) buildElement() (object, error) {
	if len(f.Default) > 1 && f.Kind != FieldMultiselect {
		return nil, errors.New("only a multiselect can have several defaults")
	}
	var element object
	switch f.Kind {
	case FieldText, "":
		element = object{"type": "plain_text_input"}
	case FieldNumber:
		element = object{"type": "number_input", "is_decimal_allowed": true}
	case FieldSelect:
		return f.buildChoice("static_select", f.Options)
	case FieldMultiselect:
		return f.buildChoice("multi_static_select", f.Options)
	case FieldBoolean:
		return f.buildChoice("radio_buttons", []Choice{{"true", "Yes"}, {"false", "No"}})
	default:
		return nil, fmt.Errorf("the kind %q is not text, number, select, multiselect or boolean", f.Kind)
	}
	initial := strings.Join(f.Default, "")
	if initial != "" {
		element["initial_value"] = initial
	}
	return element, checkLength("the default", initial, 0, maxSection)
}

func (f Field) buildChoice(kind string, options []Choice) (object, error) {
	if len(options) == 0 || len(options) > maxOptions {
		return nil, fmt.Errorf("it has %d options, and Slack shows 1 to %d", len(options), maxOptions)
	}
	var list, chosen []object
	byValue := map[string]object{}
	for _, o := range options {
		label := Escape(revealHidden(cmp.Or(o.Label, o.Value), false))
		if err := errors.Join(checkLength("an option's value", o.Value, 1, maxOptionValue), checkLength("an option's label", label, 1, maxLabel)); err != nil {
			return nil, err
		}
		if byValue[o.Value] != nil {
			return nil, fmt.Errorf("the option %q is listed twice", o.Value)
		}
		byValue[o.Value] = object{"text": newPlainText(label), "value": o.Value}
		list = append(list, byValue[o.Value])
	}
	for _, value := range f.Default {
		if byValue[value] == nil {
			return nil, fmt.Errorf("the default %.80q is not an option", value)
		}
		chosen = append(chosen, byValue[value])
	}
	element := object{"type": kind, "options": list}
	if chosen != nil && f.Kind == FieldMultiselect {
		element["initial_options"] = chosen
	} else if chosen != nil {
		element["initial_option"] = chosen[0]
	}
	return element, nil
}
