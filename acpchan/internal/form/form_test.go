package form_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/acpchan/internal/form"
	"github.com/postern/postern/slackio"
)

func buildSchema(property string) []byte {
	return []byte(`{"properties":{"x":` + property + `},"required":["x"]}`)
}

func TestEveryConstraintIsEnforced(t *testing.T) {
	for _, test := range []struct {
		property, good string
		expected       any
		bad            []string
	}{
		{`{"type":"string","minLength":2,"maxLength":3,"pattern":"^é"}`, "éé", "éé", []string{"", "é", "éééé", "ab", "éa,éb"}},
		{`{"type":"string","format":"email"}`, " a@example.com ", "a@example.com", []string{"a", "A <a@example.com>"}},
		{`{"type":"string","format":"uri"}`, "https://example.com", "https://example.com", []string{"example"}},
		{`{"type":"string","format":"date"}`, "2030-02-28", "2030-02-28", []string{"2030-02-30"}},
		{`{"type":"string","format":"date-time"}`, "2030-02-28T10:00:00Z", "2030-02-28T10:00:00Z", []string{"2030-02-28"}},
		{`{"type":"string","oneOf":[{"const":"a","title":"A"}],"default":"a"}`, "a", "a", []string{"A"}},
		{`{"type":"integer","minimum":1,"maximum":9,"default":2}`, "9", int64(9), []string{"0", "10", "1.5"}},
		{`{"type":"number","maximum":1}`, "0.5", 0.5, []string{"2", "NaN", "x"}},
		{`{"type":"boolean","default":true}`, "false", false, []string{"no"}},
		{`{"type":"array","items":{"type":"string","enum":["a","b","c"]},"minItems":2,"maxItems":2,"default":["a","b"]}`, "a,b", []string{"a", "b"}, []string{"a", "a,a", "a,b,c", "a,z"}},
	} {
		f, err := form.Parse(buildSchema(test.property))
		require.NoError(t, err)
		require.NoError(t, slackio.Modal{Fields: f.Fields()}.Check(), test.property)
		content, fieldErrors := f.Read(map[string][]string{"x": strings.Split(test.good, ",")})
		assert.Empty(t, fieldErrors)
		assert.Equal(t, test.expected, content["x"])
		for _, bad := range test.bad {
			_, fieldErrors := f.Read(map[string][]string{"x": strings.Split(bad, ",")})
			assert.NotEmpty(t, fieldErrors["x"], "%s: %q", test.property, bad)
		}
	}
}

func TestASchemaThatCannotBeEnforcedIsRejected(t *testing.T) {
	for _, schema := range [][]byte{nil, []byte(`{"type":"array"}`), []byte(`{"properties":[]}`), []byte(`{"required":["x"]}`), []byte(`{"allOf":[]}`),
		buildSchema(`{"type":"object"}`), buildSchema(`{"type":"array"}`), buildSchema(`{"type":"number","multipleOf":2}`), buildSchema(`{"type":"integer","enum":[1]}`), buildSchema(`{"type":"integer","enum":["1"]}`),
		buildSchema(`{"type":"string","format":"password"}`), buildSchema(`{"type":"string","pattern":"(?=a)"}`)} {
		_, err := form.Parse(schema)
		assert.Error(t, err, string(schema))
	}
}

func ExampleParse() {
	f, _ := form.Parse([]byte(`{"properties": {"size": {"type": "integer"}, "colour": {"type": "string", "enum": ["red"]}}}`))
	for _, field := range f.Fields() {
		fmt.Println(field.ID, field.Kind)
	}
	// Output:
	// size number
	// colour select
}
