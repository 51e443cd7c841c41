package cliutil

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJSONOutputKeepsItsValueWithoutControlCharacters(t *testing.T) {
	const text = "a\x1b[2J\u009b2J\x7f\u202eb"
	var out strings.Builder
	cmd := new(cobra.Command)
	cmd.Flags().Bool("json", true, "")
	cmd.SetOut(&out)
	require.NoError(t, Report(cmd, text, nil))
	assert.Equal(t, `"a\u001b[2J\u009b2J\u007f\u202eb"`+"\n", out.String())
	var decoded string
	require.NoError(t, json.Unmarshal([]byte(out.String()), &decoded))
	assert.Equal(t, text, decoded)
}
