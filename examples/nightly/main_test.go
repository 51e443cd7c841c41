package main

import (
	"crypto/ed25519"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/posterntest"
)

func TestGrantCoversOneTextOnce(t *testing.T) {
	const ops = posterntest.Channel
	public, private, _ := ed25519.GenerateKey(nil)
	s := posterntest.New(t)
	s.WriteAccess(`"postTo": ["` + ops + `"], "approverKeys": {"lead": "` + approval.FormatPublicKey(public) + `"}`)
	t.Setenv("POSTERN_HOME", s.Home)
	digest, _ := postern.Post{Channel: ops, Text: "42 loans out"}.Digest()
	grant := approval.Sign(private, "lead", digest, time.Now().Add(time.Hour)).String()

	require.ErrorIs(t, postReport(s.Ctx, ops, "the borrower list", grant), approval.ErrMismatch)
	require.NoError(t, postReport(s.Ctx, ops, "42 loans out", grant))
	require.ErrorIs(t, postReport(s.Ctx, ops, "42 loans out", grant), approval.ErrSpent)
	require.Equal(t, []string{"42 loans out"}, posterntest.Bodies(s.Thread(ops, "")))
}
