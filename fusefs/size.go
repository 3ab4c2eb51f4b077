package fusefs

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/fusefs/internal/caller"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/vfs"
)

// mmap, sendfile and splice read through the page cache, and go by the size that the
// kernel keeps for the node. A reply is no safe way to raise that size:
//
//   - The kernel drops a GETATTR or LOOKUP reply that another has overtaken, yet gives
//     its size to stat. A mapping of that length gets SIGBUS.
//   - It takes a SETATTR reply however old it is, lowers the size, and zeroes the rest
//     of the last page, even while that page waits in a pipe.
//   - It raises the size first and only then drops the last page, whose padding of
//     zeros can be read as data meanwhile.
//
// So the daemon drops the last page and raises the size by notifications, before it
// replies. A reply then repeats the size that the kernel already has.

const (
	// helperTimeout is how long raising a size waits for the helper's SETATTR to return.
	helperTimeout = time.Second
	// setAttrTimeout is the same for other programs, whose return cannot be seen.
	setAttrTimeout = 100 * time.Millisecond
	// maxPageReaders bounds how many threads are remembered as readers of a file's last page.
	maxPageReaders = 64
)

// kernelSize is the kernel's idea of a file's size, and of its last page.
type kernelSize struct {
	// turn is a lock that a caller can stop waiting for. It is held from measuring a file
	// until the kernel has the size, so that sizes get there in order.
	turn     *semaphore.Weighted
	modified time.Time // as last given; zero until the kernel has been given a size

	// filling is read-locked while a read for the page cache may meet the end of the file.
	filling sync.RWMutex

	attr cachedAttr // of a key

	mu sync.Mutex
	knownSize
	setAttr    chan struct{} // is closed once the last SETATTR reply has taken effect; may be nil
	padded     bool          // it may hold zeros in place of bytes to come
	paddedFrom int64         // the first of them
	readers    []uint32      // the threads that have had the last page filled, the latest last
}

// knownSize is the part of a kernelSize that others may look at.
type knownSize struct {
	bytes int64
	final bool // the file can no longer grow
	paged bool // the page cache has been used
	// inherited says that the kernel has its size and pages from an earlier server, so this one does not know them.
	inherited bool
}

func (s *kernelSize) get() knownSize {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.knownSize
}

// set gives the kernel a node's size ahead of a reply, and needs the turn. Only an
// estimate or a rewritten file gets smaller, and that is left to the reply.
func (s *kernelSize) set(conn *kernel.Conn, node uint64, stat vfs.Stat) {
	bytes := stat.Size
	if old := s.get(); (old.inherited || !s.modified.IsZero()) && bytes > old.bytes {
		s.awaitSetAttr()
		if from, padded := s.takePadding(bytes); padded {
			conn.DropPages(node, from)
			s.awaitReaders()
		}
		conn.Extend(node, bytes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.modified, s.bytes, s.final, s.inherited = stat.Modified, bytes, stat.Final, false
}

// awaitReaders comes between dropping the padding and raising the size. The kernel's sendfile and splice
// take a page first, and read the file's size afterwards. A thread that loses its processor in between
// has a page that DropPages cannot reach, and would take its padding for data if the size rose meanwhile.
// That happens often: when the thread unlocks the page, it wakes our DropPages, which may take its processor.
//
// Such a thread is runnable. So this waits until each thread that has read the file's end is asleep or has run.
func (s *kernelSize) awaitReaders() {
	const enough = 10 * time.Microsecond    // far more than it takes to get from the page to the size
	deadline := time.Now().Add(time.Second) // for a thread that gets no processor at all
	s.mu.Lock()
	readers := slices.Clone(s.readers)
	s.mu.Unlock()
	for _, thread := range readers {
		if !caller.AwaitRun(thread, enough, deadline) {
			s.mu.Lock()
			s.readers = slices.DeleteFunc(s.readers, func(other uint32) bool { return other == thread })
			s.mu.Unlock()
		}
	}
}

// takePadding returns where cached zeros start, if that is below size. A read that
// starts after it finds at least size bytes.
func (s *kernelSize) takePadding(size int64) (from int64, padded bool) {
	s.filling.Lock()
	defer s.filling.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.padded || s.paddedFrom >= size {
		return 0, false
	}
	s.padded = false
	return s.paddedFrom, true
}

// hold keeps the size from growing while a SETATTR reply is on its way, until release
// is called or timeout ends.
func (s *kernelSize) hold(timeout time.Duration) (release func()) {
	applied := make(chan struct{})
	s.mu.Lock()
	s.setAttr = applied
	s.mu.Unlock()
	release = sync.OnceFunc(func() { close(applied) })
	time.AfterFunc(timeout, release)
	return release
}

func (s *kernelSize) awaitSetAttr() {
	s.mu.Lock()
	applied := s.setAttr
	s.mu.Unlock()
	if applied != nil {
		<-applied
	}
}

// fill runs a thread's read of length bytes for the page cache, and notes where the kernel will pad it.
func (s *kernelSize) fill(thread uint32, position int64, length int, read func() (int, error)) (int, error) {
	s.mu.Lock()
	s.paged = true
	nearEnd := position+int64(length) > s.bytes
	s.mu.Unlock()
	if !nearEnd {
		return read()
	}
	s.filling.RLock()
	defer s.filling.RUnlock()
	n, err := read()
	s.mu.Lock()
	defer s.mu.Unlock()
	if thread != 0 && !slices.Contains(s.readers, thread) {
		s.readers = append(s.readers[max(len(s.readers)+1-maxPageReaders, 0):], thread)
	}
	if end := position + int64(n); err == nil && n < length && (!s.padded || end < s.paddedFrom) {
		s.padded, s.paddedFrom = true, end
	}
	return n, err
}

// forgetPaging follows the close of the only handle. The next open drops the last page, so the others do not count.
func (s *kernelSize) forgetPaging() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paged = false
}

// detachPages follows a close of a file that can get smaller. A page that was sent may still wait in a pipe
// or a socket. If it stayed the file's own, the kernel would zero its tail when a lookup lowers the size.
func (f *filesystem) detachPages(n *node) {
	if n.content == nil || n.grows() && !n.writable() {
		return
	}
	if size := n.size.get(); size.paged || size.inherited {
		f.conn.DropPages(n.id, 0)
	}
}
