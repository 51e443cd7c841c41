package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cedar-policy/cedar-go"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"

	"github.com/postern/postern/policy"
)

func init() { suites["policy"] = benchPolicy }

// mixedRule is one rule in each language, with an action that it alone matches.
type mixedRule struct {
	ours        policy.Rule
	cedar, rego string
	action      policy.Action
}

// mixedRules takes turns among rules on a tool, a path, a command and an
// argument. The peers compare paths and commands as text, which is less work.
func mixedRules(b *Bench, n int) []mixedRule {
	r, rules := b.Rand(), make([]mixedRule, n)
	for i := range rules {
		name := fmt.Sprintf("n%dx%04d", i, r.IntN(10000))
		m := &rules[i]
		m.ours = policy.Rule{ID: name, Effect: policy.AutoApprove}
		switch i % 4 {
		case 0:
			m.ours.Match = policy.Match{Tool: "mcp__" + name, Channel: "C01"}
			m.cedar = fmt.Sprintf(`context.tool == "mcp__%s" && context.channel == "C01"`, name)
			m.rego = fmt.Sprintf(`input.tool == "mcp__%s"; input.channel == "C01"`, name)
			m.action = policy.Action{Tool: "mcp__" + name}
		case 1:
			m.ours.Match = policy.Match{Tool: "Read", PathPrefix: "/srv/" + name}
			m.cedar = fmt.Sprintf(`context.tool == "Read" && context.file_path like "/srv/%s/*"`, name)
			m.rego = fmt.Sprintf(`input.tool == "Read"; startswith(input.file_path, "/srv/%s/")`, name)
			m.action = policy.Action{Tool: "Read", Args: map[string]any{"file_path": "/srv/" + name + "/main.go"}}
		case 2:
			m.ours.Match = policy.Match{Tool: "deploy", ArgEquals: map[string]any{"service": name}}
			m.cedar = fmt.Sprintf(`context.tool == "deploy" && context.service == "%s"`, name)
			m.rego = fmt.Sprintf(`input.tool == "deploy"; input.service == "%s"`, name)
			m.action = policy.Action{Tool: "deploy", Args: map[string]any{"service": name}}
		default:
			m.ours.Match = policy.Match{Tool: "Bash", Command: []string{"make " + name + " *"}}
			m.cedar = fmt.Sprintf(`context.tool == "Bash" && context.command like "make %s *"`, name)
			m.rego = fmt.Sprintf(`input.tool == "Bash"; startswith(input.command, "make %s ")`, name)
			m.action = policy.Action{Tool: "Bash", Args: map[string]any{"command": "make " + name + " -j4"}}
		}
		if i%5 == 2 {
			m.ours.Effect = policy.Deny
		}
	}
	return rules
}

// An engine prepares an action outside the timing, and returns the call that
// decides whether it is approved.
type engine func(policy.Action) func() bool

func posternEngine(rules []mixedRule) engine {
	var list []policy.Rule
	for _, r := range rules {
		list = append(list, r.ours)
	}
	p := must(policy.New(list...))
	return func(a policy.Action) func() bool {
		return func() bool { return p.Decide(a, nil).Effect == policy.AutoApprove }
	}
}

func cedarEngine(rules []mixedRule) engine {
	var text strings.Builder
	for _, r := range rules {
		effect := map[policy.Effect]string{policy.AutoApprove: "permit", policy.Deny: "forbid"}[r.ours.Effect]
		fmt.Fprintf(&text, "%s (principal, action, resource) when { %s };\n", effect, r.cedar)
	}
	set := must(cedar.NewPolicySetFromBytes("rules.cedar", []byte(text.String())))
	return func(a policy.Action) func() bool {
		fields := cedar.RecordMap{}
		for name, value := range flattenAction(a) {
			fields[cedar.String(name)] = cedar.String(value.(string))
		}
		request, entities := cedar.Request{Context: cedar.NewRecord(fields)}, cedar.EntityMap{}
		return func() bool {
			decision, _ := cedar.Authorize(set, entities, request)
			return decision == cedar.Allow
		}
	}
}

func opaEngine(rules []mixedRule) engine {
	var text strings.Builder
	text.WriteString("package p\ndefault allow := false\nallow if { auto_approve; not deny }\n")
	for _, r := range rules {
		fmt.Fprintf(&text, "%s if { %s }\n", r.ours.Effect, r.rego)
	}
	ctx := context.Background()
	query := must(rego.New(rego.Query("data.p.allow"), rego.Module("rules.rego", text.String())).PrepareForEval(ctx))
	return func(a policy.Action) func() bool {
		input := rego.EvalParsedInput(must(ast.InterfaceToValue(flattenAction(a))))
		return func() bool { return must(query.Eval(ctx, input)).Allowed() }
	}
}

func flattenAction(a policy.Action) map[string]any {
	fields := map[string]any{"tool": a.Tool, "channel": a.Channel}
	for name, value := range a.Args {
		fields[name] = value
	}
	return fields
}

// newDecisionSide times an engine on the first rule's action, the last one's, and
// one that no rule matches.
func newDecisionSide(name string, rules []mixedRule, build func([]mixedRule) engine) Side {
	prepare := build(rules)
	return Side{name, func() (Figures, error) {
		figures := Figures{}
		for figure, a := range map[string]policy.Action{
			"first hit, ns": rules[0].action,
			"last hit, ns":  rules[len(rules)-1].action,
			"no hit, ns":    {Tool: "Read", Args: map[string]any{"file_path": "/home/dev/notes.md"}},
		} {
			a.Channel, a.Dir = "C01", "/srv"
			decide := prepare(a)
			if decide() == (figure == "no hit, ns") {
				return nil, fmt.Errorf("%s: wrong decision", figure)
			}
			figures[figure] = measureMeanNanos(func() { decide() })
		}
		return figures, nil
	}}
}

// measureMeanNanos returns the mean time of a call, over a tenth of a second.
func measureMeanNanos(call func()) float64 {
	start, calls := time.Now(), 0
	for ; time.Since(start) < 100*time.Millisecond; calls += 200 {
		for range 200 {
			call()
		}
	}
	return float64(time.Since(start)) / float64(calls)
}

func benchPolicy(b *Bench) error {
	rules := mixedRules(b, 100)
	err := b.Compare("Policy: one decision, 100 mixed rules", "10x the faster",
		newDecisionSide("postern", rules, posternEngine), newDecisionSide("cedar-go", rules, cedarEngine), newDecisionSide("OPA", rules, opaEngine))
	if err != nil {
		return err
	}
	// Both sets end in a rule on a command, so that the last hits are alike.
	many := mixedRules(b, 10000)
	few := append(many[:9:9], many[len(many)-1])
	return b.Compare("Policy: 10,000 rules against 10", "at most 2x",
		newDecisionSide("10 rules", few, posternEngine), newDecisionSide("10,000 rules", many, posternEngine))
}
