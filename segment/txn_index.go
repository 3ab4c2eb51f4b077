package segment

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
)

// A .txnindex lists the transactions that a segment's markers abort. It has no checksum, so in
// topicfs's own folders it is only for Kafka's sake, and the manifest has the list that counts.

// txnEntry is an entry of that file.
type txnEntry struct {
	Version int16
	batch.AbortedTxn
}

// DecodeTxnIndex returns the entries of a .txnindex, and reports whether all of the file made sense.
func DecodeTxnIndex(content []byte) (txns []batch.AbortedTxn, whole bool) {
	for len(content) > 0 {
		var entry txnEntry
		n, err := binary.Decode(content, binary.BigEndian, &entry)
		if err != nil || entry.Version != 0 || entry.First > entry.Last {
			return txns, false
		}
		txns, content = append(txns, entry.AbortedTxn), content[n:]
	}
	return txns, true
}

func encodeTxnIndex(txns []batch.AbortedTxn) (content []byte) {
	byMarker := func(a, b batch.AbortedTxn) int { return cmp.Compare(a.Last, b.Last) }
	for _, txn := range slices.SortedFunc(slices.Values(txns), byMarker) {
		content, _ = binary.Append(content, binary.BigEndian, txnEntry{AbortedTxn: txn}) // it fails only for a type without a fixed size
	}
	return content
}

// SaveTxnIndex makes the .txnindex hold these transactions, whose markers must be durable.
func (s *Segment) SaveTxnIndex(txns []batch.AbortedTxn) (err error) {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	fsys, path, content := s.folder.Pool.disk, s.path(txnIndexExt), encodeTxnIndex(txns)
	sum := checksum{Bytes: uint32(len(content)), CRC: crc32.Checksum(content, castagnoli)}
	if sum == s.txnIndex || s.IsArchived() || s.folder.shortOfRoom() {
		return nil
	}
	if len(content) == 0 {
		err = disk.RemoveIfPresent(fsys, path)
	} else if stored, _ := disk.ReadFile(fsys, path); !bytes.Equal(stored, content) { // one that cannot be read is replaced too
		err = disk.WriteAtomic(fsys, path, content)
	}
	if err == nil {
		s.txnIndex = sum
	}
	return err
}

// CheckTxnIndex fails if the .txnindex lacks any of these transactions.
func (s *Segment) CheckTxnIndex(txns []batch.AbortedTxn) error {
	if s.findArchived() {
		return nil
	}
	path := s.pathWith(txnIndexExt, "")
	content, err := disk.ReadFile(s.folder.Pool.disk, path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listed := map[batch.AbortedTxn]bool{}
	stored, whole := DecodeTxnIndex(content)
	for _, txn := range stored {
		listed[txn] = true
	}
	if !whole || slices.ContainsFunc(txns, func(txn batch.AbortedTxn) bool { return !listed[txn] }) {
		return fault.Damaged.Errorf("%s does not list the segment's aborted transactions", path).
			Remedy("only Kafka reads it; to have it written again, mount and unmount the folder")
	}
	return nil
}
