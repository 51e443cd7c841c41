package sqlstore

import (
	"bytes"
	"cmp"
	"slices"
	"time"
)

const (
	// Between transactions, a cache that has grown by maxCacheGrowth is compacted to at most
	// maxCompactedBytes, and one that is older than maxCacheAge is dropped.
	maxCacheGrowth    = 8 << 20
	maxCompactedBytes = 24 << 20
	maxCacheAge       = 10 * time.Second
	rowCost           = 400
	maxHeadItems      = 8 * headBatchSize
)

// A cache holds rows as this process last read or wrote them. A row is evicted when another
// process writes it, and the cache is discarded when a transaction is rolled back. Dirty rows are
// written once, at the commit or before a query that could read them.
type cache struct {
	createdAt time.Time
	bytes     int              // added since the last compaction
	owners    map[string]int64 // all of them, or nil
	leases    map[string]*cachedLease
	items     map[rowKey]*cachedItem // nil for one that does not exist
	records   map[rowKey]*cachedRecord
	spaces    map[string]int // spaceEmpty, spaceUsed, or how often it was read

	// Evicted rows are likely to be read again, so the next miss reloads all of their kind in one query.
	evictedLeases  []string
	evictedRecords []rowKey
	// headCandidates holds leases whose heads are likely to be read. The next miss loads them all.
	headCandidates map[*cachedLease]bool

	dirtyLeases  []*cachedLease
	dirtyItems   []*cachedItem
	dirtyRecords []*cachedRecord
}

const spaceEmpty, spaceUsed = -1, -2

// A rowKey is a key in a queue, or in a space of records.
type rowKey struct{ namespace, key string }

type cachedLease struct {
	leaseRow
	exists, dirty bool
	wasDue        bool // of a dirty lease: its stored row has a due time
	head          partitionHead
}

type cachedItem struct {
	itemRow
	queue                   string
	body                    []byte
	hasBody, newBody, dirty bool
}

type cachedRecord struct {
	rowKey
	value   []byte // nil if there is none
	expires int64
	dirty   bool
}

// A partitionHead holds the first items of a partition that are neither done nor dead.
type partitionHead struct {
	items    []*cachedItem
	complete bool // there are no others
}

func compareSortKeys(a, b *cachedItem) int {
	return cmp.Or(cmp.Compare(a.sortKey, b.sortKey), cmp.Compare(a.Key, b.Key))
}

func (l *partitionHead) insertItem(c *cachedItem) {
	i, _ := slices.BinarySearchFunc(l.items, c, compareSortKeys)
	if i == len(l.items) && !l.complete {
		return // uncached items may precede it
	}
	if l.items = slices.Insert(l.items, i, c); len(l.items) > maxHeadItems {
		l.items, l.complete = l.items[:maxHeadItems], false
	}
}

func newCache() *cache {
	return &cache{createdAt: time.Now(), leases: map[string]*cachedLease{}, items: map[rowKey]*cachedItem{},
		records: map[rowKey]*cachedRecord{}, spaces: map[string]int{}, headCandidates: map[*cachedLease]bool{}}
}

// compactIfGrown returns the cache to use in the next transaction. c, which may be nil, has no dirty rows.
// Compaction keeps the partitions that have a backlog, whose heads every claim would otherwise read again.
func (c *cache) compactIfGrown() *cache {
	if c == nil || time.Since(c.createdAt) > maxCacheAge {
		return newCache()
	}
	if c.bytes <= maxCacheGrowth {
		return c
	}
	compacted, keptBytes := newCache(), 0
	compacted.createdAt, compacted.owners, compacted.spaces = c.createdAt, c.owners, c.spaces
	for name, l := range c.leases {
		if len(l.head.items) <= 1 || keptBytes > maxCompactedBytes {
			continue
		}
		if len(l.head.items) > headBatchSize {
			l.head = partitionHead{items: slices.Clone(l.head.items[:headBatchSize])}
		}
		compacted.leases[name] = l
		for _, it := range l.head.items {
			compacted.items[rowKey{it.queue, it.Key}] = it
			keptBytes += rowCost + len(it.body)
		}
	}
	return compacted
}

// invalidateCache flushes and clears the cache, before statements whose effects it cannot track.
func (tx *Tx) invalidateCache() {
	tx.trackAllRows()
	tx.flushWrites()
	*tx.cache = *newCache()
}

// cacheLease caches row, unless the cache already has that lease.
func (c *cache) cacheLease(row leaseRow, exists bool) *cachedLease {
	l := c.leases[row.Name]
	if l == nil {
		// A partition that is neither busy nor due has no waiting items.
		l = &cachedLease{leaseRow: row, exists: exists, head: partitionHead{complete: !row.busy && row.due == 0}}
		c.leases[row.Name] = l
		c.bytes += rowCost
	}
	return l
}

// cacheItem is cacheLease for a row of selectCached.
func (c *cache) cacheItem(queue string, r Row) *cachedItem {
	k := rowKey{queue, r.Text(0)}
	it := c.items[k]
	if it == nil {
		it = &cachedItem{itemRow: scanItem(r), queue: queue, body: r.Bytes(15)}
		it.hasBody = int64(len(it.body)) == r.Int(14)
		c.items[k] = it
		c.bytes += rowCost + len(it.body)
	}
	return it
}

func (c *cache) cacheAbsent(k rowKey) {
	if _, known := c.items[k]; !known {
		c.items[k] = nil
		c.bytes += rowCost
	}
}

func (c *cache) setBody(it *cachedItem, body []byte) {
	c.bytes += len(body) - len(it.body)
	if it.body, it.hasBody = nil, true; len(body) > 0 {
		it.body = bytes.Clone(body)
	}
}
