package vfs

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"topicfs/internal/source"
)

// These are normal outcomes of a read, so they are not logged.
var (
	// ErrWouldBlock says that a read would wait, on a handle that was opened not to.
	ErrWouldBlock = errors.New("no records yet")
	// ErrNoPages says that only Read works. Callers of sendfile then fall back on it.
	ErrNoPages = errors.New("mmap and sendfile do not work here")
)

// Content is a file's bytes, which may grow but never shrink or shift.
// It is safe for concurrent use.
type Content interface {
	Stat(ctx context.Context) (Stat, error)
	Open(ctx context.Context, mode OpenMode) (Handle, error)
	// Close follows the end of every Handle.
	Close()
}

// Stat describes a Content.
type Stat struct {
	Size     int64
	Modified time.Time
	// Final says that neither will change.
	Final bool
}

// OpenMode is what an open asks for.
type OpenMode struct {
	Read, Write, Append, Truncate, NonBlocking bool
	// User is who opens the file, and so who is told of its refusals.
	User uint32
	// DeleteRefusal, unless nil, says why that user may not delete the topic through its ctl.
	DeleteRefusal error
	// Journal, unless nil, notes the appends of the handle for a server that takes over after a crash.
	Journal source.Journal
}

// Handle is an open Content. Its Reader and its Writer each serve one goroutine at a time.
type Handle struct {
	Reader Reader
	Writer Writer // nil unless opened to write
	// Resized says that the size which Stat gave before the open does not hold.
	Resized bool
	// AddReceipt is nil unless the Reader gives receipts, which a read takes away.
	// It adds one for a record that an earlier process has stored.
	AddReceipt func(partition int, offset int64)
	// Hangup is nil unless a read may wait for records. It ends the file for that
	// read and all later ones, and may be called at any time.
	Hangup func()
	// Await is nil unless a read waits for records. Called before a Read of size bytes,
	// it does that Read's waiting, so that the caller needs no buffer meanwhile. If it
	// returns a short text or an error, that takes the Read's place.
	Await func(ctx context.Context, position int64, size int, sleeper Sleeper) ([]byte, error)
}

// Sleeper is told when a read has run out of records, and does nothing but wait.
type Sleeper interface {
	BeginWait()
	EndWait()
	// RetryOnWake may follow BeginWait. If it reports true, Await returns no text and no error at
	// once, without EndWait. It is called again after the wake.
	RetryOnWake(watch WakeWatch) bool
}

// WakeWatch has wake called when there may be more to read, until stop. If ok is false, the caller must
// wait in the usual way. wake does not block, and reports whether it has started a goroutine.
type WakeWatch func(wake func() (started bool)) (stop func(), ok bool)

// Reader reads a Content. The end is a count of 0, not an error.
type Reader interface {
	// Read serves read(2). It may return less than is there.
	Read(ctx context.Context, p []byte, position int64) (int, error)
	// Fill serves mmap and sendfile, to which a short count means the end of the file.
	Fill(ctx context.Context, p []byte, position int64) (int, error)
	Close()
}

// Leaser is a Reader that may have the text of a read(2) ready, and so save a copy.
type Leaser interface {
	// Lease is called before each Read. Unless done is nil, the pieces take that Read's place, and stay valid until done is called.
	Lease(position int64, size int) (pieces [][]byte, done func())
}

// Writer is an ingest.Writer that is told the file position, which only a key heeds.
type Writer interface {
	WriteAt(ctx context.Context, p []byte, position int64) (int, error)
	Truncate(size int64) error
	ErrorSeen()
	Pending() bool
	Check(ctx context.Context) error
	Sync(ctx context.Context) error
	Finish(ctx context.Context) error
	Abandon() []byte
	Skip(p []byte, records int) int
	DiscardWrite(p []byte) []byte
}

// Ender is a Reader that ends a growing file at the end as of the open.
type Ender interface {
	// Shown is called before a read at position 0, with the size that stat last gave.
	// A read within that size gets no early end of file: tar would think that the file
	// has shrunk, and pad it with zeros.
	Shown(size int64)
}

// Draft is the Reader of a key's file. It reads the value as of the open, or of the last Refresh.
type Draft interface {
	// Refresh loads the key's latest value, unless that would undo a change which
	// is not yet stored. locked says that the descriptor has just got the file's lock.
	Refresh(ctx context.Context, locked bool) (differs bool, err error)
}

// DiskReader reads a real file, which the kernel could as well read for itself.
type DiskReader struct{ File *os.File }

func (r DiskReader) Read(_ context.Context, p []byte, position int64) (int, error) {
	n, err := r.File.ReadAt(p, position)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func (r DiskReader) Fill(ctx context.Context, p []byte, position int64) (int, error) {
	return r.Read(ctx, p, position)
}

func (r DiskReader) Close() { _ = r.File.Close() }

// Lost is the Content and the Reader of an open file that could not be restored.
type Lost struct{ Err error }

func (l Lost) Stat(context.Context) (Stat, error)               { return Stat{}, l.Err }
func (l Lost) Open(context.Context, OpenMode) (Handle, error)   { return Handle{}, l.Err }
func (l Lost) Read(context.Context, []byte, int64) (int, error) { return 0, l.Err }
func (l Lost) Fill(context.Context, []byte, int64) (int, error) { return 0, l.Err }
func (l Lost) Close()                                           {}

// Footprint is about how much memory a content takes, with a reader of it. It does not wait.
func Footprint(content Content) int {
	if sized, ok := content.(interface{ Footprint() int }); ok {
		return sized.Footprint()
	}
	return 0
}
