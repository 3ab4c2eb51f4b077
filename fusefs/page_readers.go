package fusefs

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// The kernel's sendfile and splice take a page first, and read the file's size afterwards. A thread
// that loses its processor in between has a page that we cannot reach, and would take its padding
// for data if the size rose meanwhile. That is no rare chance: when a thread unlocks the page that it
// has filled, it wakes our DropPages, which may well take its place.
//
// Such a thread is runnable. So between dropping the padding and raising the size, the server waits
// until each thread that has read the file's end is asleep or has run.

const (
	maxPageReaders = 64
	// pageReaderTimeout bounds the wait for a thread that gets no processor at all.
	pageReaderTimeout = time.Second
	// enoughRunning is far more than it takes to get from the page to the size.
	enoughRunning = 10 * time.Microsecond
)

// pageReaders is the threads that have had a file's last page filled, the latest last.
type pageReaders []uint32

func (r pageReaders) with(thread uint32) pageReaders {
	if thread == 0 || slices.Contains(r, thread) { // a thread of another pid namespace comes as 0
		return r
	}
	return append(slices.Clone(r[max(len(r)-maxPageReaders+1, 0):]), thread)
}

// await returns the threads that have ended.
func (r pageReaders) await() (ended pageReaders) {
	deadline := time.Now().Add(pageReaderTimeout)
	for _, id := range r {
		if thread, err := procfs.NewProc(int(id)); err != nil {
			ended = append(ended, id)
		} else {
			awaitRunning(thread, deadline)
		}
	}
	return ended
}

// awaitRunning does not wait for a thread that /proc does not show.
func awaitRunning(thread procfs.Proc, deadline time.Time) {
	var enough uint64
	for pause := 20 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, time.Millisecond) {
		if stat, err := thread.Stat(); err != nil || stat.State != "R" {
			return
		}
		sched, err := thread.Schedstat()
		if enough == 0 {
			enough = sched.RunningNanoseconds + uint64(enoughRunning)
		}
		if err != nil || sched.RunningNanoseconds >= enough {
			return
		}
		time.Sleep(pause)
	}
}
