package sqlstore

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/postern/postern/outbox"
)

// skippedPartitionDelay is how soon Claim should be called again after it skipped a locked partition.
const skippedPartitionDelay = 100 * time.Millisecond

func (q TxQueue) getPartitionLease(name string) *leaseRow {
	return q.tx.getLease(formatLeaseName(q.name, name), q.name)
}

func formatLeaseName(queue, partition string) string { return queue + "/" + partition }

// Owner returns the unexpired owner of a partition, or "".
func (q TxQueue) Owner(partition string) string {
	if owner := q.getPartitionLease(partition).Owner; q.tx.IsAlive(owner) {
		return owner
	}
	return ""
}

// ReleaseIdlePartitions releases the partitions that owner holds without a claimed item.
func (q TxQueue) ReleaseIdlePartitions(owner string) {
	q.tx.updateLeases(func(l *leaseRow) {
		if l.queue == q.name && l.Owner == owner && !l.busy {
			l.Owner = ""
		}
	}, `UPDATE postern_leases SET owner = '' WHERE queue = ?1 AND owner = ?2 AND busy = 0`, q.name, owner)
}

// HasDueItems reports whether any item is being handled or could be now.
func (q TxQueue) HasDueItems() (due bool) {
	q.trackRange(accessRead)
	q.tx.flushLeases()
	q.tx.queryRows(`SELECT 1 FROM postern_leases WHERE queue = ?1 AND (busy = 1 OR due > 0 AND due <= ?2) LIMIT 1`,
		func(Row) { due = true }, q.name, q.tx.now)
	return due
}

// getNextItem returns the first item of a partition or, while that is not yet due,
// the first urgent one.
func (q TxQueue) getNextItem(l *leaseRow) *itemRow {
	partition := l.Name[len(q.name)+1:]
	head := q.getHead(partition)
	if head != nil && head.State != outbox.Active && head.due > q.tx.now {
		urgent := q.queryItems(waitingCondition+`AND urgent = 1 AND state <> 'uncertain' ORDER BY place, key LIMIT 1`, partition)
		if len(urgent) > 0 && urgent[0].due < head.due {
			return q.getItem(urgent[0].Key)
		}
	}
	return head
}

// schedulePartition saves a partition's lease after a change to its items. If owner is not empty
// and can acquire the lease, it claims the item that is due.
func (q TxQueue) schedulePartition(l *leaseRow, owner string) (claim *outbox.Claim) {
	defer q.tx.saveLease(l)
	if l.busy {
		return nil
	}
	it := q.getNextItem(l)
	switch {
	case it == nil:
		l.due = 0
	case it.due > q.tx.now:
		l.due = it.due
	case owner != "" && q.tx.acquireLease(l, owner) == nil:
		claim = q.claimItem(l, it)
		q.updateItem(it)
		claim.Body = q.getBody(it.Key)
	case l.due == 0 || l.due > q.tx.now:
		l.due = q.tx.now
	}
	return claim
}

func (q TxQueue) claimItem(l *leaseRow, it *itemRow) *outbox.Claim {
	interrupted := it.State == outbox.Active
	if interrupted && it.Tried.IsZero() {
		it.Tried = it.Changed
	}
	it.State, it.Changed = outbox.Active, q.tx.Now()
	it.Attempts++
	l.busy, l.due = true, 0
	return &outbox.Claim{Item: it.Item, Lease: l.Lease, CutOff: interrupted}
}

// Claim is [outbox.Store.Claim]. It skips the partitions on which an earlier run of the call had a
// conflict. Its scan is not tracked: a partition that it misses stays due, and each claim is validated.
func (q TxQueue) Claim(owner string, n int) (claims []*outbox.Claim, wait time.Duration) {
	skipped := q.tx.call.conflicts
	if !skipped[wholeDatabase] {
		q.tx.removeExpiredOwners()
	}
	limit := n + 1 + len(skipped)
	partitions := q.listClaimablePartitions(owner, limit)
	mayHaveMore := len(partitions) == limit && partitions[limit-1].due <= q.tx.now
	for _, l := range partitions {
		if l.due <= q.tx.now && q.tx.dialect.Arrays {
			q.tx.cache.headCandidates[q.tx.cache.leases[l.Name]] = true
		}
	}
	wait = math.MaxInt64
	for i := range partitions {
		l := &partitions[i]
		if skipped[newResource(kindLease, "", l.Name)] {
			wait = min(wait, skippedPartitionDelay)
			continue
		}
		if l.due <= q.tx.now && len(claims) < n {
			if c := q.schedulePartition(l, owner); c != nil {
				claims = append(claims, c)
			}
		}
		if l.due > 0 {
			wait = min(wait, time.Duration(max(l.due-q.tx.now, 0))*time.Microsecond)
		}
	}
	if mayHaveMore {
		wait = 0
	}
	return claims, wait
}

// listClaimablePartitions returns the first limit partitions, by due time, that have an item and are free or held by owner.
// It merges the dirty leases with the stored rows, so that a lease is written once in a transaction.
func (q TxQueue) listClaimablePartitions(owner string, limit int) (partitions []leaseRow) {
	add := func(l *cachedLease) {
		if l.queue == q.name && l.due > 0 && (l.Owner == "" || l.Owner == owner) {
			partitions = append(partitions, l.leaseRow)
		}
	}
	outdatedRowCount := 0
	for _, l := range q.tx.cache.dirtyLeases {
		if add(l); l.queue == q.name && l.wasDue {
			outdatedRowCount++
		}
	}
	const firstDue = `SELECT * FROM (SELECT ` + leaseColumns + ` FROM postern_leases WHERE queue = ?1 AND due > 0 AND owner = `
	q.tx.queryRows(firstDue+`'' ORDER BY due LIMIT ?3) free UNION ALL `+firstDue+`?2 ORDER BY due LIMIT ?3) kept`, func(r Row) {
		if l := q.tx.cache.cacheLease(scanLease(r), true); !l.dirty {
			add(l)
		}
	}, q.name, owner, int64(limit+outdatedRowCount))
	slices.SortStableFunc(partitions, func(a, b leaseRow) int { return cmp.Compare(a.due, b.due) })
	return partitions[:min(len(partitions), limit)]
}
