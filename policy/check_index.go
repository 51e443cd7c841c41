package policy

import (
	"iter"
	"math/bits"
	"slices"
	"strings"
)

// A relationIndex finds the rules that may cover or overlap a rule, so that Check compares few pairs.
//
// Each field of a match gives a rule keys, which are sequences of strings. Two rules that both
// have keys for a field are related only if a key of one is a prefix of a key of the other.
type relationIndex struct {
	fields              map[string]*keyNode
	candidates, related bitSet
}

// A keyNode is a node of one field's prefix tree.
type keyNode struct {
	ending, passing ruleSet // the rules with a key that ends here, and with one that reaches here
	children        map[string]*keyNode
}

type bitSet []uint64

// A ruleSet holds rule indexes. A large one is converted to bits at its first use.
type ruleSet struct {
	indexes []int
	bits    bitSet
}

func (s *ruleSet) addTo(target bitSet) {
	if s.bits == nil {
		into := target
		if len(s.indexes) > len(target) {
			s.bits = make(bitSet, len(target))
			into = s.bits
		}
		for _, i := range s.indexes {
			into[i/64] |= 1 << (i % 64)
		}
	}
	for i, word := range s.bits {
		target[i] |= word
	}
}

func newRelationIndex(rules []*rule) *relationIndex {
	wordCount := len(rules)/64 + 1
	x := &relationIndex{fields: map[string]*keyNode{}, candidates: make(bitSet, wordCount), related: make(bitSet, 2*wordCount)}
	for i, r := range rules {
		for field, keys := range r.listRelationKeys {
			if x.fields[field] == nil {
				x.fields[field] = &keyNode{}
			}
			for _, key := range keys {
				x.fields[field].insertKey(key, i)
			}
		}
	}
	return x
}

func (n *keyNode) insertKey(key []string, ruleIndex int) {
	if n.passing.indexes = append(n.passing.indexes, ruleIndex); len(key) == 0 {
		n.ending.indexes = append(n.ending.indexes, ruleIndex)
		return
	}
	if n.children == nil {
		n.children = map[string]*keyNode{}
	}
	if n.children[key[0]] == nil {
		n.children[key[0]] = &keyNode{}
	}
	n.children[key[0]].insertKey(key[1:], ruleIndex)
}

// listEarlier yields, in ascending order, the indexes below ruleIndex of the rules that may be related to r.
// The sequence is valid until the next call.
func (x *relationIndex) listEarlier(r *rule, ruleIndex int) iter.Seq[int] {
	candidates := x.candidates[:ruleIndex/64+1]
	for i := range candidates {
		candidates[i] = ^uint64(0)
	}
	candidates[ruleIndex/64] = 1<<(ruleIndex%64) - 1
	related, keyed := x.related[:len(x.candidates)], x.related[len(x.candidates):]
	for field, keys := range r.listRelationKeys {
		clear(x.related)
		x.fields[field].passing.addTo(keyed)
		for _, key := range keys {
			node := x.fields[field]
			for _, element := range key {
				node.ending.addTo(related)
				node = node.children[element]
			}
			node.passing.addTo(related)
		}
		for i := range candidates {
			candidates[i] &= related[i] | ^keyed[i]
		}
	}
	return func(yield func(int) bool) {
		for i, word := range candidates {
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// listRelationKeys yields the keys of each field that r sets.
func (r *rule) listRelationKeys(yield func(field string, keys [][]string) bool) {
	m := &r.Match
	// A key ends before its first wildcard.
	yieldKeys := func(field string, patterns []string, split func(string) []string) {
		var keys [][]string
		for _, pattern := range patterns {
			key := split(pattern)
			if i := slices.IndexFunc(key, func(element string) bool { return strings.ContainsAny(element, "*[") }); i >= 0 {
				key = key[:i]
			}
			if pattern != "" {
				keys = append(keys, key)
			}
		}
		if keys != nil {
			yield(field, keys)
		}
	}
	whole := func(pattern string) []string { return []string{foldName(pattern)} }
	for _, field := range [...][2]string{{"channel", m.Channel}, {"thread", m.Thread}, {"dir", m.Dir}, {"agent", m.Agent}, {"schedule", m.Schedule}} {
		yieldKeys(field[0], field[1:], whole)
	}
	yieldKeys("user", m.User, whole)
	yieldKeys("host", m.Host, whole)
	yieldKeys("fileName", m.FileName, whole)
	yieldKeys("tool", r.tools, func(pattern string) []string { return strings.Split(foldName(pattern), "_") })
	yieldKeys("path", []string{r.prefix}, func(prefix string) []string {
		return slices.DeleteFunc(strings.Split(prefix, "/"), func(name string) bool { return name == "" || name == "." })
	})
	yieldKeys("command", m.Command, func(typed string) []string { return r.commands[slices.Index(m.Command, typed)] })
	for name, value := range m.ArgEquals {
		if text, ok := value.(string); ok {
			yieldKeys("="+name, []string{text}, whole)
		}
	}
}
