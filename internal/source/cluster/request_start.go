package cluster

import (
	"context"
	"time"
)

// requestStart is when a user's request began. Whatever a broker was asked after that is
// new enough for it, so a walk over many partitions need not ask about each in turn.
type requestStart struct{ began time.Time }

type requestStartKey struct{}

// AsOfNow marks the start of a request that does not wait for records to arrive.
func AsOfNow(ctx context.Context) context.Context {
	return context.WithValue(ctx, requestStartKey{}, &requestStart{began: time.Now()})
}

// requestStartOf returns nil if ctx is not marked.
func requestStartOf(ctx context.Context) *requestStart {
	m, _ := ctx.Value(requestStartKey{}).(*requestStart)
	return m
}

func (m *requestStart) precedes(asked time.Time) bool { return m != nil && asked.After(m.began) }

// bounds is a leader's answer about a partition.
type bounds struct {
	asked         time.Time
	start, stable int64
}

// boundsFor returns nil unless there is an answer that is new enough.
func (p *partition) boundsFor(m *requestStart) *bounds {
	if b := p.bounds.Load(); b != nil && m.precedes(b.asked) && b.stable >= p.end() {
		return b
	}
	return nil
}

func (p *partition) Bounds(ctx context.Context) (start, stable int64, err error) {
	m := requestStartOf(ctx)
	b := p.boundsFor(m)
	// A request that goes on from the first partition to another will want them all.
	if first := p.topic.partition(0).bounds.Load(); b == nil && p.number > 0 && first != nil && m.precedes(first.asked) {
		bounded, cancel := context.WithTimeout(ctx, p.topic.source.config.CallTimeout/4)
		_ = p.askLeaderAboutAll(bounded, false) // a partition that it misses is asked by itself
		cancel()
		b = p.boundsFor(m)
	}
	if b == nil {
		if b, err = p.askBounds(ctx); err != nil {
			return 0, 0, err
		}
	}
	return b.start, b.stable, p.topic.alive()
}

// confirmIdentity keeps a spool from standing in for a topic that was made anew under its name.
func (t *topic) confirmIdentity(ctx context.Context) error {
	if m := requestStartOf(ctx); m != nil {
		return t.confirm(ctx, time.Since(m.began))
	}
	return t.confirm(ctx, 0)
}
