package fusefs

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"topicfs/engine"
	"topicfs/internal/vfs"
)

type placeInTopic struct {
	vfs.Node
	topic *engine.Topic
}

func (p placeInTopic) Topic() *engine.Topic    { return p.topic }
func (p placeInTopic) Merged() []*engine.Topic { return nil }
func (p placeInTopic) Path() string            { return "t/append" }

// A copy of a descriptor, such as a child's, may be closed at any time, and each close is a FLUSH.
func TestAReaderWaitsForTheLastCloseOrItsOwnDeadline(t *testing.T) {
	const ms = time.Millisecond
	flush := func(m *closeBarrier, h *handle) { m.set(h, false) }
	release := func(m *closeBarrier, h *handle) { m.set(h, true) }
	stored := (*closeBarrier).clear
	type events map[time.Duration]func(*closeBarrier, *handle)
	for name, c := range map[string]struct {
		events events
		// One reader comes at once, and a second when the first is done.
		first, second time.Duration
	}{
		"never released":      {nil, maxReleaseWait, 0},
		"released":            {events{10 * ms: release, 20 * ms: stored}, 20 * ms, 0},
		"slow to store":       {events{10 * ms: release, 900 * ms: stored}, 900 * ms, 0},
		"a copy closes first": {events{10 * ms: flush, 20 * ms: flush, 30 * ms: release, 40 * ms: stored}, 40 * ms, 0},
		"written to again":    {events{10 * ms: stored, 15 * ms: flush}, 10 * ms, 0},
		"only copies close":   {events{50 * ms: flush, 90 * ms: flush}, maxReleaseWait, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := closeBarrier{awaitReleases: func() {}}
				h := &handle{node: &node{Node: placeInTopic{topic: new(engine.Topic)}}}
				wait := func(at vfs.Node) time.Duration {
					began := time.Now()
					assert.NoError(t, m.wait(t.Context(), at))
					return time.Since(began)
				}
				flush(&m, h)
				for after, event := range c.events {
					time.AfterFunc(after, func() { event(&m, h) })
				}
				assert.Zero(t, wait(placeInTopic{topic: new(engine.Topic)}), "another topic")
				assert.Equal(t, c.first, wait(h.node))
				assert.Equal(t, c.second, wait(h.node))
				time.Sleep(time.Second)
				flush(&m, h)
				assert.Zero(t, wait(h.node), "nobody waits in vain twice")
				m.awaitReleases = func() { m.releasing(h) }
				time.AfterFunc(5*ms, func() { stored(&m, h) })
				assert.Equal(t, 5*ms, wait(h.node), "a RELEASE that has been sent is waited for")
				assert.Zero(t, m.count.Load())
			})
		})
	}
}
