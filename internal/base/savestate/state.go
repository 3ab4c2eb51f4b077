// Package savestate holds what a server's successor needs to serve its open files, in shared memory.
//
// A server keeps the State current before it answers a request, so its successor needs nothing
// from it: a reload and a crash differ only in whether requests were left half done.
// A Journal settles those.
package savestate

import (
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"math/bits"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
)

// Version is that of the State's layout and of its records. Every later release must take it.
// A field may be added at the end of a record without raising it, since Decoder gives zeros there.
const Version = 1

const (
	magic = "topicfs state\n\x00\x00"
	// A block's size is a power of two, from 1<<minBlockShift on.
	minBlockShift = 7
	initialBytes  = 64 << 10
)

// fileHeader starts the file. Blocks follow it without a gap, up to end.
type fileHeader struct {
	magic   [len(magic)]byte
	version uint64
	end     atomic.Uint64
	// incomplete is set once a record could not be saved.
	incomplete atomic.Uint64
	_          [24]byte
}

// State is a file in memory that holds records, each of which changes in one step. Saving
// makes no system call, and what was saved is there however the process ends.
//
// A nil State saves nothing, for a mount that has no keeper.
type State struct {
	file   *os.File
	header *fileHeader
	report func(error)

	mu     sync.Mutex
	mapped mmap.MMap // all of the file; earlier, shorter mappings stay in use
	free   [64][]block
	found  map[Kind]map[uint64]*Record
}

// NewState returns an empty State. report hears if it can no longer be kept current.
func NewState(report func(error)) (*State, error) {
	file, err := ipc.NewMemoryFile("topicfs-state")
	if err != nil {
		return nil, err
	}
	s := &State{file: file, report: report}
	if err := s.resize(initialBytes); err != nil {
		return nil, err
	}
	copy(s.header.magic[:], magic)
	s.header.version = Version
	s.header.end.Store(uint64(unsafe.Sizeof(fileHeader{})))
	return s, nil
}

// CheckState reports why a State cannot be taken over. Its server may still be running.
func CheckState(file *os.File) error {
	var header [unsafe.Sizeof(fileHeader{})]byte
	if _, err := file.ReadAt(header[:], 0); err != nil || string(header[:len(magic)]) != magic {
		return fault.Damaged.Errorf("the state of the open files cannot be read")
	}
	if version := binary.NativeEndian.Uint64(header[unsafe.Offsetof(fileHeader{}.version):]); version > Version {
		return fault.Invalid.Errorf("the state of the open files has version %d, which is newer than this topicfs's %d", version, Version).
			Remedy("to go back to an older topicfs, unmount and mount again")
	}
	if binary.NativeEndian.Uint64(header[unsafe.Offsetof(fileHeader{}.incomplete):]) != 0 {
		return fault.Damaged.Errorf("the state of the open files is incomplete, since memory ran short").Remedy("unmount and mount again")
	}
	return nil
}

// OpenState takes over the State of a server that has ended.
func OpenState(file *os.File, report func(error)) (*State, error) {
	if err := CheckState(file); err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	s := &State{file: file, report: report, found: map[Kind]map[uint64]*Record{}}
	if err := s.resize(info.Size()); err != nil {
		return nil, err
	}
	at, end := uint64(unsafe.Sizeof(fileHeader{})), s.header.end.Load()
	if end < at || end > uint64(len(s.mapped)) {
		return nil, fault.Damaged.Errorf("the state of the open files has a bad end, at byte %d of %d", end, len(s.mapped))
	}
	for at < end {
		b := firstBlock(block(s.mapped[at:end]))
		if b == nil {
			return nil, fault.Damaged.Errorf("the state of the open files has a bad block at byte %d", at)
		}
		s.loadBlock(b)
		at += uint64(len(b))
	}
	return s, nil
}

// loadBlock keeps the newer of a record's two blocks, which are both live for a moment in each save.
func (s *State) loadBlock(b block) {
	h := b.header()
	if h.sequence.Load() == 0 {
		s.release(b)
		return
	}
	if s.found[h.kind] == nil {
		s.found[h.kind] = map[uint64]*Record{}
	}
	r := &Record{state: s, kind: h.kind, id: h.id, live: b}
	if other := s.found[h.kind][h.id]; other != nil {
		if other.live.header().sequence.Load() > h.sequence.Load() {
			r, other = other, r
		}
		s.release(other.live)
	}
	s.found[h.kind][h.id] = r
}

// Record returns a record to save to: the one that a predecessor left, or else an empty one.
// Ask only once for each, and keep it.
func (s *State) Record(kind Kind, id uint64) *Record {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.found[kind][id]; r != nil {
		delete(s.found[kind], id)
		return r
	}
	return &Record{state: s, kind: kind, id: id}
}

// Records returns, by id, the records of a kind that a predecessor left and nobody has asked for.
func (s *State) Records(kind Kind) map[uint64]*Record {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	records := s.found[kind]
	delete(s.found, kind)
	return records
}

// Peek yields the records of a kind that a predecessor left, and keeps them for Record.
func (s *State) Peek(kind Kind) iter.Seq[*Record] { return maps.Values(s.found[kind]) }

func (s *State) resize(size int64) error {
	if err := s.file.Truncate(size); err != nil {
		return err
	}
	mapped, err := mmap.MapRegion(s.file, int(size), mmap.RDWR, 0, 0)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	s.mapped = mapped
	if s.header == nil {
		s.header = (*fileHeader)(unsafe.Pointer(&mapped[0]))
	}
	return nil
}

// allocate returns a block of at least so many bytes, or nil.
func (s *State) allocate(size int) block {
	shift := max(bits.Len(uint(size-1)), minBlockShift)
	s.mu.Lock()
	defer s.mu.Unlock()
	if free := s.free[shift]; len(free) > 0 {
		s.free[shift] = free[:len(free)-1]
		return free[len(free)-1]
	}
	start := s.header.end.Load()
	end := start + 1<<shift
	if end > uint64(len(s.mapped)) {
		if err := s.resize(int64(2 * end)); err != nil {
			if s.header.incomplete.Swap(1) == 0 {
				// The report is itself saved, so it must not wait for this caller's locks.
				go s.report(fmt.Errorf("open files will not outlive a crash or a reload, since their state cannot be saved: %w", err))
			}
			return nil
		}
	}
	b := block(s.mapped[start:end:end])
	b.header().shift = uint32(shift)
	s.header.end.Store(end)
	return b
}

// release frees a block, and gives a large one's memory back.
func (s *State) release(b block) {
	if b == nil {
		return
	}
	b.header().sequence.Store(0)
	if page := os.Getpagesize(); len(b) >= 4*page {
		first := page - int(uintptr(unsafe.Pointer(&b[0])))%page + page             // past the page or two with the header
		_ = unix.Madvise(b[first:first+(len(b)-first)/page*page], unix.MADV_REMOVE) // if it fails, the memory stays in use
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	shift := b.header().shift
	s.free[shift] = append(s.free[shift], b)
}

// Fd is the descriptor of the memory, for the keeper to hold.
func (s *State) Fd() int { return int(s.file.Fd()) }
