package sqlstore

import (
	"hash/fnv"
	"math"
	"slices"
	"strings"
)

// This file makes transactions serializable on a connection that does not isolate them.
//
// A transaction runs without locks, and tracks the resources that it reads and writes. Before its
// first SQL write, and before its commit hooks start, it locks those resources and then verifies
// that no commit since its start has written one that it used. Locks are held until the commit, so
// commit order is a serial order, and no conflict can cancel a transaction whose hooks have started.
// No lock is waited for: the calls that conflict are retried later, and the rest of the group proceeds.

// maxLockCount bounds the locks of one transaction. Above it, the whole database is locked.
const maxLockCount = 1000

// A resourceKind is stored in write sets, so its values must not change.
type resourceKind byte

const (
	// kindDatabase is written by statements whose rows are not tracked. Every writer locks it.
	kindDatabase resourceKind = iota
	kindOwner
	kindLease // of a partition, also the set of its items
	kindItem
	kindRecord
	// A range is read by a scan, and written with each row in it. Its lock modes are the reverse of
	// a row's, so that writers exclude scans and not each other.
	kindOwnerRange
	kindQueueRange
	kindRecordRange
	// kindTopic is only written, and never locked. See [Tx.Notify].
	kindTopic
)

// A resource is the unit of locking, validation and cache invalidation.
type resource struct {
	kind resourceKind
	rowKey
}

var wholeDatabase = resource{kind: kindDatabase}

func newResource(kind resourceKind, namespace, key string) resource {
	return resource{kind, rowKey{namespace, key}}
}

// newRecordRange returns the smallest range that contains every key with prefix: the keys with
// the same text up to the first slash, or else the whole space.
func newRecordRange(space, prefix string) resource {
	return newResource(kindRecordRange, space, prefix[:strings.IndexByte(prefix, '/')+1])
}

func (r resource) isRange() bool { return r.kind >= kindOwnerRange && r.kind <= kindRecordRange }

// getLockID hashes r. A collision causes only a needless retry.
func (r resource) getLockID() int64 {
	if r == wholeDatabase {
		return DatabaseLockID
	}
	hash := fnv.New64a()
	_, _ = hash.Write(appendResource(nil, r)) // it never fails
	return int64(hash.Sum64())                //nolint:gosec // any 64 bits will do
}

type accessFlags byte

const (
	accessRead accessFlags = 1 << iota
	accessWrite
	accessPending // the resource is in accessSet.pending
)

// An accessSet holds the resources that a transaction has used.
type accessSet struct {
	flags       map[resource]accessFlags
	pending     []resource // not yet locked in the mode that their flags require
	lockCount   int
	hasWrites   bool
	isExclusive bool  // the whole database is locked
	validUntil  int64 // the earliest expiry of the owners that were seen alive
}

func newAccessSet() *accessSet {
	return &accessSet{flags: map[resource]accessFlags{}, validUntil: math.MaxInt64}
}

// A conflictError says which resources another transaction has locked or written.
type conflictError struct {
	resources  map[resource]bool
	affectsAll bool
}

func (*conflictError) Error() string { return "another host has held a lock for too long" }

func (e *conflictError) affectsCall(c *call) bool {
	return e.affectsAll || slices.ContainsFunc(c.resources, func(r resource) bool { return e.resources[r] })
}

func (tx *Tx) trackAccess(r resource, flag accessFlags) {
	a := tx.access
	if a == nil {
		return
	}
	tx.call.resources = append(tx.call.resources, r)
	a.hasWrites = a.hasWrites || flag == accessWrite
	if flags := a.flags[r]; flags&flag == 0 {
		if a.flags[r] = flags | flag | accessPending; flags&accessPending == 0 && r.kind != kindTopic {
			a.pending = append(a.pending, r)
		}
	}
}

// trackAllRows must precede statements whose rows are not tracked.
func (tx *Tx) trackAllRows() {
	tx.trackAccess(wholeDatabase, accessWrite)
	tx.acquireLocks()
}

// acquireLocks locks and validates the pending resources. It sets tx.err on a conflict.
func (tx *Tx) acquireLocks() {
	a := tx.access
	if a == nil || a.isExclusive || len(a.pending) == 0 || tx.err != nil {
		return
	}
	a.lockCount += len(a.pending)
	needsExclusive := a.lockCount > maxLockCount || a.flags[wholeDatabase] != 0
	resources, locks := []resource{wholeDatabase}, []Lock{{DatabaseLockID, needsExclusive}}
	if !needsExclusive {
		for _, r := range a.pending {
			exclusiveFlag := accessWrite
			if r.isRange() {
				exclusiveFlag = accessRead
			}
			a.flags[r] &^= accessPending
			resources, locks = append(resources, r), append(locks, Lock{r.getLockID(), a.flags[r]&exclusiveFlag != 0})
		}
	}
	tx.checkConflicts(resources, locks)
	a.pending, a.isExclusive = a.pending[:0], needsExclusive
}

// validateReads is acquireLocks for results that change nothing, and so need no locks. They are
// valid as of the start of the transaction, as the cache is.
func (tx *Tx) validateReads() {
	if a := tx.access; a != nil && !a.isExclusive && tx.needsValidation && tx.err == nil {
		tx.checkConflicts(nil, nil)
	}
}

// checkConflicts requests locks[i] for resources[i], and validates the pending resources.
func (tx *Tx) checkConflicts(resources []resource, locks []Lock) {
	result, err := tx.conn.(Locker).TryLocks(locks)
	if err != nil {
		tx.err = err
		return
	}
	a, changed := tx.access, decodeChanges(result.Changes)
	// Rows that are read under an exclusive lock are not validated, so the cache must be current.
	isExclusive := len(locks) > 0 && locks[0].IsExclusive
	conflict := &conflictError{map[resource]bool{}, changed[wholeDatabase] || isExclusive && len(changed) > 0 || result.Now.UnixMicro() >= a.validUntil}
	for _, index := range result.FailedIndexes {
		conflict.resources[resources[index]] = true
		conflict.affectsAll = conflict.affectsAll || index == 0 && !isExclusive
	}
	for _, r := range a.pending {
		if changed[r] && (!r.isRange() || a.flags[r]&accessRead != 0) {
			conflict.resources[r] = true
		}
	}
	if a.validUntil = math.MaxInt64; conflict.affectsAll || len(conflict.resources) > 0 {
		tx.err = conflict
	}
}
