package view

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

func TestThreadsThatShareADescriptorEachKeepACursor(t *testing.T) {
	fixture := enginetest.InMemory(t, 2)
	fixture.Append(0, numbered("a", 3000, enginetest.Epoch, 2)...)
	fixture.Append(1, numbered("b", 3000, enginetest.Epoch+1, 2)...)
	spec := wholeTopic(fixture, format.JSONL)
	want := merged(fixture, spec.Parts, format.JSONL)
	file, _ := openFile(t, spec)
	random := rand.New(rand.NewPCG(1, 2))
	for _, threads := range []int{2, 4, 3 * maxPlaces} {
		cursors, used := file.NewCursors(Limits{}), map[*Cursor]bool{}
		positions := make([]int, threads)
		for i := range positions {
			positions[i] = i * (len(want) / threads)
		}
		for turn := range 20 * threads {
			p, at := make([]byte, 1+random.IntN(500)), &positions[turn%threads]
			n, err := cursors.ReadAt(t.Context(), p, int64(*at))
			require.NoError(t, err)
			require.Equal(t, string(want[*at:*at+len(p)]), string(p[:n]))
			*at += n
			used[cursors.current.cursor] = true
		}
		if threads <= maxPlaces {
			assert.InDelta(t, threads, len(used), 1)
		}
		assert.LessOrEqual(t, len(cursors.left), maxPlaces)
		cursors.Close()
	}
}
