package view

import (
	"container/heap"
	"context"
	"io"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format"
)

// merger renders the records of some readers in the view's order.
type merger struct {
	topics  []mergedTopic
	lines   bool          // the format is Lines, which a batch renders without decoding each record
	ready   queue         // readers whose next timestamp is known
	waiting []*partReader // readers that may have a next record

	spill *[]byte // for text that may not fit in the caller's buffer
	text  []byte  // rendered and not yet read
	large largeLine
	memory
}

// mergedTopic is one of the view's topics.
type mergedTopic struct {
	Topic
	bound   format.Bound
	records int // rendered since countRead
}

func newMerger(topics []Topic, limits Limits, releaseIfIdle func()) merger {
	m := merger{lines: topics[0].Format == format.Lines}
	for _, topic := range topics {
		m.topics = append(m.topics, mergedTopic{Topic: topic, bound: topic.Format.Bound()})
	}
	m.quota = quota{shared: limits.Buffers, releaseIfIdle: releaseIfIdle}
	m.textClaim.Account = limits.Account
	return m
}

// read fills p, unless an error stops it. io.EOF says that every reader has run out.
func (m *merger) read(ctx context.Context, p []byte) (n int, err error) {
	for {
		n += m.give(p[n:])
		if n == len(p) {
			return n, nil
		}
		rendered, err := m.render(ctx, p[n:n:len(p)])
		n += rendered
		if err != nil {
			return n, err
		}
	}
}

// discard passes over so many bytes.
func (m *merger) discard(ctx context.Context, count int64) error {
	for count > 0 {
		if len(m.text) == 0 {
			if _, err := m.render(ctx, nil); err != nil {
				return err
			}
		}
		n := min(count, int64(len(m.text)))
		m.pass(int(n))
		count -= n
	}
	return nil
}

// render renders records from one batch of the earliest reader: into the empty
// dst as far as they surely fit, and then perhaps some more into text.
func (m *merger) render(ctx context.Context, dst []byte) (int, error) {
	s, err := m.earliest(ctx)
	if err != nil {
		return 0, err
	}
	rival := m.ready.first()
	if m.mayRenderLines(s, rival, cap(dst)) {
		return m.renderLines(s, dst)
	}
	for topic := &m.topics[s.topic]; ; {
		// After an error the record stays loaded, so the next read tries it again.
		if room := cap(dst) - len(dst); !topic.bound.Fits(&s.rec, room) {
			return len(dst), m.renderText(ctx, s, room)
		}
		out, err := topic.Format.Append(ctx, dst, &s.rec, s.number)
		if err != nil {
			return len(dst), err
		}
		topic.records++
		dst = out
		if !s.take() || s.rec.Offset >= s.end || !s.precedes(s.rec.Timestamp, rival) {
			return len(dst), nil
		}
	}
}

// renderText renders a reader's record into text, of which the present read takes room bytes.
func (m *merger) renderText(ctx context.Context, s *partReader, room int) error {
	line, err := m.openLarge(ctx, s)
	if err != nil {
		return err
	}
	if line.pieces != nil {
		size := line.pieces.DecodedBytes()
		if !m.canRenderAgain {
			size += len(s.rec.Key) + len(s.rec.Value) + s.rec.Headers.Bytes()
		}
		if err = m.claimText(size, 0); err == nil {
			m.startLarge(s, line)
		}
		return err
	}
	topic := &m.topics[s.topic]
	if batch.CopyBytes(&s.rec) > maxSpilledLines/2 {
		slots := renderSlots(topic.Format)
		if err := slots.Acquire(ctx, 1); err != nil {
			return err
		}
		defer slots.Release(1)
	}
	text, err := topic.Format.Append(ctx, m.spare(), &s.rec, s.number)
	if err == nil {
		err = m.claimText(len(text), room)
	}
	m.keep(text)
	if err != nil {
		m.text = nil
		m.releaseText() // so that the next reader need not grow a buffer of its own
		return err
	}
	topic.records++
	s.take()
	return nil
}

// mayRenderLines reports whether all that is left of a reader's batch may be rendered at once.
func (m *merger) mayRenderLines(s, rival *partReader, room int) bool {
	if !m.lines || s.parked() || s.batch.NextOffset() > s.end || !s.precedes(s.batch.MaxTimestamp(), rival) {
		return false
	}
	size := s.maxLineBytes()
	return size <= room || size <= maxSpilledLines && m.claimText(size, room) == nil && !m.overdrawn
}

// renderLines renders all that is left of a batch as plain lines.
func (m *merger) renderLines(s *partReader, dst []byte) (int, error) {
	direct := s.maxLineBytes() <= cap(dst)
	if !direct {
		dst = slices.Grow(m.spare(), s.maxLineBytes())
	}
	dst = s.reader.AppendLines(append(append(dst, s.rec.Value...), '\n'))
	if err := s.reader.Err(); err != nil {
		s.release()
		return 0, err
	}
	m.topics[s.topic].records += 1 + s.unread
	s.next, s.unread, s.loaded = s.batch.NextOffset(), 0, false
	if direct {
		return len(dst), nil
	}
	m.keep(dst)
	return 0, nil
}

// earliest returns the reader whose record comes next, with that record loaded.
// The reader stays in waiting, not in ready, since its timestamp changes once the record is taken.
func (m *merger) earliest(ctx context.Context) (*partReader, error) {
	if last := len(m.waiting) - 1; last > 0 {
		// A reader with a large batch is handled first. Parking it frees memory that the others may need for their loads.
		if i := slices.IndexFunc(m.waiting, (*partReader).holdsLargeBatch); i >= 0 {
			m.waiting[i], m.waiting[last] = m.waiting[last], m.waiting[i]
		}
	}
	for len(m.waiting) > 0 {
		s := m.waiting[len(m.waiting)-1]
		err := s.load(ctx)
		if err == nil && len(m.waiting) == 1 && s.precedes(s.timestamp, m.ready.first()) {
			return s, nil
		}
		if err != nil && !isEOF(err) {
			return nil, err
		}
		m.waiting = m.waiting[:len(m.waiting)-1]
		if err == nil {
			m.enqueue(ctx, s)
		}
	}
	if len(m.ready) == 0 {
		return nil, io.EOF
	}
	s := heap.Pop(&m.ready).(*partReader)
	s.queued = false
	m.waiting = append(m.waiting, s)
	// Look again: a reader that gave up its buffers reloads its record, and compaction may have removed that.
	return m.earliest(ctx)
}

func (m *merger) enqueue(ctx context.Context, s *partReader) {
	m.keepOrPark(ctx, s)
	s.queued = true
	heap.Push(&m.ready, s)
}

// countRead adds a read of n bytes to the topics' metrics. Several topics share the bytes as they do the records.
func (m *merger) countRead(n int) {
	records := 0
	for i := range m.topics {
		records += m.topics[i].records
	}
	for i := 0; i < len(m.topics) && n > 0; i++ {
		topic, share := &m.topics[i], n
		if records > 0 {
			share = n * topic.records / records
		}
		topic.Metrics().Read(topic.Info().Name, topic.records, share)
		n, records, topic.records = n-share, records-topic.records, 0
	}
}
