package sqlstore

import (
	"context"
	"maps"
	"slices"

	"github.com/postern/postern/lease"
	"github.com/postern/postern/outbox"
)

// prefetchHint lists the items, and their partitions, that a transaction will read.
type prefetchHint struct {
	queue    string
	messages []outbox.Message
	records  []rowKey
}

func newPrefetchHint(queue string, messages []outbox.Message) *prefetchHint {
	return &prefetchHint{queue: queue, messages: messages}
}

type prefetchHintKey struct{}

// WithPrefetch says that an Update with the returned context reads these items of one partition.
// Its group then loads them in one query. The hint has no effect on any result.
func WithPrefetch(ctx context.Context, queue, partition string, keys ...string) context.Context {
	messages := make([]outbox.Message, len(keys))
	for i, key := range keys {
		messages[i] = outbox.Message{Lane: partition, Key: key}
	}
	return context.WithValue(ctx, prefetchHintKey{}, newPrefetchHint(queue, messages))
}

// WithPrefetch adds the record under key to the hint of ctx. See the function [WithPrefetch].
func (s Records[T]) WithPrefetch(ctx context.Context, key string) context.Context {
	var hint prefetchHint
	if existing, ok := ctx.Value(prefetchHintKey{}).(*prefetchHint); ok {
		hint = *existing
	}
	hint.records = append(slices.Clip(hint.records), rowKey{string(s), key})
	return context.WithValue(ctx, prefetchHintKey{}, &hint)
}

// prefetchGroup reads the hinted rows of a whole group at once, if each query costs a round trip.
func (tx *Tx) prefetchGroup(group []*call) {
	if !tx.dialect.Arrays {
		return
	}
	all := map[string][]outbox.Message{}
	var records []rowKey
	for _, c := range group {
		if c.hint != nil {
			all[c.hint.queue], records = append(all[c.hint.queue], c.hint.messages...), append(records, c.hint.records...)
		}
	}
	for queue, messages := range all {
		tx.prefetchRows(newPrefetchHint(queue, messages))
	}
	tx.fetchRecords(records)
}

func (tx *Tx) prefetchRows(w *prefetchHint) {
	if !tx.dialect.Arrays || len(w.messages) < 2 {
		return
	}
	keys := make([]string, len(w.messages))
	for i, m := range w.messages {
		keys[i] = m.Key
	}
	tx.fetchItems(w.queue, keys)
	var names []string
	previous := ""
	for _, m := range w.messages {
		if it := tx.cache.items[rowKey{w.queue, m.Key}]; it != nil {
			m.Lane = it.Lane
		}
		if m.Lane != previous {
			names, previous = append(names, formatLeaseName(w.queue, m.Lane)), m.Lane
		}
	}
	tx.fetchLeases(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return tx.cache.leases[name] != nil }))
	for _, name := range names {
		tx.cache.headCandidates[tx.cache.leases[name]] = true
	}
	tx.Queue(w.queue).fetchHeads()
}

func (tx *Tx) fetchLeases(names []string) {
	for chunk := range slices.Chunk(names, maxRows) {
		// LIMIT forces the planner to use one index lookup for each key.
		tx.queryRows(`SELECT found.* FROM unnest(?1) requested, LATERAL (SELECT `+leaseColumns+` FROM postern_leases WHERE name = requested LIMIT 1) found`,
			func(r Row) { tx.cache.cacheLease(scanLease(r), true) }, toArray(chunk))
		for _, name := range chunk {
			tx.cache.cacheLease(leaseRow{Lease: lease.Lease{Name: name}}, false)
		}
	}
}

func toArray(texts []string) []any {
	array := make([]any, len(texts))
	for i, text := range texts {
		array[i] = text
	}
	return array
}

// reloadLeases caches the lease name and the evicted leases.
func (tx *Tx) reloadLeases(name string) {
	c := tx.cache
	tx.fetchLeases(append(c.evictedLeases, name))
	for _, evicted := range c.evictedLeases {
		c.headCandidates[c.leases[evicted]] = true
	}
	c.evictedLeases = nil
}

// fetchHeads refills the heads of the queue's candidates that are empty, or will be after one more item.
func (q TxQueue) fetchHeads() {
	c, heads := q.tx.cache, map[string]*partitionHead{}
	for l := range c.headCandidates {
		needsHead := c.leases[l.Name] == l && len(l.head.items) <= 1 && !l.head.complete
		if needsHead && l.queue != q.name {
			continue
		}
		if delete(c.headCandidates, l); needsHead {
			heads[l.Name[len(q.name)+1:]], l.head.items = &l.head, nil
		}
	}
	if len(heads) == 0 {
		return
	}
	if slices.ContainsFunc(c.dirtyItems, func(it *cachedItem) bool { return it.queue == q.name && heads[it.Lane] != nil }) {
		q.tx.flushItems()
	}
	q.tx.queryRows(`SELECT found.* FROM unnest(?2) requested, LATERAL (`+selectCached+`lane = requested AND state <> 'done' AND state <> 'dead'
		ORDER BY place, key LIMIT ?3) found ORDER BY place, key`, func(r Row) {
		head := heads[r.Text(1)]
		head.items = append(head.items, c.cacheItem(q.name, r))
	}, q.name, toArray(slices.Collect(maps.Keys(heads))), int64(headBatchSize))
	for _, head := range heads {
		head.complete = len(head.items) < headBatchSize
	}
}

// reloadRecords caches the record k and the evicted records.
func (tx *Tx) reloadRecords(k rowKey) {
	tx.fetchRecords(append(tx.cache.evictedRecords, k))
	tx.cache.evictedRecords = nil
}

func (tx *Tx) fetchRecords(requested []rowKey) {
	c := tx.cache
	var spaces, keys []any
	for _, k := range requested {
		if c.records[k] == nil {
			c.records[k] = &cachedRecord{rowKey: k}
			c.bytes += rowCost
			spaces, keys = append(spaces, k.namespace), append(keys, k.key)
		}
	}
	if len(keys) == 0 {
		return
	}
	tx.queryRows(`SELECT found.* FROM unnest(?1, ?2) requested (space, key), LATERAL
		(SELECT space, key, value, expires FROM postern_records WHERE space = requested.space AND key = requested.key LIMIT 1) found`, func(r Row) {
		record := c.records[rowKey{r.Text(0), r.Text(1)}]
		record.value, record.expires = r.Bytes(2), r.Int(3)
		c.bytes += len(record.value)
	}, spaces, keys)
}

func (tx *Tx) fetchItems(queue string, keys []string) {
	var unknown []any
	for _, key := range keys {
		if _, known := tx.cache.items[rowKey{queue, key}]; !known && tx.dialect.Arrays {
			unknown = append(unknown, key)
		}
	}
	for keys := range slices.Chunk(unknown, maxRows) {
		tx.queryRows(`SELECT found.* FROM unnest(?2) requested, LATERAL (`+selectCached+`key = requested LIMIT 1) found`,
			func(r Row) { tx.cache.cacheItem(queue, r) }, queue, keys)
		for _, key := range keys {
			tx.cache.cacheAbsent(rowKey{queue, key.(string)})
		}
	}
}
