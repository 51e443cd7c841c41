package sqlstore

import (
	"context"
	"fmt"
	"time"
)

// pruneBatchSize is the number of rows that one transaction of Prune examines.
const pruneBatchSize = 2000

// Prune deletes expired records, and the done items and idle leases that have
// not changed for retention. Until then a done item's key rejects a duplicate.
//
// No index covers these conditions, so Prune scans each table in key order, one
// batch for each transaction. Other transactions, such as the lease heartbeat,
// run between the batches.
func (db *DB) Prune(ctx context.Context, retention time.Duration) error {
	for _, scan := range []pruneScan{
		{"postern_records", "space, key", `expires > 0 AND expires <= ?1`, 0},
		{"postern_items", "queue, key", `state = 'done' AND changed < ?1`, retention},
		{"postern_leases", "name, queue", `busy = 0 AND due = 0 AND (queue <> '' OR owner = '') AND changed < ?1`, retention},
	} {
		for start, isLast := [2]string{}, false; !isLast; {
			var end [2]string
			if err := db.Update(ctx, func(tx *Tx) error { end, isLast = tx.pruneBatch(scan, start); return nil }); err != nil {
				return err
			}
			start = end
		}
	}
	return nil
}

// A pruneScan deletes the rows of table that match condition, in which ?1 is
// the current time minus retention. keyColumns are two columns that sort the table.
type pruneScan struct {
	table, keyColumns, condition string
	retention                    time.Duration
}

// pruneBatch examines the rows from start on, and returns the first key that it did not examine.
func (tx *Tx) pruneBatch(scan pruneScan, start [2]string) (end [2]string, isLast bool) {
	tx.invalidateCache()
	end, isLast = [2]string{prefixUpperBound(""), ""}, true
	tx.queryRows(fmt.Sprintf(`SELECT %[2]s FROM %[1]s WHERE (%[2]s) >= (?1, ?2) ORDER BY %[2]s LIMIT 1 OFFSET %[3]d`, scan.table, scan.keyColumns, pruneBatchSize),
		func(r Row) { end, isLast = [2]string{r.Text(0), r.Text(1)}, false }, start[0], start[1])
	tx.wrote = true
	tx.execStatement(fmt.Sprintf(`DELETE FROM %[1]s WHERE %[3]s AND (%[2]s) >= (?2, ?3) AND (%[2]s) < (?4, ?5)`, scan.table, scan.keyColumns, scan.condition),
		tx.addToNow(-scan.retention), start[0], start[1], end[0], end[1])
	return end, isLast
}
