// Package form turns the schema of an ACP question into the fields of a Slack
// modal, and what was typed there into values that meet the schema.
package form

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/mail"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern"
)

// A Form is a schema of which every constraint can be enforced.
type Form struct {
	Title, Description string
	properties         []*property
}

type annotations struct {
	Title, Description string
	Meta               any `json:"_meta"`
	Examples           any
}

type choices struct {
	Enum, EnumNames []string
	OneOf, AnyOf    []struct {
		annotations
		Const string
	}
}

type property struct {
	annotations
	choices
	Type, Format, Pattern                    string
	Default                                  any
	MinLength, MaxLength, MinItems, MaxItems *int
	Minimum, Maximum                         *float64
	UniqueItems                              bool
	Items                                    *struct {
		choices
		Type string
	}

	name     string
	required bool
	pattern  *regexp.Regexp
	options  []postern.Choice
}

var formats = map[string]func(string) bool{
	"":          func(string) bool { return true },
	"email":     func(s string) bool { a, err := mail.ParseAddress(s); return err == nil && a.Address == s },
	"uri":       func(s string) bool { u, err := url.Parse(s); return err == nil && u.IsAbs() },
	"date":      func(s string) bool { _, err := time.Parse(time.DateOnly, s); return err == nil },
	"date-time": func(s string) bool { _, err := time.Parse(time.RFC3339, s); return err == nil },
}

var examples = map[string]string{"email": "name@example.com", "uri": "https://example.com", "date": "2030-12-31", "date-time": "2030-12-31T17:00:00Z"}

// decodeStrict rejects an unknown keyword, since it may be a constraint.
func decodeStrict(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	return decoder.Decode(into)
}

// Parse reads a schema. The fields keep its order.
func Parse(schema []byte) (*Form, error) {
	var s struct {
		annotations
		Type                 string
		Schema               string `json:"$schema"`
		Properties           json.RawMessage
		Required             []string
		AdditionalProperties bool
	}
	if err := decodeStrict(schema, &s); err != nil || cmp.Or(s.Type, "object") != "object" {
		return nil, fmt.Errorf("the schema cannot be shown in Slack: %w", cmp.Or(err, errors.New("it is no object")))
	}
	f := &Form{Title: s.Title, Description: s.Description}
	members := jsontext.NewDecoder(bytes.NewReader(s.Properties))
	if first, _ := members.ReadToken(); first.Kind() != '{' && len(s.Properties) > 0 {
		return nil, errors.New("the schema's properties are no object")
	}
	for len(s.Properties) > 0 && members.PeekKind() != '}' {
		name, err := members.ReadToken()
		if err != nil || len(f.properties) == 100 {
			return nil, cmp.Or(err, errors.New("the schema has more than 100 properties"))
		}
		p := &property{name: name.String()}
		value, err := members.ReadValue()
		if err = cmp.Or(err, decodeStrict(value, p), p.prepareSchema()); err != nil {
			return nil, fmt.Errorf("the property %q cannot be shown in Slack: %w", p.name, err)
		}
		p.required = slices.Contains(s.Required, p.name)
		f.properties = append(f.properties, p)
	}
	for _, name := range s.Required {
		if !slices.ContainsFunc(f.properties, func(p *property) bool { return p.name == name }) {
			return nil, fmt.Errorf("the schema requires %q, which it does not describe", name)
		}
	}
	return f, nil
}

func (p *property) prepareSchema() (err error) {
	c := p.choices
	if p.Type == "array" && p.Items != nil && cmp.Or(p.Items.Type, "string") == "string" {
		c = p.Items.choices
	}
	for i, value := range c.Enum {
		if p.options = append(p.options, postern.Choice{Value: value}); i < len(c.EnumNames) {
			p.options[i].Label = c.EnumNames[i]
		}
	}
	for _, option := range slices.Concat(c.OneOf, c.AnyOf) {
		p.options = append(p.options, postern.Choice{Value: option.Const, Label: option.Title})
	}
	switch {
	case !slices.Contains([]string{"string", "number", "integer", "boolean", "array"}, p.Type):
		return fmt.Errorf("its type is %q", p.Type)
	case p.Type == "array" && len(p.options) == 0:
		return errors.New("it is a list without choices")
	case len(c.Enum) > 0 && len(p.options) > len(c.Enum), len(p.options) > 0 && p.Type != "string" && p.Type != "array":
		return errors.New("its choices are not one list of strings")
	case formats[p.Format] == nil:
		return fmt.Errorf("its format is %q", p.Format)
	}
	p.pattern, err = regexp.Compile(p.Pattern)
	return err
}

// Fields returns the inputs of the modal.
func (f *Form) Fields() (fields []postern.Field) {
	for _, p := range f.properties {
		field := postern.Field{ID: p.name, Label: cmp.Or(p.Title, p.name), Hint: cmp.Or(p.Description, examples[p.Format]), Kind: postern.FieldText,
			Options: p.options, Optional: !p.required}
		switch {
		case p.Type == "array":
			field.Kind = postern.FieldMultiselect
		case len(p.options) > 0:
			field.Kind = postern.FieldSelect
		case p.Type == "boolean":
			field.Kind = postern.FieldBoolean
		case p.Type != "string":
			field.Kind = postern.FieldNumber
		}
		defaults, many := p.Default.([]any)
		if !many && p.Default != nil && p.Default != "" {
			defaults = []any{p.Default}
		}
		for _, value := range defaults {
			field.Default = append(field.Default, fmt.Sprint(value))
		}
		fields = append(fields, field)
	}
	return fields
}

// Read converts the submitted values to the schema's types, or returns an error message per invalid field.
func (f *Form) Read(values map[string][]string) (content map[string]any, fieldErrors map[string]string) {
	content, fieldErrors = map[string]any{}, map[string]string{}
	for _, p := range f.properties {
		typed := slices.DeleteFunc(slices.Clone(values[p.name]), func(s string) bool { return s == "" })
		if len(typed) == 0 {
			if p.required {
				fieldErrors[p.name] = "This is needed."
			}
		} else if value, message := p.parseValue(typed); message != "" {
			fieldErrors[p.name] = message
		} else {
			content[p.name] = value
		}
	}
	return content, fieldErrors
}

func (p *property) parseValue(typed []string) (value any, message string) {
	for _, one := range typed {
		if len(p.options) > 0 && !slices.ContainsFunc(p.options, func(o postern.Choice) bool { return o.Value == one }) {
			return nil, "Choose from the list."
		}
	}
	text := typed[0]
	switch {
	case p.Type == "array":
		chosen := slices.Compact(slices.Sorted(slices.Values(typed)))
		return chosen, checkBounds(len(chosen), p.MinItems, p.MaxItems, "Choose at %s %v.")
	case len(typed) > 1:
		return nil, "Give one value."
	case p.Type == "boolean" && text != "true" && text != "false":
		return nil, "Choose yes or no."
	case p.Type == "boolean":
		return text == "true", ""
	case p.Type == "integer":
		n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil {
			return nil, "Give a whole number."
		}
		return n, checkBounds(float64(n), p.Minimum, p.Maximum, "Give at %s %v.")
	case p.Type == "number":
		n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return nil, "Give a number."
		}
		return n, checkBounds(n, p.Minimum, p.Maximum, "Give at %s %v.")
	case p.Format != "":
		if text = strings.TrimSpace(text); !formats[p.Format](text) {
			return nil, "Write it like " + examples[p.Format] + "."
		}
	}
	if !p.pattern.MatchString(text) {
		return nil, "It must match " + p.Pattern
	}
	return text, checkBounds(utf8.RuneCountInString(text), p.MinLength, p.MaxLength, "Write at %s %v characters.")
}

func checkBounds[N int | float64](n N, minimum, maximum *N, format string) string {
	switch {
	case minimum != nil && n < *minimum:
		return fmt.Sprintf(format, "least", *minimum)
	case maximum != nil && n > *maximum:
		return fmt.Sprintf(format, "most", *maximum)
	}
	return ""
}
