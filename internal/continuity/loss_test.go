package continuity_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/continuity"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/posterntest"
)

func TestLostJournalAllowsNothingUntilTheLossIsAccepted(t *testing.T) {
	for name, damage := range map[string]func(path string, earlier []byte) error{
		"deleted":   func(path string, _ []byte) error { return os.Remove(path) },
		"renamed":   func(path string, _ []byte) error { return os.Rename(path, path+".1") },
		"emptied":   func(path string, _ []byte) error { return os.Truncate(path, 0) },
		"truncated": func(path string, earlier []byte) error { return os.Truncate(path, int64(len(earlier))) },
		"diverged": func(path string, earlier []byte) error {
			if err := os.WriteFile(path, earlier, 0o600); err != nil {
				return err
			}
			w, err := journal.Open(path, journal.Options{})
			if err != nil {
				return err
			}
			w.AppendAsync(slices.Repeat([]journal.Entry{{Kind: "other"}}, 100)...)
			return w.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, nil)
			f.startBridge()
			path := f.getPath(home.Journal)
			earlier, err := os.ReadFile(path)
			require.NoError(t, err)
			operator := admin.Of(f.bridge)
			require.NoError(t, operator.RecordConfigChange(f.Ctx, "ana", "test", "changed"))
			_, err = operator.AcceptJournalLoss(f.Ctx, "ana", "no cause")
			require.ErrorContains(t, err, "no loss")

			require.NoError(t, damage(path, earlier))
			status := f.getStatus()
			assert.True(t, status.JournalLost && status.Blocked, "%+v", status)
			post := f.newGrantedPost("text")
			for range 3 { // also after attempts to reopen it
				_, err = f.bridge.Post(f.Ctx, post)
				require.Error(t, err)
				time.Sleep(150 * time.Millisecond)
			}
			require.ErrorIs(t, operator.Reconcile(f.Ctx), journal.ErrLost)
			other, _ := f.openBridge()
			require.ErrorIs(t, other.Run(f.Ctx), journal.ErrLost)

			_, err = admin.Of(other).AcceptJournalLoss(f.Ctx, "ana", " ")
			require.ErrorContains(t, err, "reason")
			lost, err := admin.Of(other).AcceptJournalLoss(f.Ctx, "ana", "a log rotation")
			require.NoError(t, err)
			f.WaitUntil("the first process is healthy", func() bool { return len(f.getStatus().Problems) == 0 })
			_, err = f.bridge.Post(f.Ctx, post)
			require.NoError(t, err)
			assert.Equal(t, []posterntest.Entry{{Kind: audit.Gap, User: "operator:ana", EntryData: audit.Data{Count: int(lost.Seq), Digest: lost.SHA256, Reason: "a log rotation"}}}, f.ReadJournal(audit.Gap))
			_, err = journal.Verify(f.Ctx, path, journal.VerifyOptions{})
			require.NoError(t, err)
		})
	}
}

func TestLossAfterAKeyRotationBeginsAJournalThatVerifies(t *testing.T) {
	t.Parallel()
	f := newFixture(t, nil)
	f.startBridge()
	require.NoError(t, f.stop())
	w, err := journal.Open(f.getPath(home.Journal), journal.Options{})
	require.NoError(t, err)
	_, err = w.RotateKey()
	require.NoError(t, errors.Join(err, w.Close(), os.Remove(f.getPath(home.Journal))))
	b, _ := f.openBridge()
	_, err = admin.Of(b).AcceptJournalLoss(f.Ctx, "ana", "deleted")
	require.NoError(t, err)
	_, err = journal.Verify(f.Ctx, f.getPath(home.Journal), journal.VerifyOptions{})
	require.NoError(t, err)
}

func TestStatusReportsAMissingPublicKeyAndAFullDisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t, nil)
	f.startBridge()
	require.NoError(t, os.Remove(f.getPath(home.PublicKey)))
	assert.Contains(t, fmt.Sprint(f.getStatus().Problems), "restore journal.pub")
	if runtime.GOOS == "linux" {
		require.NoError(t, os.Symlink("/dev/full", f.getPath(fmt.Sprintf("probe-%d.tmp", os.Getpid()))))
		status := f.getStatus()
		assert.Contains(t, fmt.Sprint(status.Problems), "no space left")
		assert.True(t, status.Blocked)
	}
}

func TestDeletedDatabaseEndsTheRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, nil)
	f.startBridge()
	f.replaceDatabase()
	assert.Contains(t, fmt.Sprint(f.getStatus().Problems), "state.db was deleted")
	f.WaitUntil("the run has ended", func() bool { _, err := f.bridge.Ready(f.Ctx); return err != nil })
	require.ErrorIs(t, f.stop(), continuity.ErrDatabaseReplaced)
	f.startBridge()
	assert.True(t, f.getStatus().RestoreUnconfirmed)
}
