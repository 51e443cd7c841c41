package sqlstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/outbox"
)

func TestPruneDeletesOnlyObsoleteRowsAcrossBatches(t *testing.T) {
	// Of the two batch boundaries, one falls on an obsolete row and one on a live row.
	const rowCount = 2*sqlstore.PruneBatchSize + 200
	isLive := func(index int) bool { return index%(2*sqlstore.PruneBatchSize) < 3 }
	runOnBothDatabases(t, func(t *testing.T, fresh func() opener) {
		db := fresh()()
		var liveKeys []string
		messages := make([]outbox.Message, rowCount)
		for i := range messages {
			key := fmt.Sprintf("%05d", i)
			messages[i] = outbox.Message{Lane: key, Key: key}
			if isLive(i) {
				liveKeys = append(liveKeys, key)
			}
		}
		runUpdate(t, db, func(tx *sqlstore.Tx) {
			tx.Queue("q").Put("", messages...)
			for i, m := range messages {
				if isLive(i) {
					notes.Set(tx, m.Key, "live", time.Duration(i%2)*time.Hour)
				} else {
					notes.Set(tx, m.Key, "expired", -time.Hour)
					assert.NoError(t, tx.Queue("q").Drop(m.Key))
				}
			}
		})
		pruneAndCount := func(retention time.Duration) (counts [3]int) {
			require.NoError(t, db.Prune(t.Context(), retention))
			runUpdate(t, db, func(tx *sqlstore.Tx) {
				counts = [3]int{tx.CountRows("postern_records"), tx.CountRows("postern_items"), tx.CountRows("postern_leases")}
			})
			return counts
		}
		liveCount := len(liveKeys)
		assert.Equal(t, [3]int{liveCount, rowCount, rowCount}, pruneAndCount(time.Hour), "within the retention")
		assert.Equal(t, [3]int{liveCount, liveCount, liveCount}, pruneAndCount(-time.Minute), "after the retention")

		assert.Equal(t, liveKeys, listNoteKeys(t, db))
		require.NoError(t, db.Join(t.Context(), "owner", time.Hour))
		claims, _, err := db.Queue("q").Claim(t.Context(), "owner", rowCount)
		require.NoError(t, err)
		var claimedKeys []string
		for _, claim := range claims {
			claimedKeys = append(claimedKeys, claim.Key)
		}
		assert.ElementsMatch(t, liveKeys, claimedKeys)
	})
}
