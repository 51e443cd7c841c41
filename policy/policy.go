// Package policy decides whether an agent's action is allowed, is denied, or requires approval.
//
// An action is split into parts: each command of a shell line, each redirection, each file. For
// each part the highest tier with a match decides, and within a tier the first rule. The action
// gets the strictest result of its parts, so approving one part never approves another. A part
// that no rule matches requires approval. An unknown value never satisfies a rule that approves,
// and is a possible match for a rule that restricts.
//
// Evaluation performs no I/O except through the caller's [Resolver].
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tailscale/hujson"

	"github.com/postern/postern/internal/jsonc"
)

// Policy is an indexed set of rules. A nil or zero Policy requires approval for every action. It
// is safe for concurrent use.
type Policy struct {
	rules         []*rule // in the order in which they are tried
	activityRules []*rule // those with a MinActivity
	digest        string
	// hasElevatedRule means that a rule can request elevation.
	hasElevatedRule bool

	// The index is built on first use: once without a resolver, once with.
	indexes [2]struct {
		once sync.Once
		*index
	}

	readRulesOnce sync.Once
	readRules     readRules
}

// New returns a policy of rules, in order. It returns an error for an invalid rule or a duplicate
// ID.
func New(rules ...Rule) (*Policy, error) {
	p := &Policy{rules: make([]*rule, len(rules))}
	ids := make(map[string]bool, len(rules))
	for i, source := range rules {
		r, err := compileRule(source)
		if err != nil {
			return nil, err
		}
		if ids[r.ID] {
			return nil, &duplicateError{id: r.ID, index: i}
		}
		if ids[r.ID], p.rules[i] = true, r; r.Match.MinActivity != nil {
			p.activityRules = append(p.activityRules, r)
		}
		p.hasElevatedRule = p.hasElevatedRule || r.Elevated
	}
	slices.SortStableFunc(p.rules, func(a, b *rule) int { return a.Match.Tier.getRank() - b.Match.Tier.getRank() })
	p.breakTies()
	p.deferBlanketApprovals()
	var err error
	p.digest, err = computeDigest("postern policy 1", p.listRules())
	return p, err
}

type duplicateError struct {
	id    string
	index int
}

func (e *duplicateError) Error() string {
	return fmt.Sprintf("two rules have the id %q; rename one", e.id)
}

// breakTies sorts rules that have the same effect and match by priority.
func (p *Policy) breakTies() {
	if !slices.ContainsFunc(p.rules, func(r *rule) bool { return r.Priority != nil }) {
		return
	}
	paths := map[string][]int{}
	for i, r := range p.rules {
		key, _ := computeDigest(string(r.Effect), r.Match) // New reports the error
		paths[key] = append(paths[key], i)
	}
	priority := func(r *rule) int { return *cmp.Or(r.Priority, new(DefaultPriority)) }
	for _, at := range paths {
		tied := make([]*rule, len(at))
		for i := range at {
			tied[i] = p.rules[at[i]]
		}
		slices.SortStableFunc(tied, func(a, b *rule) int { return cmp.Compare(priority(a), priority(b)) })
		for i := range at {
			p.rules[at[i]] = tied[i]
		}
	}
}

// Parse parses the rules under the "policy" key of access.json, or a bare list of rules. It
// returns an error, with name and the position, for invalid syntax or an invalid rule.
func Parse(name string, data []byte) (*Policy, error) {
	f, err := jsonc.Parse(name, data)
	if err != nil {
		return nil, err
	}
	if err := f.CheckVersion(1); err != nil {
		return nil, err
	}
	list, err := findRules(f)
	if err != nil {
		return nil, err
	}
	var rules []Rule
	if list != nil {
		if err := f.Decode(list, &rules); err != nil {
			return nil, err
		}
	}
	p, err := New(rules...)
	if twice, ok := errors.AsType[*duplicateError](err); ok {
		return nil, f.Errorf(list.Value.(*hujson.Array).Elements[twice.index].StartOffset, "%w", err)
	}
	return p, err
}

func findRules(f *jsonc.File) (list *hujson.Value, err error) {
	object, ok := f.Root.Value.(*hujson.Object)
	if !ok {
		return &f.Root, nil
	}
	for i := range object.Members {
		m := &object.Members[i]
		switch key := m.Name.Value.(hujson.Literal).String(); {
		case key == "policy" && list != nil:
			return nil, f.Errorf(m.Name.StartOffset, `duplicate key "policy"; merge the two lists`)
		case key == "policy":
			list = &m.Value
		case key == "effect":
			return nil, f.Errorf(f.Root.StartOffset, "this is one rule; put it in a list: [ … ]")
		case key == "policies", key == "rules", key != "dmPolicy" && jsonc.Nearest(key, "policy") != "":
			return nil, f.Errorf(m.Name.StartOffset, `unknown key %q; did you mean "policy"?`, key)
		}
	}
	return list, nil
}

// Rules returns the rules in the order in which they are tried.
func (p *Policy) Rules() []Rule { return p.orEmpty().listRules() }

func (p *Policy) listRules() []Rule {
	rules := []Rule{}
	for _, r := range p.rules {
		rules = append(rules, r.Rule)
	}
	return rules
}

// Digest identifies the rules, whatever the layout and comments of their file.
func (p *Policy) Digest() string { return p.orEmpty().digest }

var noRules = sync.OnceValue(func() *Policy {
	p, _ := New()
	return p
})

func (p *Policy) orEmpty() *Policy {
	if p == nil || p.digest == "" {
		return noRules()
	}
	return p
}

func (p *Policy) getIndex(resolve Resolver) *index {
	slot := &p.indexes[0]
	if resolve != nil {
		slot = &p.indexes[1]
	}
	slot.once.Do(func() { slot.index = newIndex(p.rules, resolve) })
	return slot.index
}
