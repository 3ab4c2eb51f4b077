package selfdir

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/savestate"
)

func TestASuccessorGoesOnWithTheLastLinesAtTheirPositions(t *testing.T) {
	state, err := savestate.NewState(nil)
	require.NoError(t, err)
	record, at := state.Record(savestate.Errors, 0), time.Unix(1_800_000_000, 0)
	first := &recentLines{limit: 3}
	first.keepIn(record)
	for n := range 10 {
		first.add(fmt.Sprintln(n), at)
	}

	second := &recentLines{limit: 3}
	second.add("own\n", at.Add(time.Second))
	second.keepIn(record)
	third := &recentLines{limit: 3}
	third.keepIn(record)
	for _, lines := range []*recentLines{second, third} {
		text, start, changed := lines.snapshot()
		assert.Equal(t, "8\n9\nown\n", string(text))
		assert.EqualValues(t, 8*len("0\n"), start)
		assert.Equal(t, at.Add(time.Second).UnixNano(), changed)
	}
}
