package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func drawOneOf[T any](t *rapid.T, from ...T) T { return rapid.SampledFrom(from).Draw(t, "pick") }

var somePaths = []string{"/", "/a", "/a/b", "/A/b/c", "/link", "/link/c", "/broken", "b", ".", "../x", "~/k", "k.pem"}

func fakeLinks(file string) (string, error) {
	if strings.HasPrefix(file, "/broken") {
		return "", errors.New("cannot be followed")
	}
	return strings.NewReplacer("/link", "/a/b", "~", "/home").Replace(file), nil
}

func drawRule(t *rapid.T, id string, effect Effect) Rule {
	r := Rule{ID: id, Effect: effect, Match: Match{Tier: drawOneOf(t, "", TierAdmin, TierUser)}}
	for range drawOneOf(t, 1, 2, 3) {
		switch m := &r.Match; drawOneOf(t, 0, 1, 2, 3, 4, 5, 6) {
		case 0:
			m.Tool = drawOneOf(t, "Bash", "Write", "*", "{Read,Grep}", "mcp*", "read")
		case 1:
			m.Command = []string{drawOneOf(t, "cat *", "git push *", "git *", "rm -rf *", "ls", "* push", "/bin/cat *")}
		case 2:
			m.PathPrefix = drawOneOf(t, somePaths...)
		case 3:
			m.Channel = drawOneOf(t, "C1", "C2")
		case 4:
			m.ArgEquals = map[string]any{"k": drawOneOf[any](t, "v", "", 1)}
		case 5:
			m.User, m.Thread = []string{drawOneOf(t, "U1", "U2")}, drawOneOf(t, "", "1")
		default:
			m.FileName = []string{"*.pem"}
		}
	}
	if effect == RequireApproval {
		r.Approvers, r.TTLMs = drawOneOf(t, 1, 2), drawOneOf[int64](t, 0, 1000)
	}
	return r
}

func drawRules(t *rapid.T) (rules []Rule) {
	for i := range rapid.IntRange(0, 10).Draw(t, "rules") {
		rules = append(rules, drawRule(t, fmt.Sprint(i), drawOneOf(t, AutoApprove, AutoApprove, Deny, RequireApproval)))
	}
	return rules
}

func drawAction(t *rapid.T) Action {
	a := Action{
		Tool: drawOneOf(t, "Bash", "Bash", "Read", "Write", "Grep", "mcp__x", "post"), Channel: "C1", User: "U1", Thread: "1",
		Dir: drawOneOf(t, "/a", "/link", ""), Partial: drawOneOf(t, false, false, false, true), Args: map[string]any{"k": drawOneOf[any](t, "v", "", 1)},
	}
	if a.Tool != ToolBash {
		a.Args["path"] = drawOneOf(t, somePaths...)
		return a
	}
	line := ""
	for range drawOneOf(t, 1, 1, 2, 3) {
		line += drawOneOf(t, "cat ", "git push ", "git -C x push ", "rm -fr ", "sudo rm -rf ", "ls > ", "cd ", "cat $X ", "A=b cat ") + drawOneOf(t, somePaths...) + ";"
	}
	a.Args["command"] = line
	return a
}

// checkProperty tries a property on twenty actions for each policy.
func checkProperty(t *testing.T, property func(*rapid.T, *Policy, Action, Resolver)) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		p, err := New(drawRules(t)...)
		require.NoError(t, err)
		resolve := drawOneOf[Resolver](t, nil, fakeLinks)
		for range 20 {
			property(t, p, drawAction(t), resolve)
		}
	})
}

func TestTheIndexAgreesWithTryingEveryRule(t *testing.T) {
	checkProperty(t, func(t *rapid.T, p *Policy, a Action, resolve Resolver) {
		x := p.getIndex(resolve)
		naive := x.decideAction(parseAction(&a, resolve), p.digest, nil, func(q *parsedAction, part *part) {
			q.matches.clearMatches(len(x.rules))
			for i := range x.rules {
				result, _ := x.rules[i].matchPart(q, part)
				if q.matches.recordResult(i, result); result == yes {
					return
				}
			}
		})
		require.Equal(t, naive, p.Decide(a, resolve))
	})
}

func TestAddingADenyNeverAllowsMore(t *testing.T) {
	checkProperty(t, func(t *rapid.T, p *Policy, a Action, resolve Resolver) {
		rules := p.Rules()
		stricter, err := New(slices.Insert(rules, rapid.IntRange(0, len(rules)).Draw(t, "at"), drawRule(t, "new", Deny))...)
		require.NoError(t, err)
		before, after := p.Decide(a, resolve), stricter.Decide(a, resolve)
		if after.Effect != Deny {
			require.NotEqual(t, Deny, before.Effect)
			require.GreaterOrEqual(t, after.Approvers, before.Approvers)
			require.True(t, before.Effect == AutoApprove || after.Remember <= before.Remember)
		}
	})
}

func TestRelationIndexOmitsNoRelatedRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var rules []Rule
		for i := range drawOneOf(t, 5, 70, 140) {
			rules = append(rules, drawRule(t, fmt.Sprint(i), drawOneOf(t, AutoApprove, Deny)))
		}
		p, err := New(rules...)
		require.NoError(t, err)
		relations := newRelationIndex(p.rules)
		for i, r := range p.rules {
			listed := slices.Collect(relations.listEarlier(r, i))
			require.True(t, slices.IsSorted(listed) && (listed == nil || listed[len(listed)-1] < i))
			for at, earlier := range p.rules[:i] {
				if (earlier.coversRule(r) || r.strict && earlier.overlapsRule(r)) && !slices.Contains(listed, at) {
					t.Fatalf("%+v is omitted for %+v", earlier.Match, r.Match)
				}
			}
		}
	})
}
