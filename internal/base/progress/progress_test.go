package progress

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const offsets = 40

// stateOf gives each offset as a run of its own, without its place.
func stateOf(p Progress) (all [offsets]Run) {
	for offset := range int64(offsets) {
		if all[offset].Done = p.IsDone(offset); !all[offset].Done && len(p.Within(offset, offset)) > 0 {
			all[offset].Attempts = p.Within(offset, offset)[0].Attempts
		}
	}
	return all
}

func TestProgressMatchesAStateForEachOffset(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p Progress
		var model [offsets]Run
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			first := rapid.Int64Range(0, offsets-1).Draw(t, "first")
			last, state := min(first+rapid.Int64Range(0, 6).Draw(t, "more"), offsets-1), Run{Done: true}
			switch step := rapid.IntRange(0, 19).Draw(t, "step"); {
			case step == 0:
				p.Advance(first)
				first, last = 0, first-1
			case step == 1:
				p.Truncate(first)
				clear(model[first:])
				last = -1
			case step < 10:
				state = Run{Attempts: Attempts{rapid.IntRange(0, 2).Draw(t, "count"), rapid.IntRange(0, 1).Draw(t, "failures"), rapid.IntRange(0, MaxCrashes).Draw(t, "crashes")}}
				fallthrough
			default:
				p.Set(Run{first, last, state.Done, state.Attempts})
			}
			for offset := first; offset <= last; offset++ {
				if !model[offset].Done {
					model[offset] = state
				}
			}
			require.Equal(t, model, stateOf(p))
			require.True(t, p.Next == offsets || !model[p.Next].Done, "the commit passes all that is done, and no more")
			metadata, fits := p.Metadata(4096)
			require.True(t, fits)
			require.Equal(t, model, stateOf(Decode(p.Next, metadata)))
		}
	})
}

func TestMetadataGivesUpAttemptsBeforeWhatIsDone(t *testing.T) {
	var p Progress
	for offset := int64(0); offset < offsets; offset += 2 {
		p.Set(Run{First: offset, Last: offset, Attempts: Attempts{Count: 1000, Failures: 1000}})
		p.Set(Run{First: offset + 1, Last: offset + 1, Done: true})
	}
	metadata, fits := p.Metadata(90)
	require.True(t, fits && len(metadata) <= 90)
	back := stateOf(Decode(0, metadata))
	for offset, state := range back {
		assert.Equal(t, offset%2 == 1, state.Done)
	}
	assert.Equal(t, []int{1000, 0}, []int{back[0].Count, back[offsets-2].Count})
	_, fits = p.Metadata(20)
	assert.False(t, fits)
}

func TestMetadataOfAnotherOffsetOrProgramSaysNothing(t *testing.T) {
	p := Progress{Next: 5, Runs: []Run{{First: 7, Last: 8, Done: true}}}
	metadata, _ := p.Metadata(100)
	assert.Equal(t, p, Decode(5, metadata))
	for next, metadata := range map[int64]string{2: metadata, 3: "topicfs", 4: "topicfs !", 5: metadata[:len(metadata)-1], 6: "AQAAAYz"} {
		assert.Equal(t, Progress{Next: next}, Decode(next, metadata), metadata)
	}
}

// A Kafka client may store any metadata.
func FuzzDecode(f *testing.F) {
	f.Add("BQcC")
	f.Add("Bf///////////wH//////////38")
	f.Fuzz(func(t *testing.T, text string) {
		next := int64(5)
		for _, run := range Decode(next, Prefix+text).Runs {
			require.True(t, next <= run.First && run.First <= run.Last && run.Last < math.MaxInt64, run)
			next = run.Last + 1
		}
	})
}
