package view

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/cores"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func withOneWorkerAndSeveral(t *testing.T, test func(*testing.T)) {
	defer func(was int) { cores.Count = was }(cores.Count)
	for _, cores.Count = range []int{2, 1 + maxWorkers} {
		t.Run(fmt.Sprint(cores.Count, " processors"), test)
	}
}

// largeView returns a fixture whose view takes a good many blocks, and that view's text.
func largeView(t *testing.T) (*enginetest.Fixture, []byte) {
	fixture := enginetest.InMemory(t, 1)
	var records []batch.Record
	var text []byte
	for i := range 3000 {
		value := strings.Repeat(string(rune('a'+i%26)), 3000+i)
		records, text = append(records, line(value)), append(append(text, value...), '\n')
	}
	fixture.Append(0, records...)
	return fixture, text
}

func TestLeasesAreTheViewsTextUntilTheyAreReturned(t *testing.T) {
	withOneWorkerAndSeveral(t, func(t *testing.T) {
		fixture, want := largeView(t)
		file, _ := openFile(t, wholeTopic(fixture, format.Lines))
		var cores Cores
		ahead := file.NewAhead(&cores)
		random := rand.New(rand.NewPCG(3, 3))
		type lease struct {
			pieces [][]byte
			done   func()
		}
		held := map[*lease][]byte{}
		for _, position := range []int{0, 12345} { // the second pass begins with a seek
			for position < len(want)-aheadBlockBytes {
				size := []int{1, 4096, 300_001, aheadBlockBytes}[random.IntN(4)]
				if pieces, done := ahead.Lease(int64(position), size, int64(len(want))); done != nil {
					held[&lease{pieces, done}] = want[position : position+size]
				}
				position += size
			}
		}
		_, done := ahead.Lease(int64(len(want))-1, 2, int64(len(want)))
		assert.Nil(t, done)
		ahead.Close()

		assert.Greater(t, len(held), 20)
		for lease, text := range held {
			assert.True(t, bytes.Equal(text, slices.Concat(lease.pieces...)))
			lease.done()
		}
		assert.Eventually(t, func() bool { return cores.busy.Load() == 0 }, time.Minute, time.Millisecond)
	})
}

func TestAReaderThatPausesGetsTheSameBytes(t *testing.T) {
	withOneWorkerAndSeveral(t, func(t *testing.T) {
		fixture, want := largeView(t)
		file, c := openFile(t, wholeTopic(fixture, format.Lines))
		var cores Cores
		for name, pause := range map[string]func(*Ahead){
			"until the workers give up": func(*Ahead) {
				require.Eventually(t, func() bool { return cores.busy.Load() == 0 }, time.Minute, time.Millisecond)
			},
			"as they take their blocks back": func(a *Ahead) { a.queue.drop() },
		} {
			ahead := file.NewAhead(&cores)
			var got []byte
			for p := make([]byte, 100_000); len(got) < len(want); {
				pieces, done := ahead.Lease(int64(len(got)), len(p), int64(len(want)))
				if done == nil {
					n, err := c.ReadAt(t.Context(), p, int64(len(got)))
					require.NoError(t, err)
					got = append(got, p[:n]...)
					continue
				}
				got = append(got, slices.Concat(pieces...)...)
				if done(); pause != nil {
					pause(ahead)
					pause = nil
				}
			}
			ahead.Close()
			assert.Nil(t, pause, "nothing was rendered ahead")
			assert.True(t, bytes.Equal(want, got), name)
		}
	})
}

func TestRenderingAheadLeavesDamageToTheReader(t *testing.T) {
	withOneWorkerAndSeveral(t, func(t *testing.T) {
		fixture, want := largeView(t)
		file, c := openFile(t, wholeTopic(fixture, format.Lines))
		require.NoError(t, fixture.Memory.Flip("/data/t-0/00000000000000000000.log", 8<<20, 1))
		ahead := file.NewAhead(new(Cores))
		defer ahead.Close()
		var got []byte
		var err error
		for p := make([]byte, 100_000); err == nil; {
			if pieces, done := ahead.Lease(int64(len(got)), len(p), int64(len(want))); done != nil {
				got = append(got, slices.Concat(pieces...)...)
				done()
				continue
			}
			var n int
			n, err = c.ReadAt(t.Context(), p, int64(len(got)))
			got = append(got, p[:n]...)
		}
		assert.ErrorIs(t, err, fault.Damaged)
		assert.InDelta(t, 8<<20, len(got), 100_000)
		assert.True(t, bytes.HasPrefix(want, got))
	})
}

func TestAReaderRendersLaterBlocksWhileAWorkerIsSlow(t *testing.T) {
	fixture, want := largeView(t)
	file, c := openFile(t, wholeTopic(fixture, format.Lines))
	const slots = 3
	queue := &blockQueue{slots: make(chan struct{}, slots), end: int64(len(want))}
	queue.slots <- struct{}{}
	slow := queue.claim()
	ahead := &Ahead{file: file, queue: queue, ctx: t.Context(), stop: func() {}, cursor: file.NewCursor(Limits{})}
	defer ahead.Close()
	first := make(chan *block, 1)
	go func() { first <- ahead.nextBlock() }()
	require.Eventually(t, func() bool { return len(queue.slots) == slots }, time.Minute, time.Millisecond)

	require.True(t, slow.render(t.Context(), c))
	var got []byte
	for b := <-first; b != nil; b = ahead.nextBlock() { // from here on it has no worker at all
		got = append(got, b.text...)
		b.release()
	}
	assert.True(t, bytes.Equal(want, got))
}

func TestADroppedBlockStaysWithWhoeverRendersIt(t *testing.T) {
	queue := &blockQueue{slots: make(chan struct{}, 2), end: 5 * aheadBlockBytes}
	b := queue.claimInsteadOfWaiting()
	queue.drop()
	assert.EqualValues(t, 1, b.users.Load())
	assert.Nil(t, queue.claimInsteadOfWaiting())
	assert.Nil(t, queue.take())
}
