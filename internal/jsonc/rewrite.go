package jsonc

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// Rewrite calls change, which modifies value, the decoded form of data. It returns data with only
// those modifications applied, as UTF-8, or nil if there are none. Comments are kept, except
// inside a removed value.
func Rewrite(name string, data []byte, value any, change func() error) ([]byte, error) {
	f, err := Parse(name, data)
	if err != nil {
		return nil, err
	}
	before, err := encodeTree(value)
	if err != nil {
		return nil, err
	}
	if err := change(); err != nil {
		return nil, err
	}
	after, err := encodeTree(value)
	if err != nil || equalValues(&before, &after) {
		return nil, err
	}
	w := rewriter{newline: "\n"}
	if bytes.Contains(f.text, []byte("\r\n")) {
		w.newline = "\r\n"
	}
	w.mergeChanges(&f.Root, &before, &after, "")
	return f.Root.Pack(), nil
}

func encodeTree(value any) (hujson.Value, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return hujson.Value{}, err
	}
	return hujson.Parse(bytes.TrimSpace(text.Bytes()))
}

func equalValues(a, b *hujson.Value) bool { return bytes.Equal(a.Pack(), b.Pack()) }

// item is a member of an object, or an element of a list, which has no name.
type item = hujson.ObjectMember

func itemsOf(v *hujson.Value) (items []item, tail hujson.Extra) {
	switch c := v.Value.(type) {
	case *hujson.Object:
		return c.Members, c.AfterExtra
	case *hujson.Array:
		for _, element := range c.Elements {
			items = append(items, item{Value: element})
		}
		return items, c.AfterExtra
	}
	return nil, nil
}

func setItems(v *hujson.Value, items []item, tail hujson.Extra) {
	if v.Value.Kind() == '{' {
		v.Value = &hujson.Object{Members: items, AfterExtra: tail}
		return
	}
	list := &hujson.Array{AfterExtra: tail}
	for _, it := range items {
		list.Elements = append(list.Elements, it.Value)
	}
	v.Value = list
}

// getLeadingExtra is the space and comments before an item.
func getLeadingExtra(it *item) *hujson.Extra {
	if it.Name.Value != nil {
		return &it.Name.BeforeExtra
	}
	return &it.Value.BeforeExtra
}

// getIdentity returns the key by which decoding distinguishes items; IDs are case-insensitive.
func getIdentity(it *item) string {
	v := it.Name
	if v.Value == nil {
		v = it.Value
	}
	if literal, ok := v.Value.(hujson.Literal); ok {
		text := strings.TrimSpace(literal.String())
		if id, err := ID(Source, text); err == nil {
			return id
		}
		if id, err := ID(Channel, text); err == nil {
			return id
		}
		return text
	}
	v = v.Clone()
	v.Minimize()
	return v.String()
}

func indexByIdentity(v *hujson.Value) map[string]*hujson.Value {
	items, _ := itemsOf(v)
	values := make(map[string]*hujson.Value, len(items))
	for i := range items {
		values[getIdentity(&items[i])] = &items[i].Value
	}
	return values
}

type rewriter struct{ newline string }

// mergeChanges applies the difference between before and after to typed, the file's value.
func (w rewriter) mergeChanges(typed, before, after *hujson.Value, indent string) {
	if equalValues(before, after) {
		return
	}
	if kind := typed.Value.Kind(); kind != after.Value.Kind() || kind != '{' && kind != '[' {
		typed.Value = w.formatValue(*after, indent).Value
		return
	}
	was, now := indexByIdentity(before), indexByIdentity(after)
	items, tail := itemsOf(typed)
	inner, multiline := indent+"  ", len(items) == 0 && isMultiline(after)
	var kept []item
	var orphans hujson.Extra // comments that were next to removed items
	for _, it := range items {
		if i := bytes.LastIndexByte(*getLeadingExtra(&it), '\n'); i >= 0 {
			space := string((*getLeadingExtra(&it))[i+1:])
			inner, multiline = space[:len(space)-len(strings.TrimLeft(space, " \t"))], true
		}
		id := getIdentity(&it)
		switch {
		case it.Name.Value == nil && now[id] != nil, was[id] == nil && now[id] == nil:
		case now[id] != nil && was[id] != nil:
			w.mergeChanges(&it.Value, was[id], now[id], inner)
		case now[id] != nil:
			w.mergeChanges(&it.Value, newEmptyValue(now[id]), now[id], inner)
		case it.Value.Value.Kind() == '[' && it.Name.Value != nil:
			w.mergeChanges(&it.Value, was[id], newEmptyValue(was[id]), inner)
		default:
			orphans = joinComments(joinComments(orphans, *getLeadingExtra(&it)), it.Value.AfterExtra)
			continue
		}
		*getLeadingExtra(&it) = joinComments(orphans, *getLeadingExtra(&it))
		kept, orphans = append(kept, it), nil
	}
	tail = joinComments(orphans, tail)
	trailingComma := len(items) > 0 && items[len(items)-1].Value.AfterExtra != nil

	present := indexByIdentity(typed)
	added, _ := itemsOf(after)
	for _, it := range added {
		id := getIdentity(&it)
		if present[id] != nil || was[id] != nil && equalValues(was[id], now[id]) {
			continue
		}
		it.Value = w.formatValue(it.Value, inner)
		if it.Name.Value != nil {
			it.Value.BeforeExtra = hujson.Extra(" ")
		}
		switch {
		case multiline:
			// A comment after the last item stays on that item's line.
			*getLeadingExtra(&it), tail = joinComments(tail, hujson.Extra(w.newline+inner)), hujson.Extra(w.newline+indent)
		case len(kept) > 0:
			*getLeadingExtra(&it) = hujson.Extra(" ")
		}
		kept = append(kept, it)
	}
	// hujson writes a trailing comma where the last value has an AfterExtra.
	if len(kept) > 0 {
		last := &kept[len(kept)-1].Value
		if !trailingComma {
			tail, last.AfterExtra = slices.Concat(last.AfterExtra, tail), nil
		} else if last.AfterExtra == nil {
			last.AfterExtra = hujson.Extra{}
		}
	}
	setItems(typed, kept, tail)
}

// newEmptyValue returns an empty value of the kind of v, for a value that encoding omitted.
func newEmptyValue(v *hujson.Value) *hujson.Value {
	if v.Value.Kind() == '[' {
		return &hujson.Value{Value: &hujson.Array{}}
	}
	return &hujson.Value{Value: &hujson.Object{}}
}

// joinComments puts the comments of first, if it has any, before second.
func joinComments(first, second hujson.Extra) hujson.Extra {
	comments := bytes.TrimRight(first, " \t\r\n")
	if len(comments) == 0 {
		return second
	}
	if !bytes.HasPrefix(bytes.TrimLeft(second, " \t\r"), []byte("\n")) {
		// first ends its own line comments, and its indentation suits what follows.
		return slices.Concat(first, bytes.TrimLeft(second, " \t"))
	}
	return slices.Concat(hujson.Extra(comments), second)
}

// isMultiline reports whether v is written one item a line: it is an object, or a
// list of objects.
func isMultiline(v *hujson.Value) bool {
	items, _ := itemsOf(v)
	return len(items) > 0 && (v.Value.Kind() == '{' || items[0].Value.Value.Kind() == '{')
}

// formatValue returns v, which is compact, with line breaks and indentation.
func (w rewriter) formatValue(v hujson.Value, indent string) hujson.Value {
	items, _ := itemsOf(&v)
	if len(items) == 0 {
		return v
	}
	items = slices.Clone(items)
	var tail hujson.Extra
	for i := range items {
		it := &items[i]
		it.Value = w.formatValue(it.Value, indent+"  ")
		if it.Name.Value != nil || i > 0 {
			it.Value.BeforeExtra = hujson.Extra(" ")
		}
		if isMultiline(&v) {
			*getLeadingExtra(it), tail = hujson.Extra(w.newline+indent+"  "), hujson.Extra(w.newline+indent)
		}
	}
	setItems(&v, items, tail)
	return v
}
