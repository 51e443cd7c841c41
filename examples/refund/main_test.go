package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/journal"
)

func TestOnlyLargeRefundsNeedAPerson(t *testing.T) {
	t.Chdir(t.TempDir())
	var out strings.Builder
	require.NoError(t, refundOrder(t.Context(), "A1", "5000", strings.NewReader(""), &out))
	assert.Equal(t, "Refunded 5000 cents on order \"A1\".\n", out.String())
	assert.ErrorIs(t, refundOrder(t.Context(), "A2", "5001", strings.NewReader("n\n"), &out), authz.ErrDenied)
	assert.NoError(t, refundOrder(t.Context(), "A2", "5001", strings.NewReader("y\n"), &out))
	_, err := journal.Verify(t.Context(), "refunds.jsonl", journal.VerifyOptions{})
	assert.NoError(t, err)
}
