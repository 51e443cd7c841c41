package sqlstore

import (
	"bytes"
	"slices"

	"github.com/postern/postern/outbox"
)

// An itemRow is an item without its body.
type itemRow struct {
	outbox.Item
	sortKey, due int64
	urgent       bool
	digest       []byte
}

const (
	itemColumns = `key, lane, place, state, urgent, due, revision, attempts, tried, changed, receipt, note, reason, digest`
	// A small body comes along with its item. A large one is read when it is needed.
	selectCached = `SELECT ` + itemColumns + `, CAST(length(body) AS BIGINT), CASE WHEN length(body) <= 4096 THEN body END FROM postern_items WHERE queue = ?1 AND `
	// The first term lets the database use the index of open items.
	waitingCondition = `lane = ?2 AND state <> 'done' AND state <> 'dead' `
	// headBatchSize is the number of a partition's first items that one query reads.
	headBatchSize = 16
)

func scanItem(r Row) itemRow {
	return itemRow{
		Item: outbox.Item{Key: r.Text(0), Lane: r.Text(1), State: outbox.State(r.Text(3)), Revision: int(r.Int(6)),
			Attempts: int(r.Int(7)), Tried: fromMicros(r.Int(8)), Changed: fromMicros(r.Int(9)),
			Receipt: r.Text(10), Note: r.Text(11), Reason: r.Text(12)},
		sortKey: r.Int(2), urgent: r.Int(4) != 0, due: r.Int(5), digest: r.Bytes(13),
	}
}

// trackRange tracks an access to the set of all items and partitions of the queue.
func (q TxQueue) trackRange(flag accessFlags) {
	q.tx.trackAccess(newResource(kindQueueRange, q.name, ""), flag)
}

// trackPartition tracks an access to the set of a partition's items.
func (q TxQueue) trackPartition(partition string, flag accessFlags) {
	if q.tx.access != nil {
		q.tx.trackAccess(newResource(kindLease, "", formatLeaseName(q.name, partition)), flag)
	}
}

// queryItems requires that the caller has tracked the range or partition that where selects.
func (q TxQueue) queryItems(where string, args ...any) (queryItems []itemRow) {
	q.tx.flushItems()
	q.tx.queryRows(`SELECT `+itemColumns+` FROM postern_items WHERE queue = ?1 AND `+where,
		func(r Row) { queryItems = append(queryItems, scanItem(r)) }, append([]any{q.name}, args...)...)
	return queryItems
}

// getCachedItem returns nil if there is no such item.
func (q TxQueue) getCachedItem(key string) *cachedItem {
	q.tx.trackAccess(newResource(kindItem, q.name, key), accessRead)
	c, known := q.tx.cache.items[rowKey{q.name, key}]
	if !known {
		q.tx.queryRows(selectCached+`key = ?2`, func(r Row) { c = q.tx.cache.cacheItem(q.name, r) }, q.name, key)
		q.tx.cache.cacheAbsent(rowKey{q.name, key})
	}
	return c
}

// getItem returns a copy of the item for updateItem or saveItem, or nil.
func (q TxQueue) getItem(key string) *itemRow {
	if c := q.getCachedItem(key); c != nil {
		return new(c.itemRow)
	}
	return nil
}

// getHead is getItem for the first waiting item of a partition.
func (q TxQueue) getHead(partition string) *itemRow {
	head := &q.tx.getCachedLease(formatLeaseName(q.name, partition)).head
	if len(head.items) == 0 && !head.complete && len(q.tx.cache.headCandidates) > 0 {
		q.fetchHeads()
	}
	if len(head.items) == 0 && !head.complete {
		q.tx.flushItems()
		q.tx.queryRows(selectCached+waitingCondition+`ORDER BY place, key LIMIT ?3`,
			func(r Row) { head.items = append(head.items, q.tx.cache.cacheItem(q.name, r)) }, q.name, partition, int64(headBatchSize))
		head.complete = len(head.items) < headBatchSize
	}
	if len(head.items) == 0 {
		return nil
	}
	return new(head.items[0].itemRow)
}

func (q TxQueue) updateItem(it *itemRow) {
	it.Changed = q.tx.Now()
	q.saveItem(it)
}

// saveItem stores every field but the body. A done item's body is deleted.
func (q TxQueue) saveItem(it *itemRow) {
	if !q.tx.recordWrite(it.Key) {
		return
	}
	q.tx.trackAccess(newResource(kindItem, q.name, it.Key), accessWrite)
	q.trackPartition(it.Lane, accessWrite)
	q.trackRange(accessWrite)
	cache, head := q.tx.cache, &q.tx.getCachedLease(formatLeaseName(q.name, it.Lane)).head
	c := q.getCachedItem(it.Key)
	if c == nil {
		c = &cachedItem{queue: q.name}
		cache.items[rowKey{q.name, it.Key}] = c
	} else if i, found := slices.BinarySearchFunc(head.items, c, compareSortKeys); found {
		head.items = slices.Delete(head.items, i, i+1)
	}
	c.itemRow = *it
	c.Tried = fromMicros(toMicros(it.Tried)) // as the database will return it
	if it.State == outbox.Done {
		cache.setBody(c, nil)
	} else if it.State != outbox.Dead {
		head.insertItem(c)
	}
	if !c.dirty {
		c.dirty, cache.dirtyItems = true, append(cache.dirtyItems, c)
	}
}

// setBody must follow saveItem for the same key.
func (q TxQueue) setBody(key string, body []byte) {
	if c := q.getCachedItem(key); c != nil && c.dirty {
		q.tx.cache.setBody(c, body)
		c.newBody = true
	}
}

func (q TxQueue) getBody(key string) (getBody []byte) {
	switch c := q.getCachedItem(key); {
	case c == nil:
	case c.hasBody:
		getBody = bytes.Clone(c.body)
	default:
		q.tx.queryRows(`SELECT body FROM postern_items WHERE queue = ?1 AND key = ?2`, func(r Row) { getBody = r.Bytes(0) }, q.name, key)
	}
	return getBody
}

// Get returns the item under key, with its body.
func (q TxQueue) Get(key string) (outbox.Item, bool) {
	c := q.getCachedItem(key)
	if c == nil {
		return outbox.Item{}, false
	}
	item := c.Item
	item.Body = q.getBody(key)
	return item, true
}

// Prefetch loads the items with these keys into the cache with one query.
func (q TxQueue) Prefetch(keys ...string) { q.tx.fetchItems(q.name, keys) }

// List returns the first limit items that are not done, without their bodies.
func (q TxQueue) List(limit int) []outbox.Item {
	q.trackRange(accessRead)
	return toItems(q.queryItems(`state <> 'done' ORDER BY lane, place, key LIMIT ?2`, int64(limit)))
}

// ListPartition returns the items of a partition that are not done, in order, without their
// bodies.
func (q TxQueue) ListPartition(partition string) []outbox.Item {
	q.trackPartition(partition, accessRead)
	return toItems(q.queryItems(`lane = ?2 AND state <> 'done' ORDER BY place, key`, partition))
}

// FirstKey returns the key of the first item of a partition that is neither done nor dead, or "".
func (q TxQueue) FirstKey(partition string) string {
	if it := q.getHead(partition); it != nil {
		return it.Key
	}
	return ""
}

// ListByPrefix returns the items whose keys begin with prefix, without their bodies.
func (q TxQueue) ListByPrefix(prefix string) []outbox.Item {
	q.trackRange(accessRead)
	return toItems(q.queryItems(`key >= ?2 AND key < ?3 ORDER BY key`, prefix, prefixUpperBound(prefix)))
}

// Count returns how many items are in each state but done.
func (q TxQueue) Count() map[outbox.State]int {
	q.trackRange(accessRead)
	q.tx.flushItems()
	counts := map[outbox.State]int{}
	q.tx.queryRows(`SELECT state, count(*) FROM postern_items WHERE queue = ?1 AND state <> 'done' GROUP BY state`,
		func(r Row) { counts[outbox.State(r.Text(0))] = int(r.Int(1)) }, q.name)
	return counts
}

func toItems(rows []itemRow) []outbox.Item {
	items := make([]outbox.Item, len(rows))
	for i, it := range rows {
		items[i] = it.Item
	}
	return items
}
