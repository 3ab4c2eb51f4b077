package kernel

import (
	"sync"
	"time"
)

const (
	// pollTime is the longest that a caller in a tight loop takes to wake up and send its next request.
	pollTime = 100 * time.Microsecond
	// maxSkipped bounds both the time that is wasted on slow callers, and how many
	// requests it takes to notice a fast one.
	maxSkipped = 255
	// maxPolledBytes is the largest request that a poll follows. A writer with a buffer needs
	// time to fill it again, and polling through that would add a third to its cost.
	maxPolledBytes = 4096
)

// poller decides when a worker looks for the next request without sleeping first. That
// pays for a caller in a tight loop, and harms a busy machine, where the caller needs
// the processor. So each poll that finds nothing doubles the number of polls that are then skipped.
type poller struct {
	disabled bool

	mu            sync.Mutex // held while polling, which one worker does at a time
	penalty, skip int
}

// begin reports whether to poll. If so, end must follow.
func (p *poller) begin() bool {
	if p.disabled || !p.mu.TryLock() {
		return false
	}
	if p.skip == 0 {
		return true
	}
	p.skip--
	p.mu.Unlock()
	return false
}

func (p *poller) end(found bool) {
	defer p.mu.Unlock()
	if found {
		p.penalty /= 2
		return
	}
	p.skip, p.penalty = p.penalty, min(2*p.penalty+1, maxSkipped)
}
