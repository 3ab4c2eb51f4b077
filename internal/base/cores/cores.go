// Package cores gives a large write a second core. The caller and one helper take the steps of a Job in order, so
// the caller never waits for a helper that has yet to get a processor, and does all the work if none is to spare.
package cores

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Count is how many cores the process may use. It is read at the start, since a server later raises GOMAXPROCS
// for its goroutines that wait in system calls. Only tests change it.
var Count = runtime.GOMAXPROCS(0)

const (
	// MinBytes is the size of a write from which a second core repays the time that it takes to wake.
	MinBytes = 256 << 10
	// pollTime covers the gap between two jobs of a program that writes as fast as it can. A helper that slept
	// through it would need 50 µs to wake, and Linux often wakes it on the core of the caller, where it is of no use.
	pollTime = time.Millisecond
)

// Job is some numbered steps. Its methods are for the goroutine that has made it.
type Job struct {
	do     func(step int)
	taken  atomic.Int32
	done   []atomic.Bool
	helped chan struct{} // closed once the helper has found no step left
}

// Share starts a helper on the steps from 0 up to count. It returns nil if no core is to spare. Otherwise Close must follow.
func Share(count int, do func(step int)) *Job {
	j := &Job{do: do, done: make([]atomic.Bool, count), helped: make(chan struct{})}
	// Each job keeps two cores busy.
	usable := helpers[:min(Count/2, len(helpers))]
	for i := range usable {
		if usable[i].job.CompareAndSwap(polling, j) {
			return j
		}
	}
	for i := range usable {
		if usable[i].job.CompareAndSwap(nil, j) {
			go usable[i].run()
			return j
		}
	}
	return nil
}

// Each runs the steps from 0 up to count, on two cores if one is to spare.
func Each(count int, do func(step int)) {
	j := Share(count, do)
	for step := range count {
		if j == nil {
			do(step)
		} else {
			j.Await(step)
		}
	}
}

// doNext runs the first step that nobody has taken, and reports whether there was one.
func (j *Job) doNext() bool {
	step := int(j.taken.Add(1)) - 1
	if step >= len(j.done) {
		return false
	}
	j.do(step)
	j.done[step].Store(true)
	return true
}

// Await returns once a step is done, and runs others in the meantime.
func (j *Job) Await(step int) {
	for !j.done[step].Load() {
		// With no step left to take, the helper is in this one, which is its last.
		if !j.doNext() && !poll(j.done[step].Load) {
			<-j.helped
		}
	}
}

// Close withdraws the steps that nobody has taken, and waits for the others. It returns how many those are.
func (j *Job) Close() (taken int) {
	taken = min(int(j.taken.Swap(int32(len(j.done)))), len(j.done))
	for step := range taken {
		j.Await(step)
	}
	return taken
}

// helper is a goroutine that works on one job after another.
type helper struct {
	job atomic.Pointer[Job] // nil while there is no goroutine
	// idleSince is when the last job ended.
	idleSince time.Time
}

var (
	helpers [32]helper
	// polling is the job of a helper that looks for the next.
	polling = new(Job)
)

func (h *helper) run() {
	for {
		j, inARun := h.job.Load(), time.Since(h.idleSince) < pollTime
		for j.doNext() {
		}
		h.idleSince = time.Now()
		h.job.Store(polling)
		close(j.helped)
		// A lone write is not worth a poll.
		if inARun {
			poll(func() bool { return h.job.Load() != polling })
		}
		if h.job.CompareAndSwap(polling, nil) {
			return
		}
	}
}

// poll reports whether a condition has come true within pollTime. Any other thread that wants the core gets it.
func poll(condition func() bool) bool {
	for began := time.Now(); !condition(); {
		if time.Since(began) > pollTime {
			return false
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it cannot fail
	}
	return true
}
