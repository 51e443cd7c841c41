package mcpchan

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
)

// Claude Code's tools that wait at the terminal unless the hook returns their input.
const (
	toolAskUserQuestion = "AskUserQuestion"
	toolExitPlanMode    = "ExitPlanMode"
)

// A question is one element of AskUserQuestion's input.
type question struct {
	Question    string
	MultiSelect bool
	Options     []struct{ Label, Description string }
}

// askQuestions shows AskUserQuestion as a private question, and returns the answers as the tool's input.
func (c *Channel) askQuestions(ctx context.Context, e event, a policy.Action, reason cause) verdict {
	const useReply = " Ask with the reply tool instead."
	if reason.only == nil {
		return verdict{Reason: "More than one person may be waiting, so this question has no recipient." + useReply}
	}
	if reason.only.Effect(a) == policy.Deny {
		return newVerdict(c.authorizeAction(ctx, a, reason))
	}
	var input struct{ Questions []question }
	if err := json.Unmarshal(e.Input, &input); err != nil || len(input.Questions) == 0 {
		return verdict{Reason: "The input has no questions." + useReply}
	}
	defer c.activity.beginCall()()
	answer, err := reason.only.Ask(ctx, buildQuestion(input.Questions))
	switch {
	case errors.Is(err, postern.ErrStopped):
		return newVerdict(err)
	case errors.Is(err, postern.ErrUnanswered):
		return verdict{Reason: "The person did not answer in time."}
	case err != nil:
		return verdict{Reason: "The question cannot be shown in Slack." + useReply}
	case answer.Declined:
		return verdict{Reason: "The person declined to answer."}
	}
	answers, args := map[string]string{}, maps.Clone(a.Args)
	for i, q := range input.Questions {
		answers[q.Question] = q.formatAnswer(i, answer.Values)
	}
	args["answers"] = answers
	updated, _ := json.Marshal(args) // it came from JSON
	return verdict{Allow: true, UpdatedInput: updated}
}

func getFieldIDs(index int) (choice, other string) {
	return "choice" + strconv.Itoa(index), "other" + strconv.Itoa(index)
}

// buildQuestion gives each question a list of its options and a field for another answer.
func buildQuestion(questions []question) postern.Question {
	form := postern.Question{Title: "Claude Code asks"}
	for i, q := range questions {
		choiceID, otherID := getFieldIDs(i)
		choice := postern.Field{ID: choiceID, Label: q.Question, Kind: postern.FieldSelect, Optional: true}
		if q.MultiSelect {
			choice.Kind = postern.FieldMultiselect
		}
		var hints []string
		for j, option := range q.Options {
			choice.Options = append(choice.Options, postern.Choice{Value: strconv.Itoa(j), Label: option.Label})
			if option.Description != "" {
				hints = append(hints, option.Label+": "+option.Description)
			}
		}
		choice.Hint = strings.Join(hints, "\n")
		form.Fields = append(form.Fields, choice, postern.Field{ID: otherID, Label: "Other answer", Optional: true})
	}
	form.Check = func(values map[string][]string) map[string]string {
		fieldErrors := map[string]string{}
		for i, q := range questions {
			if choiceID, _ := getFieldIDs(i); q.formatAnswer(i, values) == "" {
				fieldErrors[choiceID] = "Choose an option, or type another answer."
			}
		}
		return fieldErrors
	}
	return form
}

// formatAnswer joins the selected labels and the typed answer of the question at index.
func (q question) formatAnswer(index int, values map[string][]string) string {
	choiceID, otherID := getFieldIDs(index)
	var parts []string
	for j, option := range q.Options {
		if slices.Contains(values[choiceID], strconv.Itoa(j)) {
			parts = append(parts, option.Label)
		}
	}
	return strings.TrimSpace(strings.Join(append(parts, values[otherID]...), ", "))
}
