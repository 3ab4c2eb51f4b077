package partition

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"maps"
	"math"
	"slices"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// txnIndex knows which batches of a broker's log a read-committed consumer is
// never given, and where an open transaction holds it up.
type txnIndex struct {
	opts BrokerOptions

	open    map[int64]int64 // each producer's first offset in its open transaction
	scanned int64           // the offset up to which open is true

	mu       sync.RWMutex
	aborted  batch.Aborted
	presumed map[int64]int64 // those of open that AbortOpen has hidden
}

func (t *txnIndex) hides(b batch.Batch) bool {
	if !b.Transactional() { // most batches, which need no lock
		return b.Control()
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	first, presumed := t.presumed[b.ProducerID()]
	return presumed && b.BaseOffset() >= first || t.aborted.Hides(b)
}

func (t *txnIndex) abort(producer, first, last int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.aborted.Add(producer, first, last)
}

// load reads the broker's own records of transactions as far as they can be
// trusted, so that catchUp need not read the whole log.
func (t *txnIndex) load(fsys disk.FS, listing *brokerListing, segments []*segment.Segment, checkpoints BrokerCheckpoints) error {
	if t.opts.ReadUncommitted {
		return nil
	}
	trusted := segments[len(segments)-1].Summary().Next
	if checkpoints.Unclean {
		trusted = min(trusted, checkpoints.Flushed)
	}
	for _, s := range segments {
		// Whoever left out a segment's .index may have left out its .txnindex too.
		if !listing.indexed[s.Base()] {
			trusted = min(trusted, s.Base())
		}
	}
	for _, path := range listing.aborts {
		whole, err := t.loadAborts(fsys, path)
		if err != nil {
			return err
		}
		if !whole {
			trusted = 0
		}
	}
	for _, snapshot := range slices.Backward(listing.snapshots) {
		if snapshot.offset <= trusted && t.loadSnapshot(fsys, snapshot.path) {
			t.scanned = snapshot.offset
			break
		}
	}
	return nil
}

// loadAborts reads a .txnindex file, and reports whether all of it made sense.
func (t *txnIndex) loadAborts(fsys disk.FS, path string) (bool, error) {
	const entryBytes = 34 // version, producer, first offset, marker's offset, stable offset
	content, err := disk.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	for entry := range slices.Chunk(content, entryBytes) {
		if len(entry) < entryBytes || binary.BigEndian.Uint16(entry) != 0 {
			return false, err
		}
		first, last := int64At(entry, 10), int64At(entry, 18)
		if first > last {
			return false, err
		}
		t.abort(int64At(entry, 2), first, last)
	}
	return true, err
}

// loadSnapshot reads the open transactions from a producer snapshot, if it is valid.
func (t *txnIndex) loadSnapshot(fsys disk.FS, path string) bool {
	const crcAt, countAt, entriesAt, entryBytes, firstOffsetAt = 2, 6, 10, 46, 38
	content, err := disk.ReadFile(fsys, path)
	if err != nil || len(content) < entriesAt || binary.BigEndian.Uint16(content) != 1 || (len(content)-entriesAt)%entryBytes != 0 ||
		binary.BigEndian.Uint32(content[crcAt:]) != crc32.Checksum(content[countAt:], crc32.MakeTable(crc32.Castagnoli)) {
		return false
	}
	for entry := range slices.Chunk(content[entriesAt:], entryBytes) {
		if first := int64At(entry, firstOffsetAt); first >= 0 {
			t.open[int64At(entry, 0)] = first
		}
	}
	return true
}

func int64At(b []byte, at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

// catchUp follows the batches that it has not seen, and returns the stable offset.
func (t *txnIndex) catchUp(segments []*segment.Segment) (int64, error) {
	stable := segments[len(segments)-1].Summary().Next
	if t.opts.ReadUncommitted {
		return stable, nil
	}
	if t.scanned < segments[0].Base() {
		clear(t.open) // their markers may have gone with the segments between
	}
	for _, s := range segments[indexOf(segments, t.scanned):] {
		if err := t.scan(s); err != nil {
			return 0, err
		}
	}
	if t.opts.AbortOpen {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.presumed = maps.Clone(t.open)
		return stable, nil
	}
	for _, first := range t.open {
		stable = min(stable, first)
	}
	return stable, nil
}

func (t *txnIndex) scan(s *segment.Segment) error {
	scanner := s.Scan(max(t.scanned, s.Base()))
	defer func() { t.scanned = scanner.Offset() }()
	for b, err := range scanner.All(context.Background(), math.MaxInt64) {
		if err == nil {
			err = t.follow(b)
		}
		if err != nil && !segment.IsDamage(err) {
			return err
		}
		if err != nil && !errors.Is(err, batch.ErrOldFormat) { // old formats have no transactions
			t.opts.Warn(err)
		}
	}
	return nil
}

func (t *txnIndex) follow(b batch.Batch) error {
	if !b.Transactional() || b.Count() == 0 {
		return nil
	}
	producer := b.ProducerID()
	first, isOpen := t.open[producer]
	if !b.Control() {
		if !isOpen {
			t.open[producer] = b.BaseOffset()
		}
		return nil
	}
	ends, aborts := b.Marker()
	if hidden, presumed := t.presumed[producer]; presumed && isOpen && hidden == first && ends && !aborts {
		return fault.Stale.Errorf("the broker has committed the transaction from offset %d, which was taken for aborted", first).
			Remedy("open the file again; open.transactions=abort is for a broker that has stopped")
	}
	if aborts && isOpen {
		t.abort(producer, first, b.BaseOffset())
	}
	if ends {
		delete(t.open, producer)
	}
	return nil
}
