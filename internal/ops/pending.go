package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/questions"
	"github.com/postern/postern/outbox"
)

func (h *Service) listApprovals(ctx context.Context, _ call, _ none) ([]admin.Approval, error) {
	all, err := admin.Of(h.Bridge).ListApprovals(ctx)
	if err != nil {
		return nil, err
	}
	for i, a := range all {
		all[i].AllowedBy = orEmpty(a.AllowedBy)
	}
	slices.SortStableFunc(all, func(a, b admin.Approval) int { return a.Expires.Compare(b.Expires) })
	return all, nil
}

type decision struct {
	Action string `json:"action" oneof:"allow deny"`
}

func (h *Service) decideApproval(ctx context.Context, c call, in decision) (okResponse, error) {
	if in.Action == "" {
		return okResponse{}, Fail(http.StatusBadRequest, `give an action: "allow" or "deny"`)
	}
	err := admin.Of(h.Bridge).Vote(ctx, c.args[0], c.Name, in.Action == "allow")
	if errors.Is(err, approvals.ErrNotFound) {
		return okResponse{}, statusError{err, http.StatusNotFound}
	}
	return toResponse(err)
}

type question struct {
	ID      string  `json:"id"`
	Channel string  `json:"channel"`
	Thread  string  `json:"thread"`
	User    string  `json:"user"`
	Title   string  `json:"title"`
	Text    string  `json:"text"`
	Link    string  `json:"link,omitempty"`
	Fields  []field `json:"fields"`
}

type field struct {
	ID       string   `json:"id"`
	Label    string   `json:"label"`
	Hint     string   `json:"hint,omitempty"`
	Kind     string   `json:"kind"`
	Optional bool     `json:"optional"`
	Default  []string `json:"default"`
	Options  []choice `json:"options,omitempty"`
}

type choice struct {
	Value string `json:"value"`
	Label string `json:"label"`
}

func (h *Service) listQuestions(context.Context, call, none) ([]question, error) {
	all := []question{}
	for _, q := range admin.Of(h.Bridge).Questions.List() {
		fields := []field{}
		for _, f := range q.Fields {
			var options []choice
			for _, o := range f.Options {
				options = append(options, choice{o.Value, cmp.Or(o.Label, o.Value)})
			}
			fields = append(fields, field{f.ID, cmp.Or(f.Label, f.ID), f.Hint, string(cmp.Or(f.Kind, postern.FieldText)), f.Optional, orEmpty(f.Default), options})
		}
		all = append(all, question{q.ID, q.Channel, q.Root, q.User, q.Title, q.Text, q.Link, fields})
	}
	return all, nil
}

type answer struct {
	Action string `json:"action" oneof:"accept decline cancel"`
	// Content holds a value, or a list of them, by field.
	Content map[string]any `json:"content,omitempty"`
}

func (h *Service) answerQuestion(_ context.Context, c call, in answer) (okResponse, error) {
	open := admin.Of(h.Bridge).Questions.List()
	i := slices.IndexFunc(open, func(q questions.OpenQuestion) bool { return q.ID == c.args[0] })
	if i < 0 {
		return okResponse{}, Fail(http.StatusNotFound, "no such question is open")
	}
	a := postern.Answer{Declined: in.Action != "accept"}
	var err error
	if in.Action == "" {
		err = errors.New(`give an action: "accept" or "decline"`)
	} else if !a.Declined {
		a.Values, err = validateAnswer(open[i].Fields, in.Content)
	}
	if err == nil {
		err = admin.Of(h.Bridge).AnswerQuestion(c.args[0], c.Name, questions.Answer(a))
	}
	if err != nil {
		return okResponse{}, statusError{err, http.StatusBadRequest}
	}
	return okResponse{true}, nil
}

// validateAnswer applies the constraints of the Slack form to an operator's answer.
func validateAnswer(fields []postern.Field, content map[string]any) (map[string][]string, error) {
	values := map[string][]string{}
	for _, f := range fields {
		given, isList := content[f.ID].([]any)
		if !isList && content[f.ID] != nil && content[f.ID] != "" {
			given = []any{content[f.ID]}
		}
		delete(content, f.ID)
		for _, v := range given {
			if !isValidValue(f, v) {
				return nil, fmt.Errorf("%s cannot take that value", cmp.Or(f.Label, f.ID))
			}
			values[f.ID] = append(values[f.ID], fmt.Sprint(v))
		}
		if len(given) == 0 && !f.Optional {
			return nil, fmt.Errorf("%s needs a value", cmp.Or(f.Label, f.ID))
		} else if len(given) > 1 && f.Kind != postern.FieldMultiselect {
			return nil, fmt.Errorf("%s takes one value", cmp.Or(f.Label, f.ID))
		}
	}
	if len(content) > 0 {
		return nil, fmt.Errorf("the question has no field %q", slices.Sorted(maps.Keys(content))[0])
	}
	return values, nil
}

func isValidValue(f postern.Field, v any) bool {
	switch v.(type) {
	case []any, map[string]any, nil:
		return false
	}
	text := fmt.Sprint(v)
	switch f.Kind {
	case postern.FieldNumber:
		n, err := strconv.ParseFloat(text, 64)
		return err == nil && n-n == 0 // neither NaN nor infinite
	case postern.FieldBoolean:
		return text == "true" || text == "false"
	case postern.FieldSelect, postern.FieldMultiselect:
		return slices.ContainsFunc(f.Options, func(o postern.Choice) bool { return o.Value == text })
	}
	return true
}

// Waiting is a message that is not delivered, or a turn that is quarantined.
type Waiting struct {
	Kind string `json:"kind"`
	outbox.Item
	admin.ItemDescription
}

// Undelivered lists the messages and then the turns.
func Undelivered(ctx context.Context, b *postern.Bridge) ([]Waiting, error) {
	all := []Waiting{}
	messages, err := admin.Of(b).ListOutbox(ctx)
	if err != nil {
		return nil, err
	}
	for _, item := range messages {
		all = append(all, Waiting{Kind: "message", Item: item})
	}
	turns, err := admin.Of(b).ListInbox(ctx)
	for _, item := range turns {
		if item.State == outbox.Dead {
			all = append(all, Waiting{Kind: "turn", Item: item})
		}
	}
	return all, err
}

// maxDescribedItems bounds the bodies that one request reads.
const maxDescribedItems = 100

func (h *Service) listUndelivered(ctx context.Context, c call, _ none) ([]Waiting, error) {
	all, err := Undelivered(ctx, h.Bridge)
	if err != nil {
		return nil, err
	}
	var keys []string
	var described []*Waiting
	for i, waiting := range all {
		if isStuck := waiting.State == outbox.Dead || waiting.State == outbox.Uncertain; len(keys) < maxDescribedItems && (isStuck || len(all) <= maxDescribedItems) {
			keys, described = append(keys, waiting.Key), append(described, &all[i])
		}
	}
	descriptions, err := admin.Of(h.Bridge).DescribeItems(ctx, keys)
	for i, description := range descriptions {
		if c.May(Admin) != nil { // the read scope sees no message's text
			description.Excerpt = ""
		}
		described[i].ItemDescription = description
	}
	return all, err
}

type item struct {
	Key string `json:"key"`
}

func (h *Service) retryItem(ctx context.Context, c call, in item) (okResponse, error) {
	return toResponse(admin.Of(h.Bridge).RetryItem(ctx, in.Key, c.Name))
}

func (h *Service) dropItem(ctx context.Context, c call, in item) (okResponse, error) {
	return toResponse(admin.Of(h.Bridge).DropItem(ctx, in.Key, c.Name))
}

type post struct {
	Channel string   `json:"channel" id:"channel"`
	Text    string   `json:"text"`
	Grants  []string `json:"grants,omitempty"`
	// Ask shows the owner a card if there is no grant, and waits for it.
	Ask bool `json:"ask,omitempty"`
}

type posted struct {
	Channel string `json:"channel"`
	TS      string `json:"ts"`
}

func (h *Service) postMessage(ctx context.Context, c call, in post) (posted, error) {
	if in.Channel == "" || in.Text == "" {
		return posted{}, Fail(http.StatusBadRequest, "a post needs a channel and a text")
	}
	if h.Connection != nil && h.Connection.Stopped() {
		return posted{}, Fail(http.StatusConflict, "the connection is stopped; start it first")
	}
	if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "a post in "+in.Channel, "requested"); err != nil {
		return posted{}, err
	}
	ts, err := h.Bridge.Post(ctx, postern.Post(in))
	if errors.Is(err, postern.ErrDenied) {
		err = statusError{err, http.StatusForbidden}
	} else if errors.Is(err, postern.ErrTooLarge) {
		err = statusError{err, http.StatusRequestEntityTooLarge}
	}
	return posted{in.Channel, ts}, err
}
