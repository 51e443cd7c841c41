package sqlstore

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Records is a named set of small values of one type, kept as JSON.
type Records[T any] string

// A Record is a value with its key.
type Record[T any] struct {
	Key   string
	Value T
}

// Get returns the value under key, unless it is absent or expired.
func (s Records[T]) Get(tx *Tx, key string) (value T, ok bool) {
	if c := tx.getRecord(rowKey{string(s), key}); c.value != nil && (c.expires == 0 || c.expires > tx.now) {
		return s.decodeValue(tx, key, c.value), true
	}
	return value, false
}

// Set stores value under key until ttl has passed. A ttl of zero means no expiry.
func (s Records[T]) Set(tx *Tx, key string, value T, ttl time.Duration) {
	data, err := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	s.rejectIfError(tx, key, err)
	var expires int64
	if ttl != 0 {
		expires = tx.addToNow(ttl)
	}
	tx.saveRecord(rowKey{string(s), key}, data, expires)
}

// Delete removes the value under key, if there is one.
func (s Records[T]) Delete(tx *Tx, key string) {
	tx.trackAccess(newResource(kindRecord, string(s), key), accessRead)
	if c := tx.cache.records[rowKey{string(s), key}]; c == nil || c.value != nil {
		tx.saveRecord(rowKey{string(s), key}, nil, 0)
	}
}

// List returns the records whose keys begin with prefix, in key order.
func (s Records[T]) List(tx *Tx, prefix string) []Record[T] {
	return s.ListPage(tx, prefix, "", math.MaxInt32)
}

// ListPage is List for the first limit records whose keys are greater than after. An empty after excludes none.
func (s Records[T]) ListPage(tx *Tx, prefix, after string, limit int) []Record[T] {
	tx.trackAccess(newRecordRange(string(s), prefix), accessRead)
	if tx.isEmpty(string(s)) {
		return []Record[T]{}
	}
	if slices.ContainsFunc(tx.cache.dirtyRecords, func(r *cachedRecord) bool { return r.namespace == string(s) && strings.HasPrefix(r.key, prefix) }) {
		tx.flushRecords()
	}
	start := prefix
	if after != "" {
		start = max(prefix, after+"\x01") // no key contains NUL
	}
	var keys []string
	var values [][]byte
	tx.queryRows(`SELECT key, value FROM postern_records WHERE space = ?1 AND key >= ?2 AND key < ?3 AND (expires = 0 OR expires > ?4) ORDER BY key LIMIT ?5`,
		func(r Row) { keys, values = append(keys, r.Text(0)), append(values, r.Bytes(1)) }, string(s), start, prefixUpperBound(prefix), tx.now, int64(limit))
	records := make([]Record[T], len(keys))
	for i, key := range keys {
		records[i] = Record[T]{key, s.decodeValue(tx, key, values[i])}
	}
	return records
}

func (s Records[T]) decodeValue(tx *Tx, key string, data []byte) (value T) {
	s.rejectIfError(tx, key, json.Unmarshal(data, &value))
	return value
}

func (s Records[T]) rejectIfError(tx *Tx, key string, err error) {
	if err != nil {
		tx.rejectCall(fmt.Errorf("record %s %q: %w", string(s), key, err))
	}
}

func (tx *Tx) getRecord(k rowKey) *cachedRecord {
	tx.trackAccess(resource{kindRecord, k}, accessRead)
	c := tx.cache.records[k]
	if c == nil {
		c = &cachedRecord{rowKey: k}
		if tx.isEmpty(k.namespace) {
			return c
		}
		if len(tx.cache.evictedRecords) > 0 {
			tx.reloadRecords(k)
			return tx.cache.records[k]
		}
		tx.queryRows(`SELECT value, expires FROM postern_records WHERE space = ?1 AND key = ?2`,
			func(r Row) { c.value, c.expires = r.Bytes(0), r.Int(1) }, k.namespace, k.key)
		tx.cache.records[k] = c
		tx.cache.bytes += rowCost + len(c.value)
	}
	return c
}

func (tx *Tx) saveRecord(k rowKey, value []byte, expires int64) {
	if !tx.recordWrite(k.key) {
		return
	}
	tx.trackAccess(resource{kindRecord, k}, accessWrite)
	tx.trackAccess(newRecordRange(k.namespace, ""), accessWrite)
	tx.trackAccess(newRecordRange(k.namespace, k.key), accessWrite)
	c := tx.cache.records[k]
	if c == nil {
		c = &cachedRecord{rowKey: k}
		tx.cache.records[k] = c
		tx.cache.bytes += rowCost
	}
	tx.cache.bytes += len(value) - len(c.value)
	c.value, c.expires = value, expires
	tx.cache.spaces[k.namespace] = spaceUsed
	if !c.dirty {
		c.dirty, tx.cache.dirtyRecords = true, append(tx.cache.dirtyRecords, c)
	}
}

// isEmpty reports whether space is known to have no records. Most spaces are empty and each turn
// reads several, so a space is checked with one query after repeated reads.
func (tx *Tx) isEmpty(space string) bool {
	const askAfter = 4
	spaces := tx.cache.spaces
	switch reads := spaces[space]; {
	case reads == askAfter:
		spaces[space] = spaceEmpty
		tx.queryRows(`SELECT 1 FROM postern_records WHERE space = ?1 ORDER BY key LIMIT 1`, func(Row) { spaces[space] = spaceUsed }, space)
	case reads >= 0:
		spaces[space]++
	}
	return spaces[space] == spaceEmpty
}
