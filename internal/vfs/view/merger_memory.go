package view

import (
	"bytes"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/cores"
	"topicfs/internal/vfs/format"
)

// A merge of thousands of partitions cannot keep a batch of each in memory. The first readers
// keep theirs. Each of the others is parked: it copies its next few records, and lets go of the
// rest. It then reads a batch again once for each such copy, and not once for each record.
const (
	// maxBatchBytes and maxParkedBytes are for all the readers of each kind in one merger.
	maxBatchBytes, maxParkedBytes = 32 << 20, 32 << 20
	// minParkBytes is a reader's first copy. Later ones grow, so a short read stays cheap.
	minParkBytes = 4 << 10
	// maxSpilledLines is the most of a batch that is rendered beyond what a read asks for.
	maxSpilledLines = 256 << 10
)

// memory is what a merger holds.
type memory struct {
	quota      quota
	batchBytes int // of the readers that keep their batches
	// spillBytes is the spill buffer's part of the quota.
	spillBytes int

	textClaim budget.Claim
	// canRenderAgain is true of a Cursor, which can drop unread text and seek back to it.
	// A Stream cannot, so its read fails if the budget has no room for the text that would be left.
	canRenderAgain bool
	// overdrawn says that the text must be dropped after this read: it is over its claim, or pins a batch that others wait for.
	overdrawn bool
	// shortSince is when a read first found that others wait for memory.
	shortSince time.Time
}

var spillPool = sync.Pool{New: func() any { return new([]byte) }}

// renderSlotsBySuffix has a semaphore for each format, so that a wait for a schema holds up no other format.
var renderSlotsBySuffix sync.Map

// renderSlots bounds how many long records are rendered at once. Their text is charged to a budget only when
// it is whole, so without a bound any number of readers could each hold half a text that nothing accounts for.
func renderSlots(f format.Format) *semaphore.Weighted {
	slots, _ := renderSlotsBySuffix.LoadOrStore(f.Suffix(), semaphore.NewWeighted(int64(min(cores.Count, 2*maxWorkers))))
	return slots.(*semaphore.Weighted)
}

// keepOrPark decides what a reader holds while it waits for its turn.
func (m *merger) keepOrPark(ctx context.Context, s *partReader) {
	if s.parked() || s.charged > 0 && !s.newBatch && !s.holdsLargeBatch() {
		return
	}
	allowance := m.quota.allowance()
	if size, fetched := s.heldBytes(); !s.holdsLargeBatch() && m.batchBytes-s.chargedBatch+size <= maxBatchBytes {
		if m.quota.held-s.charged+size+fetched > allowance/4*3 {
			m.quota.shared.reclaim()
		} else if m.charge(s) {
			return
		}
	}
	share := min(maxParkedBytes, allowance/4) / (len(m.ready) + len(m.waiting) + 1)
	s.parkBytes = min(max(4*s.parkBytes, minParkBytes), share)
	s.park(ctx)
	if !m.charge(s) {
		s.release()
	}
}

// charge brings the quota up to date with what a reader holds, or reports false.
func (m *merger) charge(s *partReader) bool {
	size, fetched := s.heldBytes()
	if !m.quota.take(size + fetched - s.charged) {
		return false
	}
	s.charged = size + fetched
	if s.parked() {
		size = 0
	}
	m.batchBytes += size - s.chargedBatch
	s.chargedTo, s.chargedBatch, s.newBatch = &m.memory, size, false
	return true
}

func (m *memory) refund(s *partReader) {
	m.quota.take(-s.charged)
	m.batchBytes -= s.chargedBatch
	s.chargedTo, s.charged, s.chargedBatch = nil, 0, 0
}

// settle follows each read. It gives up what the merger may not keep until the next.
func (m *merger) settle() {
	if len(m.text) == 0 {
		m.text, m.overdrawn = nil, false
		m.textClaim.Release()
	}
	if m.mustYield() {
		m.shortSince = time.Time{}
		m.releaseBuffers()
		m.overdrawn = m.overdrawn || m.canRenderAgain && m.large.pieces != nil
		return
	}
	if m.quota.held > 0 && m.quota.held > m.quota.allowance() {
		m.releaseBuffers()
		return
	}
	for _, s := range m.waiting {
		if s.decoder != nil && !m.charge(s) {
			// The spill buffer may be a large one from the pool, and is worth less than a batch.
			m.releaseText()
			if !m.charge(s) {
				s.release()
			}
		}
	}
	if m.spill == nil {
		return
	}
	if size := cap(*m.spill); m.quota.take(size - m.spillBytes) {
		m.spillBytes = size
	} else {
		m.releaseText()
	}
}

// mustYield reports whether other readers have waited idleTimeout for memory for their batches.
// This merger must then give up its own, or it could starve them for as long as it reads.
func (m *memory) mustYield() bool {
	if !budget.ShortOfBatches() {
		m.shortSince = time.Time{}
	} else if m.shortSince.IsZero() {
		m.shortSince = time.Now()
	}
	return !m.shortSince.IsZero() && time.Since(m.shortSince) >= idleTimeout
}

// releaseBuffers skips the readers that have run out. They hold no buffers, and their scanners wake a follower.
func (m *merger) releaseBuffers() {
	for _, readers := range [][]*partReader{m.ready, m.waiting} {
		for _, s := range readers {
			if s.decoder != nil {
				s.release()
			}
		}
	}
	m.releaseText()
}

func (m *merger) spare() []byte {
	if m.spill == nil {
		m.spill = spillPool.Get().(*[]byte)
	}
	return (*m.spill)[:0]
}

// claimText charges the user's budget before size bytes of text are kept. The present read takes room bytes of them.
func (m *merger) claimText(size, room int) error {
	if size-room <= budget.Small {
		size = 0
	}
	// The claim is capped at a batch's maximum, so that a format which inflates a record cannot make it unreadable.
	err := m.textClaim.Set(min(size, batch.MaxBytes))
	m.overdrawn = err != nil && m.canRenderAgain
	if m.overdrawn {
		return nil
	}
	return err
}

func (m *merger) keep(text []byte) { *m.spill, m.text = text, text }

// releaseText gives up the spill buffer, and keeps only the text that is yet to be read.
func (m *merger) releaseText() {
	if len(m.text) == 0 {
		m.text = nil
		m.textClaim.Release()
	}
	if m.spill == nil {
		return
	}
	m.text = bytes.Clone(m.text)
	spillPool.Put(m.spill)
	m.quota.take(-m.spillBytes)
	m.spill, m.spillBytes = nil, 0
}
