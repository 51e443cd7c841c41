package state_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/state"
)

func requireExplicitKeys(t *testing.T, typ reflect.Type) {
	switch typ.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		requireExplicitKeys(t, typ.Elem())
	case reflect.Struct:
		for field := range typ.Fields() {
			if field.IsExported() {
				key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				require.True(t, key != "" || field.Anonymous, "%s.%s has no explicit JSON key", typ, field.Name)
				requireExplicitKeys(t, field.Type)
			}
		}
	}
}

// Each file of testdata/v1 is a value of format version 1 with every key set. The files never change.
func TestStoredFormats(t *testing.T) {
	for name, value := range map[string]any{
		"alert_burst": new(state.AlertBurst), "approval_request": new(state.ApprovalRequest), "bot_traffic": new(gate.Traffic),
		"home_binding": new(state.HomeBinding), "host_record": new(state.HostRecord), "inbox_message": new(state.InboxMessage),
		"quota": new(state.Quota), "scan_cursor": new(state.ScanCursor), "signal": new(state.Signal),
		"socket_registry": new(state.SocketRegistry), "thread": new(state.Thread), "turn_checkpoint": new(state.TurnCheckpoint),
	} {
		t.Run(name, func(t *testing.T) {
			requireExplicitKeys(t, reflect.TypeOf(value))
			path := filepath.Join("testdata", "v1", name+".json")
			stored, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(stored, value, json.RejectUnknownMembers(true)))
			assert.JSONEq(t, string(stored), string(state.Encode(value)))
		})
	}
}

func TestStoredCheckpointKeepsItsMeaning(t *testing.T) {
	checkpoint, err := state.DecodeTurnCheckpoint(`{"Marked":true,"Done":[{"Print":"p","What":"w"}],"Runs":1,"Revision":2,"Edition":3}`)
	require.NoError(t, err)
	assert.Equal(t, state.TurnCheckpoint{HasSideEffects: true, AuthorizedActions: []state.AuthorizedAction{{Fingerprint: "p", Summary: "w"}},
		RunCount: 1, Revision: 2, KeyGeneration: 3}, checkpoint)
}

func TestOutboxMessageFormat(t *testing.T) {
	message := state.OutboxMessage{Kind: state.KindReply, Address: state.Address{Channel: "C1", Root: "1.000001", User: "U1", DM: true, Turn: "C1:1"}, Payload: []byte("a\nb")}
	body := message.Encode([]byte("secret"), "say/1")
	assert.Equal(t, "reply C1 1.000001 U1 C1:1 true\na\nb", string(body[16:]))
	decoded, err := state.VerifyOutboxMessage([]byte("secret"), "say/1", body)
	require.NoError(t, err)
	assert.Equal(t, message, decoded)
	_, err = state.VerifyOutboxMessage([]byte("secret"), "say/2", body)
	require.ErrorIs(t, err, state.ErrAltered)
}

func TestUndecodableValuesAreErrors(t *testing.T) {
	for _, text := range []string{"", "null", "{}", "{", `{"At":5}`} {
		_, err := state.DecodeInboxMessage([]byte(text))
		require.Error(t, err, text)
		_, err = state.DecodeOutboxMessage([]byte(text))
		require.Error(t, err, text)
	}
	_, err := state.DecodeTurnCheckpoint(`{"Marked":"yes"}`)
	require.Error(t, err)
}
