package acpchan

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSessionRecordKeepsItsStoredFormat(t *testing.T) {
	const golden = `{"Version":1,"ID":"s1","Dir":"/w","Holder":"h","Told":true,"Cleared":"2027-01-02T03:04:05Z","Held":["KEY"],"Project":"api","Chosen":{"mode":"plan"},"ModeFromAdmin":true,"Workspace":"w","WorkspaceInstance":"i","WorkspaceNote":"n","Usage":{"Session":"s1","Cost":{"amount":0.5,"currency":"USD"}}}`
	expected := sessionRecord{Version: 1, ID: "s1", Dir: "/w", Owner: "h", HasPrompted: true, ClearedAt: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC),
		RedactedNames: []string{"KEY"}, Project: "api", Selections: map[string]string{"mode": "plan"}, IsModeFromAdmin: true, Workspace: "w", WorkspaceInstance: "i", WorkspaceNote: "n",
		Usage: usageBaseline{SessionID: "s1", Cost: sessionCost{0.5, "USD"}}}
	for field, value := range reflect.ValueOf(expected).Fields() {
		assert.False(t, value.IsZero(), "set %s in the golden record", field.Name)
	}
	record, err := decodeRecord(golden)
	require.NoError(t, err)
	assert.Equal(t, expected, record)
	encoded, err := json.Marshal(expected)
	require.NoError(t, err)
	assert.JSONEq(t, golden, string(encoded))
	assert.Equal(t, "acp", recordKey)
}

func TestInvalidSessionRecordIsAnError(t *testing.T) {
	for _, text := range []string{`{`, `null`, `{}`, `{"Version":2}`, `{"Version":1,"Told":"yes"}`} {
		_, err := decodeRecord(text)
		assert.ErrorIs(t, err, errInvalidRecord, text)
	}
}
