package retention

import (
	"encoding/binary"
	"math/bits"

	"github.com/edsrzf/mmap-go"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

const (
	// A slot holds a key's hash, then 1 + its offset less the map's first, or 0 if it is free.
	slotBytes = 16 + 4
	// maxOffsets bounds the range that one map covers, and so its offsetSet to 16 MiB.
	maxOffsets = 1 << 27
	// A table grows fourfold, so the last two together take five quarters of the last.
	growthShift = 2
	minSlots    = 1 << 10
)

// keyMap holds the latest offset of each key, known by a 128-bit hash. Its table
// lies outside Go's heap, so that it costs the collector nothing and goes back to
// the system the moment that it is closed.
type keyMap struct {
	maxSlots int
	growths  int // those that are left

	table       mmap.MMap
	slots, room int // room is how many more keys it takes
	keys        int
	kept        offsetSet // the records without a key, which need no slot; its first offset is the map's
	prefetched  byte      // keeps prefetch's loads from being optimised away
}

// keyEntry is a key at an offset. A record without a key has the zero hash.
type keyEntry struct {
	hash   xxh3.Uint128
	offset int64
}

// newKeyMap returns a map for up to maxKeys that never takes more than limitBytes,
// unless that is too little for a single key.
func newKeyMap(limitBytes, maxKeys int64) keyMap {
	m := keyMap{maxSlots: int(max(min(limitBytes/slotBytes/5*4, 2*min(maxKeys, maxOffsets)), 2))}
	for m.maxSlots>>(growthShift*m.growths) >= minSlots {
		m.growths++
	}
	m.growths++ // to the first table
	return m
}

func (m *keyMap) close() error {
	if m.table == nil {
		return nil
	}
	return m.table.Unmap()
}

func (m *keyMap) home(hash xxh3.Uint128) int {
	slot, _ := bits.Mul64(hash.Hi, uint64(m.slots))
	return int(slot) * slotBytes
}

func slotHash(slot *[slotBytes]byte) xxh3.Uint128 {
	return xxh3.Uint128{Hi: binary.LittleEndian.Uint64(slot[:]), Lo: binary.LittleEndian.Uint64(slot[8:])}
}

func slotValue(slot *[slotBytes]byte) uint32 { return binary.LittleEndian.Uint32(slot[16:]) }

// find returns the key's slot, or the free one where it belongs.
func (m *keyMap) find(hash xxh3.Uint128) *[slotBytes]byte {
	for at := m.home(hash); ; at += slotBytes {
		if at == len(m.table) {
			at = 0
		}
		if slot := (*[slotBytes]byte)(m.table[at:]); slotHash(slot) == hash || slotValue(slot) == 0 {
			return slot
		}
	}
}

// prefetch brings the keys' slots into the processor's cache all at once, where
// lookups would wait for each in turn.
func (m *keyMap) prefetch(entries []keyEntry) {
	const cacheLine = 64
	if m.keys == 0 {
		return
	}
	var sum byte
	for i := range entries {
		at := m.home(entries[i].hash)
		sum += m.table[at] + m.table[min(at+cacheLine, len(m.table)-1)]
	}
	m.prefetched = sum
}

func (m *keyMap) has(s keyEntry) bool { return m.keys > 0 && slotValue(m.find(s.hash)) != 0 }

// putAll notes entries, whose offsets only rise, and returns how many it had room for.
func (m *keyMap) putAll(entries []keyEntry) (taken int, err error) {
	if len(entries) > 0 && m.keys == 0 && m.kept.words == nil {
		m.kept.first = entries[0].offset
	}
	for i, s := range entries {
		const prefetchAhead = 128 // few enough to stay in the nearest cache
		if i%prefetchAhead == 0 {
			m.prefetch(entries[i:min(i+prefetchAhead, len(entries))])
		}
		if s.offset-m.kept.first >= maxOffsets {
			return i, nil
		}
		if s.hash == (xxh3.Uint128{}) {
			m.kept.add(s.offset)
			continue
		}
		if m.room == 0 && m.growths > 0 {
			if err := m.grow(); err != nil {
				return i, err
			}
		}
		slot := m.find(s.hash)
		isNew := slotValue(slot) == 0
		if isNew && m.room == 0 {
			return i, nil
		}
		if isNew {
			binary.LittleEndian.PutUint64(slot[:], s.hash.Hi)
			binary.LittleEndian.PutUint64(slot[8:], s.hash.Lo)
			m.keys++
			m.room--
		}
		binary.LittleEndian.PutUint32(slot[16:], uint32(s.offset-m.kept.first+1))
	}
	return len(entries), nil
}

func (m *keyMap) grow() error {
	slots := m.maxSlots >> (growthShift * (m.growths - 1))
	table, err := mmap.MapRegion(nil, slots*slotBytes, mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return err
	}
	_ = unix.Madvise(table, unix.MADV_HUGEPAGE) // only a hint
	old := *m
	m.growths--
	m.table, m.slots, m.room = table, slots, slots*8/10-m.keys
	if m.growths == 0 {
		m.room = slots*9/10 - m.keys // slower probes cost less than another pass
	}
	for slot := range old.usedSlots {
		*m.find(slotHash(slot)) = *slot
	}
	return old.close()
}

func (m *keyMap) usedSlots(yield func(*[slotBytes]byte) bool) {
	for at := 0; at < len(m.table); at += slotBytes {
		if slot := (*[slotBytes]byte)(m.table[at:]); slotValue(slot) != 0 && !yield(slot) {
			return
		}
	}
}

// offsets returns the latest offsets of all keys, and those of the records without one.
func (m *keyMap) offsets() offsetSet {
	for slot := range m.usedSlots {
		m.kept.add(m.kept.first + int64(slotValue(slot)) - 1)
	}
	return m.kept
}
