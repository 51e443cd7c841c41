package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// A Condition restricts the value of one argument. Every field that is set must hold.
// Numbers are compared exactly, as decimals.
type Condition struct {
	// Equals is a string, a number or a boolean.
	Equals any `json:"eq,omitempty" jsonc:"filled"`
	// In lists the strings, numbers or booleans of which the value must be one.
	In []any `json:"in,omitempty" jsonc:"filled"`
	// Glob is a pattern for a string, in which * is any characters.
	Glob string `json:"glob,omitempty" jsonc:"filled"`
	// The bounds are numbers.
	GreaterThan any `json:"gt,omitempty" jsonc:"filled"`
	AtLeast     any `json:"gte,omitempty" jsonc:"filled"`
	LessThan    any `json:"lt,omitempty" jsonc:"filled"`
	AtMost      any `json:"lte,omitempty" jsonc:"filled"`
}

// A condition is a compiled Condition.
type condition struct {
	path   []string
	values []any // of which the argument must be one, if there are any
	glob   string
	bounds []bound
}

// A bound holds if the result of comparing a value with limit is between lowest and highest.
type bound struct {
	limit           *big.Rat
	lowest, highest int
}

// compileConditions normalizes the numbers in args, and returns its conditions by name.
func compileConditions(args map[string]Condition) (normalized map[string]Condition, conditions []condition, err error) {
	if len(args) == 0 {
		return nil, nil, nil
	}
	if err := convertByJSON(args, &normalized); err != nil {
		return nil, nil, fmt.Errorf("args: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(normalized)) {
		c, err := compileCondition(name, normalized[name])
		if err != nil {
			return nil, nil, fmt.Errorf("args %.60q: %w", name, err)
		}
		conditions = append(conditions, c)
	}
	return normalized, conditions, nil
}

func compileCondition(name string, source Condition) (condition, error) {
	c := condition{path: strings.Split(name, "."), values: source.In, glob: source.Glob}
	if slices.ContainsFunc(c.path, func(key string) bool {
		return key == "" || strings.TrimSpace(key) != key || strings.ContainsFunc(key, isLookalike)
	}) {
		return c, errors.New(`the name must be an argument, or a path such as "customer.country"`)
	}
	if source.Equals != nil {
		if c.values = []any{source.Equals}; source.In != nil {
			return c, errors.New(`it has both "eq" and "in"; remove one`)
		}
	}
	if slices.ContainsFunc(c.values, func(v any) bool { return getScalarKind(v) == "" }) {
		return c, errors.New(`"eq" and "in" take strings, numbers and booleans`)
	}
	for i, limit := range []any{source.GreaterThan, source.AtLeast, source.LessThan, source.AtMost} {
		if limit == nil {
			continue
		}
		b := []bound{{lowest: 1, highest: 1}, {lowest: 0, highest: 1}, {lowest: -1, highest: -1}, {lowest: -1, highest: 0}}[i]
		if b.limit = parseNumber(limit); b.limit == nil {
			return c, fmt.Errorf("%q must be a number without quotes, not %#v", []string{"gt", "gte", "lt", "lte"}[i], limit)
		}
		for _, lower := range c.bounds {
			if order := lower.limit.Cmp(b.limit); lower.highest == 1 && b.lowest == -1 && (order > 0 || order == 0 && (lower.lowest == 1 || b.highest == -1)) {
				return c, errors.New("no number is within its bounds")
			}
		}
		c.bounds = append(c.bounds, b)
	}
	switch {
	case len(c.values) == 0 && c.glob == "" && len(c.bounds) == 0:
		return c, errors.New("the condition is empty; use eq, in, glob, gt, gte, lt or lte")
	case c.glob != "" && len(c.bounds) > 0:
		return c, errors.New(`"glob" is for a string and a bound is for a number; remove one`)
	}
	return c, nil
}

// parseNumber returns nil unless value is a JSON number of at most 400 characters with an exponent of at most 400.
func parseNumber(value any) *big.Rat {
	const limit = 400
	number, _ := value.(json.Number)
	if _, exponent, ok := strings.Cut(strings.ToLower(string(number)), "e"); ok {
		if n, err := strconv.Atoi(exponent); err != nil || n < -limit || n > limit {
			return nil
		}
	}
	if len(number) > limit || !json.Valid([]byte(number)) {
		return nil
	}
	exact, _ := new(big.Rat).SetString(string(number))
	return exact
}

func getScalarKind(value any) string {
	switch value.(type) {
	case string:
		return "string"
	case bool:
		return "boolean"
	}
	if parseNumber(value) != nil {
		return "number"
	}
	return ""
}

// matchConditions evaluates Match.Args. A value that is missing or has another type than its
// condition is a possible match for a strict rule, and no match for a rule that approves.
func (r *rule) matchConditions(args map[string]any) matchResult {
	result := yes
	for i := range r.conditions {
		result = min(result, r.matchCondition(&r.conditions[i], findArgument(args, r.conditions[i].path)))
	}
	if result == maybe && !r.strict {
		return no
	}
	return result
}

func (r *rule) matchCondition(c *condition, value any) matchResult {
	kind, result := getScalarKind(value), yes
	text, _ := value.(string)
	if kind == "" || c.glob != "" && kind != "string" || len(c.bounds) > 0 && kind != "number" {
		return maybe
	}
	if len(c.values) > 0 {
		if !slices.ContainsFunc(c.values, func(v any) bool { return getScalarKind(v) == kind }) {
			return maybe
		}
		result = toMatchResult(slices.ContainsFunc(c.values, func(v any) bool {
			expected, isString := v.(string)
			return equalValues(v, value) || r.strict && isString && kind == "string" && strings.EqualFold(expected, strings.TrimSpace(text))
		}))
	}
	if c.glob != "" {
		result = min(result, toMatchResult(r.matchGlob(c.glob, text) || r.strict && r.matchGlob(c.glob, strings.TrimSpace(text))))
	}
	for _, b := range c.bounds {
		order := parseNumber(value).Cmp(b.limit)
		result = min(result, toMatchResult(b.lowest <= order && order <= b.highest))
	}
	return result
}

// findArgument returns the value at path, or nil if there is none. It also returns nil if another key
// differs only in letter case, since a tool that decodes with encoding/json may read that one.
func findArgument(args map[string]any, path []string) (value any) {
	for _, key := range path {
		for other := range args {
			if other != key && strings.EqualFold(other, key) {
				return nil
			}
		}
		value = normalizeValue(args[key])
		args, _ = value.(map[string]any)
	}
	return value
}

// coversConditions reports whether every value that satisfies other's conditions satisfies r's.
func (r *rule) coversConditions(other *rule) bool {
	return !slices.ContainsFunc(r.conditions, func(wide condition) bool {
		return !slices.ContainsFunc(other.conditions, func(narrow condition) bool {
			return slices.Equal(wide.path, narrow.path) && (wide.glob == "" || wide.glob == narrow.glob) && coversAll(wide.values, narrow.values, equalValues) &&
				!slices.ContainsFunc(wide.bounds, func(b bound) bool { return !slices.ContainsFunc(narrow.bounds, b.isImpliedBy) })
		})
	})
}

func (b bound) isImpliedBy(other bound) bool {
	order := other.limit.Cmp(b.limit)
	if order == 0 {
		return b.lowest <= other.lowest && other.highest <= b.highest
	}
	return order > 0 && b.highest == 1 && other.highest == 1 || order < 0 && b.lowest == -1 && other.lowest == -1
}

// excludesConditions reports whether r and other have conditions that no one value satisfies.
func (r *rule) excludesConditions(other *rule) bool {
	for _, a := range r.conditions {
		for _, b := range other.conditions {
			isDisjoint := !anyIntersect(a.values, b.values, equalValues) || slices.ContainsFunc(a.bounds, func(x bound) bool {
				complement := bound{x.limit, -1, x.lowest - 1}
				if x.lowest == -1 {
					complement = bound{x.limit, x.highest + 1, 1}
				}
				return slices.ContainsFunc(b.bounds, complement.isImpliedBy)
			})
			if slices.Equal(a.path, b.path) && isDisjoint {
				return true
			}
		}
	}
	return false
}
