package sqlstore

func (tx *Tx) DropCache() { tx.invalidateCache() }

const PruneBatchSize = pruneBatchSize

// CountRows counts the stored rows of table, including expired ones.
func (tx *Tx) CountRows(table string) (rowCount int) {
	tx.flushWrites()
	tx.queryRows(`SELECT count(*) FROM `+table, func(r Row) { rowCount = int(r.Int(0)) })
	return rowCount
}

// CountWaitingCalls returns the size of the next group.
func (db *DB) CountWaitingCalls() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return len(db.waiting)
}

// CompactCache makes the next transaction compact the cache.
func (tx *Tx) CompactCache() { tx.cache.bytes += maxCacheGrowth }
