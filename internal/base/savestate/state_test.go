package savestate

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
)

// successor opens a copy of a state, as a process would find it if its owner died now.
func successor(t require.TestingT, s *State) *State {
	file, err := ipc.NewMemoryFile("copy")
	require.NoError(t, err)
	_, err = file.Write(s.mapped)
	require.NoError(t, err)
	next, err := OpenState(file, nil)
	require.NoError(t, err)
	return next
}

func TestASuccessorFindsWhatWasLastSaved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		state, err := NewState(nil)
		require.NoError(t, err)
		records, want, saves := map[uint64]*Record{}, map[uint64][]byte{}, map[uint64]int64{}
		record := func(t *rapid.T) (uint64, *Record) {
			id := rapid.Uint64Range(0, 3).Draw(t, "id")
			if records[id] == nil {
				records[id] = state.Record(Handle, id)
			}
			return id, records[id]
		}
		t.Repeat(map[string]func(*rapid.T){
			"save": func(t *rapid.T) {
				id, r := record(t)
				from := rapid.IntRange(0, len(want[id])).Draw(t, "from")
				kept := rapid.IntRange(0, len(want[id])-from).Draw(t, "kept")
				saves[id]++
				more := slices.Repeat([]byte{byte(saves[id])}, rapid.SampledFrom([]int{0, 1, 90, 5000, 70_000}).Draw(t, "more"))
				r.Fields().Int(saves[id])
				r.Extend(from, kept, want[id][from:from+kept], more)
				want[id] = slices.Concat(want[id][from:from+kept], more, []byte{})
			},
			"remove": func(t *rapid.T) {
				id, r := record(t)
				r.Remove()
				delete(want, id)
			},
			"take over": func(t *rapid.T) {
				state = successor(t, state)
				records = map[uint64]*Record{}
				for id, r := range state.Records(Handle) {
					fields, data := r.Load()
					require.Equal(t, saves[id], fields.Int())
					require.True(t, slices.Equal(want[id], data))
					records[id] = r
				}
				require.Len(t, records, len(want))
			},
		})
	})
}

func TestOfTwoLiveVersionsTheNewerCounts(t *testing.T) {
	state, err := NewState(nil)
	require.NoError(t, err)
	r := state.Record(Node, 1)
	for _, text := range []string{"first", "second", "third"} {
		r.Fields()
		r.Save([]byte(text))
		if r.spare != nil { // as if the process had died before it freed the old version
			r.spare.header().sequence.Store(r.live.header().sequence.Load() - 1)
		}
		_, data := successor(t, state).Record(Node, 1).Load()
		assert.Equal(t, text, string(data))
	}
}

func TestGrowingByLittleStepsKeepsTheStateSmall(t *testing.T) {
	state, err := NewState(nil)
	require.NoError(t, err)
	r, data := state.Record(Handle, 1), make([]byte, 1<<20)
	for size := 0; size < len(data); size += 16 {
		r.Fields().Int(int64(size))
		r.Extend(0, size, data[:size+16])
	}
	assert.Less(t, r.live.header().sequence.Load(), uint64(100), "how often it was copied whole")
	assert.Less(t, state.header.end.Load(), uint64(16*len(data)))
}

func TestASavedErrorKeepsItsMeaning(t *testing.T) {
	var saved Encoder
	err := fmt.Errorf("line 2: %w", fault.NoSpace.Errorf("full: %w", syscall.EDQUOT).Remedy("free 100%%"))
	saved.Codec().Error(&err)
	saved.Codec().Error(new(error))
	fields := Decoder(saved)
	err = nil
	fields.Codec().Error(&err)
	assert.Equal(t, "line 2: full: disk quota exceeded; free 100%", fault.Explain(err))
	assert.ErrorIs(t, err, fault.NoSpace)
	assert.ErrorIs(t, err, syscall.EDQUOT)
	fields.Codec().Error(&err)
	assert.NoError(t, err)
}
