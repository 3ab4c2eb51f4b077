package local

import (
	"sync"
	"time"
)

// job is background work that runs when asked for, one run at a time, and costs
// nothing in between. Requests that come before a run starts share it.
type job struct {
	work func()

	running sync.Mutex
	mu      sync.Mutex
	timer   *time.Timer
	due     time.Time // zero unless a run is asked for
	stopped bool
	// isBusy says that a run is under way, and isOverdue that the next has fallen due meanwhile.
	isBusy, isOverdue bool
}

// within has a run start no later than delay from now.
func (j *job) within(delay time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	due := time.Now().Add(delay)
	if j.stopped || !j.due.IsZero() && !due.Before(j.due) {
		return
	}
	if j.timer != nil {
		j.timer.Stop()
	}
	j.due, j.timer = due, time.AfterFunc(delay, j.run)
}

func (j *job) run() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.isOverdue = true; j.isBusy {
		return
	}
	j.isBusy = true
	for j.isOverdue {
		j.isOverdue = false
		j.mu.Unlock()
		j.runOnce()
		j.mu.Lock()
	}
	j.isBusy = false
}

func (j *job) runOnce() {
	j.running.Lock()
	defer j.running.Unlock()
	j.mu.Lock()
	wanted := !j.stopped && !j.due.IsZero()
	if wanted {
		j.due = time.Time{}
		j.timer.Stop()
	}
	j.mu.Unlock()
	if wanted {
		j.work()
	}
}

// stop returns when no run is under way, and none will start.
func (j *job) stop() {
	j.running.Lock()
	defer j.running.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopped = true
	if j.timer != nil {
		j.timer.Stop()
	}
}

// millis turns a setting into a duration, with "never" as a century.
func millis(ms int64) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(ms, century.Milliseconds())) * time.Millisecond
}
