package fusefs

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestMissesAreReportedOnceAndHintsAreCapped(t *testing.T) {
	var m misses
	now := time.Unix(1e9, 0)
	hints := func(user uint32, at time.Time) (reported int) {
		for i := range 1000 {
			if m.shouldReport(missedPath{user, 1, strconv.Itoa(i / 10)}, true, at) {
				reported++
			}
		}
		return reported
	}
	assert.Equal(t, maxHints, hints(1, now))
	assert.Zero(t, hints(1, now.Add(hintGap-1)))
	assert.Equal(t, maxHints, hints(2, now), "another user")
	assert.Equal(t, maxHints, hints(1, now.Add(hintGap)))

	for i := range 3 * maxMisses {
		assert.True(t, m.shouldReport(missedPath{1, 1, "damaged" + strconv.Itoa(i)}, false, now), "other failures are not capped")
	}
	assert.LessOrEqual(t, len(m.counts), maxMisses+1)
}
