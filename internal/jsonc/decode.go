package jsonc

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tailscale/hujson"
)

// Decode reads data into the value that into points to. Fields that the file
// does not name keep their values. The name is used in errors only.
func Decode(name string, data []byte, into any) error {
	f, err := Parse(name, data)
	if err != nil {
		return err
	}
	return f.Decode(&f.Root, into)
}

// Decode reads one value of the file. A number read into an interface is a
// [json.Number], and a lone string is read as a list of one.
func (f *File) Decode(v *hujson.Value, into any) error {
	target := reflect.ValueOf(into)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("%s: cannot decode into %T", f.name, into)
	}
	return f.decodeAndValidate(v, target.Elem(), "")
}

// CheckVersion returns an error if the file's "version" is above known. Call it before decoding,
// so that a newer file is not reported as having unknown keys.
func (f *File) CheckVersion(known int) error {
	if v := f.Root.Find("/version"); v != nil {
		if n, ok := v.Value.(hujson.Literal); ok && n.Int() > int64(known) {
			return f.Errorf(v.StartOffset, "this file has version %s, and this Postern reads version %d; update Postern", n, known)
		}
	}
	return nil
}

func (f *File) decodeAndValidate(v *hujson.Value, to reflect.Value, tag reflect.StructTag) error {
	err := f.decodeValue(v, to, tag)
	if err == nil && tag.Get("jsonc") == "filled" {
		if k := to.Kind(); (k == reflect.String || k == reflect.Slice || k == reflect.Map) && to.Len() == 0 || k == reflect.Interface && to.IsNil() {
			err = errors.New("this is empty; give it a value, or remove the key")
		}
	}
	if err == nil {
		return nil
	}
	if _, hasPosition := errors.AsType[*Error](err); hasPosition {
		return err
	}
	return f.Errorf(v.StartOffset, "%w", err)
}

func (f *File) decodeValue(v *hujson.Value, to reflect.Value, tag reflect.StructTag) error {
	literal, _ := v.Value.(hujson.Literal)
	switch custom := to.Addr().Interface().(type) {
	case *any:
		return f.fillAny(v, custom)
	case json.Unmarshaler:
		plain := v.Clone()
		plain.Minimize()
		return custom.UnmarshalJSON(plain.Pack())
	case encoding.TextUnmarshaler:
		if literal.Kind() != '"' {
			return newTypeError("text in double quotes", v)
		}
		return custom.UnmarshalText([]byte(literal.String()))
	}
	switch kind := to.Kind(); {
	case kind == reflect.Pointer:
		if to.IsNil() {
			to.Set(reflect.New(to.Type().Elem()))
		}
		return f.decodeValue(v, to.Elem(), tag)
	case kind == reflect.Struct:
		return f.fillStruct(v, to)
	case kind == reflect.Map:
		return f.fillMap(v, to, tag)
	case kind == reflect.Slice:
		return f.fillSlice(v, to, tag)
	case kind == reflect.String:
		if literal.Kind() != '"' {
			return newTypeError("text in double quotes", v)
		}
		text, err := checkText(literal.String(), tag)
		to.SetString(text)
		return err
	case kind == reflect.Bool:
		if literal.Kind() != 't' && literal.Kind() != 'f' {
			return newTypeError("true or false", v)
		}
		to.SetBool(literal.Bool())
		return nil
	case to.CanInt(), to.CanUint(), to.CanFloat():
		return fillNumber(v, to, tag)
	}
	return fmt.Errorf("cannot decode into %s", to.Type())
}

func fillNumber(v *hujson.Value, to reflect.Value, tag reflect.StructTag) error {
	literal, _ := v.Value.(hujson.Literal)
	if literal.Kind() != '0' {
		return newTypeError("a number", v)
	}
	if json.Unmarshal(literal, to.Addr().Interface()) != nil {
		return newTypeError("a whole number that is not too large", v)
	}
	if low, high, ok := strings.Cut(tag.Get("range"), " "); ok {
		minimum, _ := strconv.ParseInt(low, 10, 64)
		maximum, _ := strconv.ParseInt(high, 10, 64)
		if n := literal.Int(); n < minimum || n > maximum {
			return newTypeError("a number from "+low+" to "+high, v)
		}
	}
	return nil
}

func checkText(text string, tag reflect.StructTag) (string, error) {
	if kind := tag.Get("id"); kind != "" {
		return ID(Kind(kind), text)
	}
	if words := tag.Get("oneof"); words != "" {
		return OneOf(text, strings.Fields(words)...)
	}
	if tag.Get("jsonc") == "filled" {
		return strings.TrimSpace(text), nil
	}
	return text, nil
}

func (f *File) fillAny(v *hujson.Value, to *any) (err error) {
	switch v.Value.Kind() {
	case '{':
		var object map[string]any
		err = f.Decode(v, &object)
		*to = object
	case '[':
		var list []any
		err = f.Decode(v, &list)
		*to = list
	case '"':
		*to = v.Value.(hujson.Literal).String()
	case '0':
		*to = json.Number(v.Value.(hujson.Literal))
	case 'n':
		*to = nil
	default:
		*to = v.Value.Kind() == 't'
	}
	return err
}

func (f *File) fillSlice(v *hujson.Value, to reflect.Value, tag reflect.StructTag) error {
	var elements []hujson.Value
	if list, ok := v.Value.(*hujson.Array); ok {
		elements = list.Elements
	} else if v.Value.Kind() == '"' && to.Type().Elem().Kind() == reflect.String {
		elements = []hujson.Value{*v}
	} else {
		return newTypeError("a list in [ ]", v)
	}
	to.Set(reflect.MakeSlice(to.Type(), len(elements), len(elements)))
	for i := range elements {
		if err := f.decodeAndValidate(&elements[i], to.Index(i), tag); err != nil {
			return err
		}
	}
	return nil
}

// forEachMember calls each for every member of an object, under its checked key.
func (f *File) forEachMember(v *hujson.Value, tag reflect.StructTag, each func(string, *hujson.ObjectMember) error) error {
	object, ok := v.Value.(*hujson.Object)
	if !ok {
		return newTypeError("an object in { }", v)
	}
	seen := make(map[string]int, len(object.Members))
	for i := range object.Members {
		m := &object.Members[i]
		key, err := checkText(m.Name.Value.(hujson.Literal).String(), tag)
		if err != nil {
			return f.Errorf(m.Name.StartOffset, "%w", err)
		}
		if first, duplicate := seen[key]; duplicate {
			return f.Errorf(m.Name.StartOffset, "duplicate key %.60q; merge it with the one on line %d", key, f.getLineNumber(first))
		}
		seen[key] = m.Name.StartOffset
		if err := each(key, m); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) fillMap(v *hujson.Value, to reflect.Value, tag reflect.StructTag) error {
	to.Set(reflect.MakeMap(to.Type()))
	return f.forEachMember(v, tag, func(key string, m *hujson.ObjectMember) error {
		value := reflect.New(to.Type().Elem()).Elem()
		err := f.decodeAndValidate(&m.Value, value, "")
		to.SetMapIndex(reflect.ValueOf(key).Convert(to.Type().Key()), value)
		return err
	})
}

func (f *File) fillStruct(v *hujson.Value, to reflect.Value) error {
	layout := layoutOf(to.Type())
	err := f.forEachMember(v, "", func(key string, m *hujson.ObjectMember) error {
		i := slices.Index(layout.keys, key)
		if i < 0 {
			return f.Errorf(m.Name.StartOffset, "unknown key %.60q; %s", key, formatSuggestion(key, layout.keys))
		}
		return f.decodeAndValidate(&m.Value, to.FieldByIndex(layout.fields[i].Index), layout.fields[i].Tag)
	})
	if err != nil {
		return err
	}
	if layout.line != nil {
		to.FieldByIndex(layout.line).SetInt(int64(f.getLineNumber(v.StartOffset)))
	}
	if checked, ok := to.Addr().Interface().(interface{ Validate() error }); ok {
		return checked.Validate()
	}
	return nil
}

type layout struct {
	keys   []string
	fields []reflect.StructField
	line   []int
}

var layouts sync.Map // reflect.Type → *layout

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := new(layout)
	for _, field := range reflect.VisibleFields(t) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Tag.Get("jsonc") == "line":
			l.line = field.Index
		case field.IsExported() && key != "-" && (key != "" || !field.Anonymous):
			if key == "" {
				key = field.Name
			}
			l.keys, l.fields = append(l.keys, key), append(l.fields, field)
		}
	}
	layouts.Store(t, l)
	return l
}

func newTypeError(expected string, v *hujson.Value) error {
	switch v.Value.Kind() {
	case '{':
		return fmt.Errorf("expected %s, found an object", expected)
	case '[':
		return fmt.Errorf("expected %s, found a list", expected)
	case 'n':
		return fmt.Errorf("expected %s, found null; give it a value, or remove the key", expected)
	}
	return fmt.Errorf("expected %s, found %.60s", expected, []byte(v.Value.(hujson.Literal)))
}
