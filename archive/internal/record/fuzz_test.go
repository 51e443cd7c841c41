package record_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/record"
)

func FuzzParseFile(f *testing.F) {
	f.Add([]byte(`[{"ts":"1.5","text":"a \"b\" <@U1> \ud83d", "edited":{"ts":"2"}}, 7]`))
	f.Add([]byte(`[{"subtype":"message_changed","message":{"ts":"1","blocks":[{"type":"x"}],"files":[{}]}},{"subtype":"message_deleted","original":[]}]`))
	f.Add([]byte("[{\n                 \"a b\" : [\"\", \"\\\\\", \" \\\\\\\" \"]\t}]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		records, err := record.ParseFile(data, catalog.New())
		if err != nil {
			return
		}
		var values []json.RawMessage
		require.NoError(t, json.Unmarshal(data, &values))
		require.Len(t, records, len(values))
		for i, r := range records {
			raw := data[r.Start : r.Start+r.Length]
			assert.Equal(t, []byte(values[i]), raw)
			var compacted bytes.Buffer
			require.NoError(t, json.Compact(&compacted, raw))
			assert.Equal(t, sha256.Sum256(compacted.Bytes()), r.Digest)
			reparsed, err := record.Parse(raw, catalog.New())
			require.NoError(t, err)
			reparsed.Start = r.Start
			assert.Equal(t, r, reparsed)
			assert.Equal(t, export.Redact(r.Text), r.Text)
			_, isValid := record.ParseTS(r.TS)
			assert.True(t, isValid || r.RejectReason != "")
		}
	})
}
