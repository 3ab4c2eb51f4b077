package keys

import (
	"bytes"
	"hash/maphash"

	"topicfs/internal/base/batch"
)

// maxKeyBytes is the longest name that the kernel passes to a FUSE filesystem.
const maxKeyBytes = 1024

func indexable(key []byte) bool { return len(key) > 0 && len(key) <= maxKeyBytes }

// table is a hash table from a key to its last record. At a million keys it takes
// half the memory of a Go map and fills about twice as fast. It also holds no pointers,
// where a map's keys would add tens of milliseconds to every garbage collection.
type table struct {
	slots   []uint32 // 1 + an index in entries, or 0; never more than half full
	entries []keyEntry
	names   []byte
}

type keyEntry struct {
	offset, timestamp int64
	nameAt            int
	hash              uint32
	nameBytes         uint16
	deleted           bool
}

func (t *table) key(e keyEntry) []byte { return t.names[e.nameAt:][:e.nameBytes] }

// slot returns the slot that holds a key, or the empty one where it belongs.
func (t *table) slot(key []byte, hash uint32) *uint32 {
	for i := int(hash); ; i++ {
		slot := &t.slots[i&(len(t.slots)-1)]
		if *slot == 0 || (t.entries[*slot-1].hash == hash && bytes.Equal(t.key(t.entries[*slot-1]), key)) {
			return slot
		}
	}
}

// seed is random, so that no writer can choose keys that collide.
var seed = maphash.MakeSeed()

func hashOf(key []byte) uint32 { return uint32(maphash.Bytes(seed, key)) }

func (t *table) find(key []byte) (keyEntry, bool) {
	if len(t.entries) > 0 {
		if place := *t.slot(key, hashOf(key)); place != 0 {
			return t.entries[place-1], true
		}
	}
	return keyEntry{}, false
}

func (t *table) put(rec *batch.Record) {
	if 2*len(t.entries) >= len(t.slots) {
		t.grow()
	}
	hash := hashOf(rec.Key)
	slot := t.slot(rec.Key, hash)
	if *slot == 0 {
		t.entries = append(t.entries, keyEntry{nameAt: len(t.names), nameBytes: uint16(len(rec.Key)), hash: hash})
		t.names = append(t.names, rec.Key...)
		*slot = uint32(len(t.entries))
	}
	entry := &t.entries[*slot-1]
	entry.offset, entry.timestamp, entry.deleted = rec.Offset, rec.Timestamp, rec.Value == nil
}

func (t *table) grow() {
	const minSlots = 16
	t.slots = make([]uint32, max(2*len(t.slots), minSlots))
	for i, entry := range t.entries {
		*t.slot(t.key(entry), entry.hash) = uint32(i + 1)
	}
}
