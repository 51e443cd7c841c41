package index

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

// termTable assigns consecutive ids to terms. It is an open-addressing hash table whose slots hold the
// start of each term, so that a lookup usually touches one cache line. A Go map needs three. Terms are
// looked up in groups, so that their cache misses overlap.
type termTable struct {
	seed      maphash.Seed
	shortSeed [2]uint64
	slots     []termSlot // the length is a power of two
	terms     [][]byte   // by id
	data      []byte     // backs terms
	queue     []queuedTerm
	longTerms [][]byte // the queued terms that are longer than maxShortTerm
}

// termSlot holds a term's first maxShortTerm bytes, and its length capped at one more.
type termSlot struct {
	low  uint64
	high uint32
	id   uint32 // plus one; 0 marks an empty slot
}

type queuedTerm struct {
	key  termSlot
	hash uint64
}

const (
	initialTermSlots = 1 << 10
	maxShortTerm     = 11
	termHeadSize     = maxShortTerm + 1 // a term with this capacity is read without a copy
)

func newTermTable() *termTable {
	return &termTable{seed: maphash.MakeSeed(), shortSeed: [2]uint64{rand.Uint64(), rand.Uint64()}, slots: make([]termSlot, initialTermSlots)}
}

func (t *termTable) hashTerm(term []byte) queuedTerm {
	head := term
	if cap(head) < termHeadSize {
		head = append(make([]byte, 0, termHeadSize), term...)
	}
	head = head[:termHeadSize]
	length := uint(min(len(term), termHeadSize))
	key := termSlot{
		low:  littleEndian.Uint64(head) & (1<<(8*length) - 1),
		high: littleEndian.Uint32(head[8:])&(1<<(8*(max(min(length, maxShortTerm), 8)-8))-1) | uint32(length)<<24,
	}
	if length > maxShortTerm {
		return queuedTerm{key, maphash.Bytes(t.seed, term)}
	}
	high, low := bits.Mul64(key.low^t.shortSeed[0], uint64(key.high)^t.shortSeed[1])
	return queuedTerm{key, (high ^ low) * 0x9e3779b97f4a7c15 >> 32}
}

// enqueueTerm adds term to the next group. If it is longer than maxShortTerm, it is copied.
func (t *termTable) enqueueTerm(term []byte) {
	if t.queue = append(t.queue, t.hashTerm(term)); len(term) > maxShortTerm {
		t.longTerms = append(t.longTerms, bytes.Clone(term))
	}
}

// findSlot returns the slot that holds q, or the empty slot for it. longTerm is nil for a short term.
func (t *termTable) findSlot(q queuedTerm, longTerm []byte) *termSlot {
	for i := q.hash; ; i++ {
		slot := &t.slots[i&uint64(len(t.slots)-1)]
		if slot.id == 0 || slot.low == q.key.low && slot.high == q.key.high && (longTerm == nil || bytes.Equal(t.terms[slot.id-1], longTerm)) {
			return slot
		}
	}
}

// appendQueuedIDs appends the ids of the queued terms, adding those that are new, and empties the queue.
func (t *termTable) appendQueuedIDs(ids []uint32) []uint32 {
	start := len(ids)
	for _, q := range t.queue { // loads each slot with no branch that depends on it
		ids = append(ids, t.slots[q.hash&uint64(len(t.slots)-1)].id)
	}
	longTerms := t.longTerms
	for i, q := range t.queue {
		var longTerm []byte
		if q.key.high>>24 > maxShortTerm {
			longTerm, longTerms = longTerms[0], longTerms[1:]
		}
		slot := t.findSlot(q, longTerm)
		if ids[start+i] = slot.id - 1; slot.id == 0 {
			ids[start+i] = t.addTerm(slot, q.key, longTerm)
		}
	}
	t.queue, t.longTerms = t.queue[:0], t.longTerms[:0]
	return ids
}

func (t *termTable) addTerm(slot *termSlot, key termSlot, term []byte) (id uint32) {
	if term == nil {
		start := len(t.data)
		t.data = littleEndian.AppendUint32(littleEndian.AppendUint64(t.data, key.low), key.high)[:start+int(key.high>>24)]
		term = t.data[start:]
	}
	id, t.terms = uint32(len(t.terms)), append(t.terms, term)
	if *slot = (termSlot{key.low, key.high, id + 1}); 3*len(t.terms) > 2*len(t.slots) {
		t.slots = make([]termSlot, 2*len(t.slots))
		for id, term := range t.terms {
			q := t.hashTerm(term)
			*t.findSlot(q, term) = termSlot{q.key.low, q.key.high, uint32(id + 1)}
		}
	}
	return id
}

func (t *termTable) clearTerms() {
	clear(t.slots)
	t.terms, t.data = t.terms[:0], t.data[:0]
}

// computeSortKey returns the first eight bytes of term. Terms with different keys are in the order of their keys.
func computeSortKey(term []byte) uint64 {
	var head [8]byte
	copy(head[:], term)
	return binary.BigEndian.Uint64(head[:])
}
