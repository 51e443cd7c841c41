package jsonc_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/postern/postern/internal/jsonc"
)

type file struct {
	Users []string         `json:"users,omitempty" id:"user"`
	Mode  string           `json:"mode,omitempty" oneof:"on off"`
	Name  string           `json:"name,omitempty" jsonc:"filled"`
	Count int              `json:"count,omitempty" range:"1 9"`
	Flag  bool             `json:"flag,omitempty"`
	Rooms map[string]*file `json:"rooms,omitempty" id:"channel"`
	Any   any              `json:"any,omitempty"`
	Raw   json.RawMessage  `json:"raw,omitempty"`
	Addr  netip.Addr       `json:"addr,omitzero"`
	Line  int              `json:"-" jsonc:"line"`
}

func (f *file) Validate() error {
	if f.Name == "bad" {
		return errors.New("a bad name")
	}
	return nil
}

func Example() {
	var settings struct {
		AllowFrom []string `json:"allowFrom" id:"user"`
	}
	fmt.Println(jsonc.Decode("access.json", []byte(`{"alowFrom": ["U01"]}`), &settings))
	// Output: access.json:1:2: unknown key "alowFrom"; did you mean "allowFrom"?
}

const clean = `{"users": ["U1"], "mode": "on", "name": "é", "any": [1.0, {"a": null}, true], "raw": [1], "addr": "127.0.0.1"}`

func TestEditorFormattingDoesNotChangeTheValue(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	expected := file{
		Users: []string{"U1"}, Mode: "on", Name: "é", Any: []any{json.Number("1.0"), map[string]any{"a": nil}, true},
		Raw: []byte("[1]"), Addr: netip.MustParseAddr("127.0.0.1"), Line: 1,
	}
	for _, text := range []string{
		clean, wide, "\ufeff" + clean, clean + " // [ no line feed", strings.ReplaceAll(clean, ", ", ", /* \" */\r\n"),
		strings.NewReplacer(`["U1"]`, `" u1 "`, `"on"`, `"ON "`, `"é"`, `" é"`, "[1]", "[1,]").Replace(clean),
	} {
		var got file
		require.NoError(t, jsonc.Decode("f", []byte(text), &got))
		assert.Equal(t, expected, got)
	}
}

func TestAFileWithOnlyCommentsIsEmpty(t *testing.T) {
	_, expected := jsonc.Parse("f", nil)
	for _, text := range []string{"// a", "// {}\r\n\r\n", "/* [\n */", "\uFEFF /* a */ // \"b\n"} {
		_, err := jsonc.Parse("f", []byte(text))
		assert.Equal(t, expected, err, text)
	}
	for _, text := range []string{"/* a", "// a\n{", "/* a */ [ // b"} {
		_, err := jsonc.Parse("f", []byte(text))
		assert.ErrorContains(t, err, "not closed", text)
	}
}

func TestErrorHasPositionAndRemediation(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                     "f:1:1: the file is empty",
		"{\n\"name\": \"é\" \"mode\": \"on\"}": "f:2:13: invalid character",
		`{"flag": true "count": 1}`:            "comma missing",
		`{"name": "a`:                          "not closed",
		`{“name”: 1}`:                          "double quotes",
		`{'name': 1}`:                          "double quotes",
		`{"flag": True}`:                       "lower case",
		"{\"name\": \"\xe9\"}":                 "save the file as UTF-8",
		`{"flag": true, "flag": true}`:         "duplicate key",
		`{"zzzzzz": 1}`:                        "use one of users, mode",
		`{"flag": "yes"}`:                      "expected true or false",
		`{"count": 10}`:                        "from 1 to 9",
		`{"count": 1.5}`:                       "whole number",
		`{"count": []}`:                        "found a list",
		`{"users": {}}`:                        "found an object",
		`{"users": ["ursula"]}`:                "is a name",
		`{"users": ["C1"]}`:                    "Copy member ID",
		`{"rooms": {"U1": {}}}`:                "channel id",
		`{"rooms": {"C1": null}}`:              "found null",
		`{"rooms": {"C1": {"name": "bad"}}}`:   "f:1:18: a bad name",
		`{"name": " "}`:                        "this is empty",
		`{"addr": 1}`:                          "text in double quotes",
		strings.Repeat("[", 1e6):               "nested more than 64",
		strings.Repeat(" ", jsonc.MaxBytes+1):  "larger than 16 MiB",
	} {
		assert.ErrorContains(t, jsonc.Decode("f", []byte(text), new(file)), expected, "%.60s", text)
	}
	f, err := jsonc.Parse("f", []byte(`{"version": 2}`))
	require.NoError(t, err)
	require.NoError(t, f.CheckVersion(2))
	assert.ErrorContains(t, f.CheckVersion(1), "update Postern")
}

// editFile swaps U1 for U9, and adds a room.
func editFile(f *file) error {
	users := []string{"U9"}
	for _, id := range f.Users {
		if id != "U1" && id != "U9" {
			users = append(users, id)
		}
	}
	f.Users, f.Mode = users, ""
	if f.Rooms == nil {
		f.Rooms = map[string]*file{}
	}
	f.Rooms["C9"] = &file{Flag: true}
	return nil
}

var rewrites = map[string]string{
	"{}": "{\n  \"users\": [\"U9\"],\n  \"rooms\": {\n    \"C9\": {\n      \"flag\": true\n    }\n  }\n}\n",

	"// top\r\n{\r\n\t\"users\": [\r\n\t\t\"u1\", // one\r\n\t\t\"u2\", // two\r\n\t],\r\n\t// why\r\n\t\"mode\": \"on\",\r\n\t\"rooms\": {\"c9\": {\"flag\": false /* c */}}\r\n}\r\n": "" +
		"// top\r\n{\r\n\t\"users\": [ // one\r\n\t\t\"u2\", // two\r\n\t\t\"U9\",\r\n\t],\r\n\t// why\r\n\t\"rooms\": {\"c9\": {\"flag\": true /* c */}}\r\n}\r\n",
}

func TestARewriteChangesOnlyWhatWasAltered(t *testing.T) {
	for text, expected := range rewrites {
		var f file
		require.NoError(t, jsonc.Decode("f", []byte(text), &f))
		got, err := jsonc.Rewrite("f", []byte(text), &f, func() error { return editFile(&f) })
		require.NoError(t, err)
		assert.Equal(t, expected, string(got))
		again, err := jsonc.Rewrite("f", got, &f, func() error { return nil })
		require.NoError(t, err)
		assert.Nil(t, again)
	}
}

func FuzzARewrittenFileReadsAsTheAlteredValue(f *testing.F) {
	f.Add(clean)
	f.Add(`{"users": "U1" /* a */, "mode" /* b */ : "on" // c` + "\n}")
	for text := range rewrites {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var before, after file
		if jsonc.Decode("f", []byte(text), &before) != nil {
			return
		}
		edited, err := jsonc.Rewrite("f", []byte(text), &before, func() error { return editFile(&before) })
		require.NoError(t, err)
		if edited != nil {
			require.NoError(t, jsonc.Decode("f", edited, &after), "%s", edited)
			assert.Subset(t, before.Users, after.Users)
			assert.Subset(t, after.Users, before.Users)
			assert.Empty(t, after.Mode)
			assert.True(t, after.Rooms["C9"].Flag)
		}
	})
}
