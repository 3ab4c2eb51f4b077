package savestate

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// Kind says what a record is about. The numbers are part of the State's format.
type Kind uint32

const (
	Connection Kind = 1  // the handshake with the kernel, and the requests that a reload leaves
	Mount      Kind = 2  // what fusefs knows of the mount as a whole
	Node       Kind = 3  // by node id
	Content    Kind = 4  // of an open file's node, by node id
	Handle     Kind = 5  // by file handle
	Reader     Kind = 6  // what a handle has last read of a stream, a listing or receipts, by file handle
	Lock       Kind = 7  // by file handle
	Append     Kind = 8  // a Journal, by file handle
	Errors     Kind = 9  // the lines of .topicfs/errors
	Notices    Kind = 10 // the lines of .topicfs/notices
	PosixLocks Kind = 11 // by file handle
	Request    Kind = 20 // how many crashes have found a request at work, by the kernel's number for it
	Restoring  Kind = 21 // how many servers have died while they restored a node, by node id
)

// block holds one version of a record: a header, and then entries. Each entry has the
// record's fields, which stretch of the earlier data stays, and the data that follows that.
type block []byte

type blockHeader struct {
	shift uint32
	kind  Kind
	id    uint64
	// sequence is 0 in a free block. Setting it puts a new version in force.
	sequence atomic.Uint64
	// used is where the entries end. Raising it puts a further entry in force.
	used atomic.Uint64
}

const blockHeaderBytes = int(unsafe.Sizeof(blockHeader{}))

func (b block) header() *blockHeader { return (*blockHeader)(unsafe.Pointer(&b[0])) }

// firstBlock returns the block at the start of some bytes, or nil if its header is damaged.
func firstBlock(b block) block {
	if len(b) < blockHeaderBytes || b.header().shift < minBlockShift || b.header().shift > 62 || 1<<b.header().shift > len(b) {
		return nil
	}
	b = b[:1<<b.header().shift]
	if used := b.header().used.Load(); b.header().sequence.Load() != 0 && (used < uint64(blockHeaderBytes) || used > uint64(len(b))) {
		return nil
	}
	return b
}

// Record is some fields and some data. It serves one goroutine at a time, and a nil one saves nothing.
type Record struct {
	state *State
	kind  Kind
	id    uint64

	live, spare block
	fields      Encoder
}

// Encode replaces the record by the fields that a function names, and by the pieces of data joined.
func (r *Record) Encode(fields func(Codec), data ...[]byte) {
	if r != nil {
		fields(r.Fields().Codec())
		r.Save(data...)
	}
}

// Decode fills in the fields that a function names, and returns the data. If nothing was saved, it changes nothing.
func (r *Record) Decode(fields func(Codec)) (data []byte, found bool) {
	saved, data := r.Load()
	if saved != nil {
		fields(saved.Codec())
	}
	return data, saved != nil
}

// Fields returns an empty encoder for the next Save or Extend. It must not be called on a nil Record.
func (r *Record) Fields() *Encoder {
	r.fields = r.fields[:0]
	return &r.fields
}

// Save replaces the record by the fields just encoded, and by the pieces of data joined.
func (r *Record) Save(data ...[]byte) {
	r.save(blockHeaderBytes+r.entryBytes(0, data), data)
}

func (r *Record) save(size int, data [][]byte) {
	// A block that is far too large is given up, so that a burst does not hold memory for good.
	if len(r.spare) < size || len(r.spare) > 8*max(size, 512) {
		r.state.release(r.spare)
		r.spare = r.state.allocate(size)
		if r.spare == nil {
			return
		}
	}
	next, old := r.spare, r.live
	h := next.header()
	h.kind, h.id = r.kind, r.id
	h.used.Store(uint64(len(r.appendEntry(next[:blockHeaderBytes], 0, 0, data))))
	r.live, r.spare = next, nil
	if old == nil {
		h.sequence.Store(1)
		return
	}
	h.sequence.Store(old.header().sequence.Load() + 1)
	if len(old) > 8*max(size, 512) {
		r.state.release(old)
		return
	}
	old.header().sequence.Store(0)
	r.spare = old
}

// Extend is Save for data that starts with bytes which are saved already: kept of them, at from in the saved data.
// It copies only the rest, so that data which grows or drains by small steps takes linear time.
func (r *Record) Extend(from, kept int, data ...[]byte) {
	if kept == 0 || r.live == nil {
		r.Save(data...)
		return
	}
	used := int(r.live.header().used.Load())
	if used+r.entryBytes(kept, data) <= len(r.live) {
		r.live.header().used.Store(uint64(len(r.appendEntry(r.live[:used], from, kept, data))))
		return
	}
	// With twice the room that is needed, whole copies are rare enough for the total time to stay linear.
	r.save(2*(blockHeaderBytes+r.entryBytes(0, data)), data)
}

func (r *Record) entryBytes(kept int, data [][]byte) int {
	return 4*binary.MaxVarintLen64 + len(r.fields) + totalBytes(data) - kept
}

func totalBytes(data [][]byte) (total int) {
	for _, piece := range data {
		total += len(piece)
	}
	return total
}

// appendEntry writes in place, since dst has the room.
func (r *Record) appendEntry(dst []byte, from, kept int, data [][]byte) []byte {
	entry := Encoder(dst)
	entry.Codec().Bytes((*[]byte)(&r.fields))
	entry.Int(int64(from))
	entry.Int(int64(kept))
	entry.Int(int64(totalBytes(data) - kept))
	for _, piece := range data {
		skipped := min(kept, len(piece))
		entry, kept = append(entry, piece[skipped:]...), kept-skipped
	}
	return entry
}

// Load returns copies of what was last saved. The decoder is nil if nothing was.
func (r *Record) Load() (fields *Decoder, data []byte) {
	if r == nil || r.live == nil {
		return nil, nil
	}
	var last []byte
	for entries := Decoder(r.live[blockHeaderBytes:r.live.header().used.Load()]); len(entries) > 0; {
		last = entries.bytes()
		data = data[min(max(entries.Int(), 0), int64(len(data))):]
		data = data[:min(max(entries.Int(), 0), int64(len(data)))]
		data = append(data, entries.bytes()...)
	}
	return new(Decoder(append([]byte{}, last...))), data
}

// Remove takes the record out of the State. It may be saved again.
func (r *Record) Remove() {
	if r != nil {
		r.state.release(r.live)
		r.state.release(r.spare)
		r.live, r.spare = nil, nil
	}
}
