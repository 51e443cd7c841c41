package sqlstore

import "encoding/binary"

const (
	// maxWriteSetBytes bounds an encoded write set. A larger one is published as unknown.
	maxWriteSetBytes = 256 << 10
	// maxTopicCount bounds the topics that wait for TakeTopics.
	maxTopicCount = 1024
)

// Notify publishes topic to the other processes when the transaction commits a write.
func (tx *Tx) Notify(topic string) { tx.trackAccess(newResource(kindTopic, "", topic), accessWrite) }

// DueTopic is published when a partition that owner holds has an item to claim. For a partition
// that is free, owner is empty.
func DueTopic(owner string) string { return "due/" + owner }

// Topics is a set of topics that other processes have published.
type Topics struct {
	names  map[string]bool
	hasAll bool
}

// Has reports whether topic may have been published.
func (t Topics) Has(topic string) bool { return t.hasAll || t.names[topic] }

// Changed signals, to one receiver, that TakeTopics has a result.
func (db *DB) Changed() <-chan struct{} { return db.changed }

// TakeTopics returns the topics that were published since the last call.
func (db *DB) TakeTopics() (topics Topics) {
	db.mu.Lock()
	defer db.mu.Unlock()
	topics, db.topics = db.topics, Topics{}
	return topics
}

// applyChanges evicts the rows that other processes wrote from the cache, and delivers their topics.
func (db *DB) applyChanges(changes Changes) {
	for r := range decodeChanges(changes) {
		if r == wholeDatabase {
			db.cache = nil
		} else if db.cache != nil {
			db.cache.evictResource(r)
		}
		if r == wholeDatabase || r.kind == kindTopic {
			db.deliverTopic(r)
		}
	}
}

func (db *DB) deliverTopic(r resource) {
	db.mu.Lock()
	defer db.mu.Unlock()
	switch t := &db.topics; {
	case r == wholeDatabase || len(t.names) >= maxTopicCount:
		t.hasAll = true
	case t.names == nil:
		t.names = map[string]bool{r.key: true}
	default:
		t.names[r.key] = true
	}
	trySend(db.changed)
}

func (c *cache) evictResource(r resource) {
	switch r.kind {
	case kindOwner:
		c.owners = nil
	case kindLease:
		if c.leases[r.key] != nil && len(c.evictedLeases) < maxRows {
			c.evictedLeases = append(c.evictedLeases, r.key)
		}
		delete(c.leases, r.key)
	case kindItem:
		delete(c.items, r.rowKey)
	case kindRecord:
		if record := c.records[r.rowKey]; record != nil && record.value != nil && len(c.evictedRecords) < maxRows {
			c.evictedRecords = append(c.evictedRecords, r.rowKey)
		}
		delete(c.records, r.rowKey)
		c.spaces[r.namespace] = spaceUsed
	}
}

// encodeWriteSet returns the arguments of Conn.Commit.
func (a *accessSet) encodeWriteSet() (writeSet []byte, notify bool) {
	if a == nil || a.flags[wholeDatabase] != 0 {
		return nil, true
	}
	for r, flags := range a.flags {
		if flags&accessWrite == 0 {
			continue
		}
		if writeSet = appendResource(writeSet, r); len(writeSet) > maxWriteSetBytes {
			return nil, true
		}
		notify = notify || r.kind == kindTopic
	}
	return writeSet, notify
}

func appendResource(data []byte, r resource) []byte {
	data = append(data, byte(r.kind))
	for _, text := range []string{r.namespace, r.key} {
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	return data
}

// decodeChanges returns the written resources. A write set that is unknown or invalid counts as wholeDatabase.
func decodeChanges(changes Changes) map[resource]bool {
	if len(changes) == 0 {
		return nil
	}
	written := map[resource]bool{}
	for _, data := range changes {
		if len(data) == 0 {
			return map[resource]bool{wholeDatabase: true}
		}
		for len(data) > 0 {
			r := resource{kind: resourceKind(data[0])}
			data = data[1:]
			for _, text := range []*string{&r.namespace, &r.key} {
				length, size := binary.Uvarint(data)
				if size <= 0 || length > uint64(len(data[size:])) || r.kind > kindTopic {
					return map[resource]bool{wholeDatabase: true}
				}
				*text, data = string(data[size:][:length]), data[size:][length:]
			}
			written[r] = true
		}
	}
	return written
}
