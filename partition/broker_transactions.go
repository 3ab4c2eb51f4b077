package partition

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"math"
	"slices"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/segment"
)

// brokerTxns knows which of a broker's transactions are aborted, and how far its log has been read for open ones.
type brokerTxns struct {
	opts    BrokerOptions
	open    *openTxns
	scanned int64 // the offset up to which open is true

	mu      sync.RWMutex
	aborted batch.Aborted
}

func (t *brokerTxns) isAborted(b batch.Batch) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.aborted.Hides(b)
}

func (t *brokerTxns) abort(txn batch.AbortedTxn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.aborted.Add(txn)
}

// load reads the broker's own records of transactions as far as they can be
// trusted, so that catchUp need not read the whole log.
func (t *brokerTxns) load(fsys disk.FS, listing *brokerListing, segments []*segment.Segment, checkpoints BrokerCheckpoints) error {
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
func (t *brokerTxns) loadAborts(fsys disk.FS, path string) (bool, error) {
	content, err := disk.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	txns, whole := segment.DecodeTxnIndex(content)
	for _, txn := range txns {
		t.abort(txn)
	}
	return whole, err
}

// loadSnapshot reads the open transactions from a producer snapshot, if it is valid.
func (t *brokerTxns) loadSnapshot(fsys disk.FS, path string) bool {
	const crcAt, countAt, entriesAt, entryBytes, firstOffsetAt = 2, 6, 10, 46, 38
	content, err := disk.ReadFile(fsys, path)
	if err != nil || len(content) < entriesAt || binary.BigEndian.Uint16(content) != 1 || (len(content)-entriesAt)%entryBytes != 0 ||
		binary.BigEndian.Uint32(content[crcAt:]) != crc32.Checksum(content[countAt:], crc32.MakeTable(crc32.Castagnoli)) {
		return false
	}
	for entry := range slices.Chunk(content[entriesAt:], entryBytes) {
		if first := int64At(entry, firstOffsetAt); first >= 0 {
			t.open.begin(int64At(entry, 0), first)
		}
	}
	return true
}

func int64At(b []byte, at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

// catchUp follows the batches that it has not seen.
func (t *brokerTxns) catchUp(segments []*segment.Segment) error {
	if t.opts.ReadUncommitted {
		return nil
	}
	if t.scanned < segments[0].Base() {
		clear(t.open.byProducer) // their markers may have gone with the segments between
	}
	for _, s := range segments[indexOf(segments, t.scanned):] {
		if err := t.scan(s); err != nil {
			return err
		}
	}
	return t.open.contradicted
}

func (t *brokerTxns) scan(s *segment.Segment) error {
	scanner := s.Scan(max(t.scanned, s.Base()))
	defer func() { t.scanned = scanner.Offset() }()
	for b, err := range scanner.All(context.Background(), math.MaxInt64) {
		if err == nil {
			t.open.follow(b)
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
