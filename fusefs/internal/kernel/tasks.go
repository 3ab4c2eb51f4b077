package kernel

import (
	"errors"
	"sync/atomic"
	"time"
)

const (
	// maxPassed is how many requests may be read ahead of a task.
	maxPassed = 64
	// maxLoneRuns is how many tasks in a row may answer just one request, before tasks stop waiting for company.
	maxLoneRuns = 4
)

// Task is slow work that serves all the postponed requests which have gathered for it.
// It returns their replies, and whether it must be repeated for others that have come meanwhile.
type Task func() (replies []Reply, again bool)

// pendingTask is a task that waits for the device to run out of requests, so that as many
// as possible share it. The reader then runs it, which takes no other thread.
type pendingTask struct {
	run    Task
	passed atomic.Int32 // how many requests have been read ahead of it
}

// Schedule has a task run once no more requests are waiting. It is for a function that was given to Postpone.
func (c *Conn) Schedule(task Task) {
	c.start(c.task.Swap(&pendingTask{run: task})) // only one is kept pending, or they would wait for each other
}

// startTask gives any pending task a goroutine of its own.
func (c *Conn) startTask() {
	if c.task.Load() != nil {
		c.start(c.task.Swap(nil))
	}
}

func (c *Conn) start(task *pendingTask) {
	if task == nil {
		return
	}
	c.workers.Go(func() {
		for again := true; again; {
			var replies []Reply
			replies, again = c.runOnce(task)
			c.sendAll(replies)
		}
	})
}

// errNotReader says that a worker should sleep, since another has become the reader.
var errNotReader = errors.New("another worker is reading")

// readOrRunTask returns a request that is waiting. While there is none, it runs the pending task.
func (w *worker) readOrRunTask() ([]byte, error) {
	for task := w.task.Load(); task != nil; task = w.task.Load() {
		if passed := task.passed.Add(1); passed <= maxPassed && w.sharing.Load() > 0 {
			if request, err := w.read(time.Time{}); !isNoRequest(err) {
				return request, err
			}
		}
		if taken := w.task.CompareAndSwap(task, nil); taken {
			w.runTask(task)
		}
		if !w.claimReader() {
			return nil, errNotReader
		}
	}
	return w.read(time.Time{})
}

func (w *worker) runTask(task *pendingTask) {
	w.keepSleeper()
	w.stepDown()
	replies, again := w.runOnce(task)
	// The first callers ask again before the last have their replies. Each would wake a sleeper, which would take this processor.
	if len(replies) > 1 && w.claimReader() {
		w.warn(errors.Join(w.waker.disarm(), w.waker.armSoon()))
	}
	w.sendAll(replies)
	if again {
		w.Schedule(task.run)
	}
}

func (c *Conn) runOnce(task *pendingTask) (replies []Reply, again bool) {
	c.busy.Add(1)
	defer c.busy.Add(-1)
	replies, again = task.run()
	if len(replies) > 1 {
		c.sharing.Store(maxLoneRuns)
	} else if c.sharing.Load() > 0 {
		c.sharing.Add(-1)
	}
	return replies, again
}

func (c *Conn) sendAll(replies []Reply) {
	for _, reply := range replies {
		c.sendBrief(reply)
	}
}
