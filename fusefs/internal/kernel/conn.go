// Package kernel is a mount's connection to the kernel. go-fuse parses, dispatches and
// answers each request; this package carries them, because go-fuse's own loop always
// sleeps between two, and waking up is most of what a small request costs.
package kernel

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/internal/base/cores"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/savestate"
)

// Filesystem answers requests.
type Filesystem interface {
	fuse.RawFileSystem
	// Waiter is asked first about each read, so that one that waits for days holds no
	// buffer. It returns nil for a read that does not wait.
	Waiter(in *fuse.ReadIn) Wait
	// Lease is asked before Read. Unless done is nil the pieces are the answer, which
	// saves copying them, and done is called once the kernel has them.
	Lease(in *fuse.ReadIn) (pieces [][]byte, done func())
	// Brief reports whether a small WRITE or an FSYNC on a handle is expected to take only microseconds,
	// but for a sync that it postpones, and names the handle's topic. Such a request cannot be cancelled. Brief must not wait.
	Brief(handle uint64) (topic string, brief bool)
	// Releasing is told of a handle as soon as its RELEASE has been read. It must not wait.
	Releasing(handle uint64)
	// ShouldCancel is asked now and then about a request whose caller had a signal some time ago.
	ShouldCancel(in *fuse.InHeader, since time.Duration) bool
	// Refuse answers a request during which keeper.MaxCrashes servers have crashed.
	Refuse(in *fuse.InHeader, child string) fuse.Status
	// Restoring reports whether some nodes have yet to be taken over. While it does, each request goes
	// through AwaitRestored first. child is the name that it looks up, makes or removes, if any.
	Restoring() bool
	AwaitRestored(cancel <-chan struct{}, in *fuse.InHeader, child string, mayFail bool) fuse.Status
}

// Wait returns once a read can be answered. If it returns neither the answer nor an error, Read is called for them.
type Wait func(cancel <-chan struct{}) (answer []byte, status fuse.Status)

// Conn is an open FUSE device with a mount on it.
type Conn struct {
	device   int
	waker    *waker
	fs       Filesystem
	protocol *fuse.ProtocolServer
	log      *slog.Logger
	poller   poller

	mountpoint string
	warned     atomic.Int64 // when, in Unix nanoseconds

	reader  atomic.Pointer[worker] // see serve
	task    atomic.Pointer[pendingTask]
	sharing atomic.Int32 // is above 0 if a task has lately answered several requests
	host    host

	workers  sync.WaitGroup
	sleepers atomic.Int32
	busy     atomic.Int32  // requests being answered, but for reads, which may wait for days
	gone     chan struct{} // closed once the kernel has let go
	noteGone func()

	receiving sync.RWMutex // read-locked while a request is being read
	notifying sync.RWMutex // read-locked while a notification is being sent, which any goroutine may do
	closed    bool         // the device is; under notifying

	inflight inflight
	suspects suspects
	handover
}

func newConn(device int, fs Filesystem, mountpoint string, opts Options) *Conn {
	protocol := fuse.MountOptions{
		MaxWrite:      MaxBytes,
		MaxBackground: 1024,
		DisableXAttrs: true,
		// A listing must not measure every view that it names.
		DisableReadDirPlus: true,
		ExtraCapabilities:  fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
		// Otherwise the kernel asks for a growing file's mtime at each cached read, and drops all pages when it changes.
		DisabledCapabilities: fuse.CAP_AUTO_INVAL_DATA,
		EnableLocks:          true,
		Logger:               slog.NewLogLogger(opts.Log.With(fault.PathKey, mountpoint).Handler(), slog.LevelWarn),
	}
	c := &Conn{
		device: device, fs: fs, protocol: fuse.NewProtocolServer(fs, &protocol), log: opts.Log, mountpoint: mountpoint,
		gone: make(chan struct{}), inflight: inflight{requests: map[uint64]*progress{}},
	}
	c.noteGone = sync.OnceFunc(func() { close(c.gone) })
	c.poller.disabled = cores.Count < 2 // with one processor, polling would keep the caller from running

	c.session, c.record = opts.Session, opts.Session.State().Record(savestate.Connection, 0)
	return c
}

// shakeHands answers the first request of a new mount.
func (c *Conn) shakeHands() error {
	w := c.newWorker()
	request, err := w.read(time.Now().Add(time.Minute)) // the device still blocks, so only a signal repeats this
	if err == nil {
		c.saved.handshake = bytes.Clone(request)
		w.answer(request)
		err = errors.Join(unix.SetNonblock(c.device, true), c.session.Keep(deviceName, c.device))
	}
	if err == nil {
		c.waker, err = newWaker(c.device)
	}
	if err != nil {
		return fmt.Errorf("cannot serve the FUSE device: %w", err)
	}
	return nil
}

// Serve answers requests until the kernel lets go of the mount, and then closes the device.
func (c *Conn) Serve() {
	c.resumeRequests()
	c.addWorker()
	<-c.gone
	// After a forced unmount, requests may still wait for a record or a lock. One that has only
	// just been read cannot be cancelled yet, so the cancelling is repeated.
	every := func(*progress) bool { return true }
	done := func() bool { return c.reading.Load() == 0 && !c.inflight.has(every) }
	for !waitUntil(time.Now().Add(10*time.Millisecond), done) {
		for _, unique := range c.inflight.where(every) {
			c.stop(unique)
		}
	}
	c.workers.Wait()
	c.close()
}

func (c *Conn) close() {
	c.notifying.Lock()
	defer c.notifying.Unlock()
	c.closed = true
	c.warn(os.NewSyscallError("close", errors.Join(c.waker.close(), unix.Close(c.device))))
}

// warn reports at most one error a second. A broken device fails on every try, and
// would push all other errors out of .topicfs/errors.
func (c *Conn) warn(err error) {
	if err == nil {
		return
	}
	last, now := c.warned.Load(), time.Now().UnixNano()
	if time.Duration(now-last).Abs() >= time.Second && c.warned.CompareAndSwap(last, now) {
		fault.Report(c.log, c.mountpoint, fmt.Errorf("the FUSE device: %w", err))
	}
}
