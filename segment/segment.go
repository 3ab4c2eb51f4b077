// Package segment stores one .log file of record batches with its sparse indexes:
// Kafka's two, by offset and by time, and position indexes that map offsets to
// bytes of rendered text.
//
// Kafka's CRC leaves a batch's base offset uncovered. So in the segments that
// topicfs writes, each batch starts at the offset where the last one ended, and
// any hole is damage. The indexes are verified against a Summary, which the owner
// keeps in a checksummed file. One that does not match is rebuilt from the log.
package segment

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// Folder is what the segments of one partition share.
type Folder struct {
	Pool *Pool
	// Path holds the .log, .index and .timeindex files.
	Path string
	// ExtrasPath holds what Kafka does not know of: position indexes and torn tails.
	ExtrasPath string
	// ReadOnly keeps recovery and rebuilt indexes in memory.
	ReadOnly bool
	// Broker says that Kafka wrote the files, and may still be writing them.
	// Batches may then leave holes, and no summary holds the indexes' checksums.
	Broker bool
	// Holds, unless nil, says that another topicfs may be writing the files, and
	// reports whether a segment is still part of its log.
	Holds func(Identity) (bool, error)
	// Committed, unless nil, calls a function that finds the size of a file which another topicfs
	// may be writing. It returns the offset from which on the batches in those bytes may yet be undone.
	Committed func(measure func() error) (int64, error)
	// Archived, unless nil, returns a segment's copy in the archive, without looking whether that is there. It returns nil
	// for as long as the folder has no archive.
	Archived func(Identity) Archived
	// Following returns the segment after one of a broker's, or nil.
	Following func(*Segment) *Segment
	// Aborted, unless nil, picks the aborted batches of a broker's log. The segments of other logs are told with AddAborted.
	Aborted func(batch.Batch) bool
	// ReadUncommitted shows readers the records of aborted transactions.
	ReadUncommitted bool
	// Recovered, unless nil, is given each batch that Recover finds.
	Recovered func(batch.Batch)
	// LeaderEpoch, unless nil, returns the highest epoch that a batch can rightly have. Otherwise that is 0.
	LeaderEpoch func() int32
	// IndexInterval returns index.interval.bytes.
	IndexInterval func() int64
	// ShortOfRoom, unless nil, says when the disk has room only for what cannot be derived
	// again. Indexes then wait in memory.
	ShortOfRoom func() bool
	// Rebuilt, unless nil, hears that index files were made anew, and so may no longer
	// match the summary that is kept. It must not block.
	Rebuilt func()
	// Warn hears of damage that was repaired or worked around.
	Warn func(error)
}

func (f *Folder) shortOfRoom() bool { return f.ShortOfRoom != nil && f.ShortOfRoom() }

// Summary is all that must be known of a segment without opening it. A manifest stores
// these fields in this order, so any change to them changes the format on disk.
type Summary struct {
	// The segment covers the offsets [Base, Next) in a .log file of Bytes.
	Base, Next, Bytes int64
	// LineBytes is the size of the records under batch.Lines, aborted ones included: 0 if there are none.
	LineBytes int64
	// FirstTimestamp is the largest in the first batch, and MaxTimestamp in all.
	// Both are batch.NoTimestamp without records.
	FirstTimestamp, MaxTimestamp int64
	// Horizon is the earliest time at which some tombstones may go, or 0.
	Horizon int64
	// Generation tells apart the rewritten segments that have had this base.
	Generation uint32

	OffsetIndex, TimeIndex, LineIndex checksum
}

// Identity returns the identity of the segment that is described.
func (s Summary) Identity() Identity { return Identity{s.Base, s.Generation} }

// PackedGeneration is the generation of a segment that holds the same records in fewer batches. It is a
// hash of the summary, so that the manifest needs no field to mark packing. It lies between 2^30 and 2^31,
// far above the generations that compaction counts up from 1, and leaves them room to count on from it.
func (s Summary) PackedGeneration() uint32 {
	const lowest = 1 << 30
	fields, _ := binary.Append(nil, binary.BigEndian, []int64{s.Base, s.Next, s.LineBytes})
	return lowest + crc32.Checksum(fields, castagnoli)%lowest
}

// Empty returns the summary of a segment that holds nothing yet.
func Empty(base int64, generation uint32) Summary {
	return Summary{
		Base: base, Next: base, Generation: generation,
		FirstTimestamp: batch.NoTimestamp, MaxTimestamp: batch.NoTimestamp,
	}
}

// Segment is one .log file and its indexes, opened on demand. It is safe for
// concurrent use.
type Segment struct {
	folder     *Folder
	mode       *mode
	base       int64
	generation uint32
	external   fs.FileInfo  // a broker's .log file, as first seen
	nextBase   atomic.Int64 // of the broker's following segment, once there is one
	lastOldRun atomic.Pointer[oldRun]
	heldBack   atomic.Bool
	archived   atomic.Pointer[Archived] // nil while it is read from the disk; set under mu

	// writeMu is held while the content changes, and flushMu while index files are
	// written or any file is renamed. flushMu comes first. Readers take neither.
	flushMu, writeMu sync.Mutex
	// blocksMu is held while time blocks move between memory and their file. It comes before both.
	blocksMu sync.Mutex
	// keysLock is held while the key index is read or added to, which may take long.
	keysLock *semaphore.Weighted

	// txnIndex is what this process has found or put in the .txnindex file; under flushMu.
	txnIndex checksum

	mu              sync.Mutex // guards all below
	content         content
	aborted         batch.Aborted // the transactions that reach into it
	abortedCount    int
	abortedText     abortedText
	checked         checked
	positionIndexes map[string]*PositionIndex // the shared ones, by measure
	suffix          string                    // what follows ".log" in the file's name
	closed          error                     // why the segment can no longer be used

	file   disk.File
	users  int  // of file
	pooled bool // whether the pool knows that files may be open
	recent bool // used since the pool last looked
}

// Open returns the segment that a summary describes. It touches no file.
func Open(folder *Folder, summary Summary) *Segment {
	m := folder.mode()
	return &Segment{
		folder: folder, mode: m, base: summary.Base, generation: summary.Generation, content: contentOf(summary, m), keysLock: semaphore.NewWeighted(1),
	}
}

// Base is the first offset that the segment covers.
func (s *Segment) Base() int64 { return s.base }

// Summary describes the segment as it is now.
func (s *Segment) Summary() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.content.summary()
}

// end returns the boundary that follows the last batch.
func (s *Segment) end() boundary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.content.end
}

// Closed reports whether the segment was closed or removed.
func (s *Segment) Closed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed != nil
}
