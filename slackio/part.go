package slackio

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/slack-go/slack"

	"github.com/postern/postern/internal/ratelimit"
)

const partVersion = 1

// A Part is the body of an outbox message: one operation in Slack. Set Channel, Thread for a
// reply, and one of: Markdown; Text, with or without Blocks; Reaction; File; Delete; Session.
//
// A new body under the same key updates the message. A key cannot change between a file and a
// text, and cannot be reused after Delete.
type Part struct {
	Channel string `json:"channel"`
	Thread  string `json:"thread,omitempty"`
	// Target is the ts of the message to react to, edit or delete. Empty means the message that
	// was posted under the same key.
	Target string `json:"target,omitempty"`

	// Markdown is one chunk from [Split].
	Markdown string `json:"markdown,omitempty"`
	// Text is mrkdwn of at most 4,000 bytes, sent as it is: see [Escape]. With
	// Blocks it shows only in notifications.
	Text   string          `json:"text,omitempty"`
	Blocks json.RawMessage `json:"-"`
	// Reaction is an emoji's name, to add or, with Remove, to take away.
	Reaction string  `json:"reaction,omitempty"`
	Remove   bool    `json:"remove,omitempty"`
	File     *Upload `json:"file,omitempty"`
	Delete   bool    `json:"delete,omitempty"`
	// Session sets the thread's status in the agent interface.
	Session *Session `json:"session,omitempty"`
	// Tasks are shown as a plan block above Markdown or, with OnlyTasks, instead of it. Markdown
	// is shown alone unless [Client.CanShowTasks].
	Tasks     []Task `json:"tasks,omitempty"`
	OnlyTasks bool   `json:"onlyTasks,omitzero"`
	// Footer is shown below Markdown or, without Markdown, alone. Text is then for notifications.
	Footer *Footer `json:"footer,omitempty"`
}

// A Footer is one line of plain text and a button, which produces a [Click] with Action and Value.
type Footer struct {
	Text   string `json:"text"`
	Label  string `json:"label"`
	Action string `json:"action"`
	Value  string `json:"value"`
}

func (f *Footer) buildBlocks() []slack.Block {
	const maxTextRunes = 1000
	newText := func(text string, maxRunes int) *slack.TextBlockObject {
		return slack.NewTextBlockObject(slack.PlainTextType, truncateLabel(revealHidden(text, false), maxRunes), false, false)
	}
	return []slack.Block{slack.NewContextBlock("", newText(f.Text, maxTextRunes)),
		slack.NewActionBlock("", slack.NewButtonBlockElement(f.Action, f.Value, newText(f.Label, maxLabel)))}
}

// Method returns the Web API method that sending p calls first, given the receipt of an earlier
// delivery. It returns "" for a file, which takes several calls.
func (p Part) Method(receipt string) string {
	switch {
	case p.File != nil:
		return ""
	case p.Session != nil:
		return setStatusMethod
	case p.Reaction != "" && p.Remove:
		return ratelimit.MethodRemoveReaction
	case p.Reaction != "":
		return ratelimit.MethodAddReaction
	case p.Delete:
		return "chat.delete"
	case p.Target != "" || receipt != "":
		return ratelimit.MethodUpdate
	}
	return ratelimit.MethodPost
}

// An Upload is a file to share.
type Upload struct {
	Name string `json:"name"`
	Data []byte `json:"-"`
}

// A storedPart is a line of JSON, which a file's bytes follow.
type storedPart struct {
	Version int `json:"v"`
	Part
	Blocks string `json:"blocks,omitempty"` // as a string, so that encoding cannot fail
}

// Encode returns the form in which p is stored.
func (p Part) Encode() []byte {
	body := encodeJSON(storedPart{partVersion, p, string(p.Blocks)})
	if p.File != nil {
		body = append(append(body, '\n'), p.File.Data...)
	}
	return body
}

// DecodePart reverses [Part.Encode]. It returns an error if body is corrupt or has a newer
// version. File.Data aliases body.
func DecodePart(body []byte) (Part, error) {
	line, data, _ := bytes.Cut(body, []byte("\n"))
	var stored storedPart
	err := jsonv2.Unmarshal(line, &stored)
	switch {
	case stored.Version > partVersion:
		return Part{}, fmt.Errorf("the stored message has version %d and this program reads %d; update it", stored.Version, partVersion)
	case err != nil:
		return Part{}, fmt.Errorf("the stored message is damaged: %w", err)
	case stored.Version < 1:
		return Part{}, errors.New("the stored message is damaged: it has no version")
	}
	p := stored.Part
	if stored.Blocks != "" {
		p.Blocks = json.RawMessage(stored.Blocks)
	}
	if p.File != nil {
		p.File.Data = data
	}
	return p, nil
}
