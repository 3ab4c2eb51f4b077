package disk

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAListingHoldsOnceItsTickHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		whole := time.Now()
		fine := whole.Add(1)
		ofWhole, ofFine := Listed{}.Next(whole), Listed{}.Next(fine)
		time.Sleep(2 * fineTick)
		assert.False(t, ofFine.Covers(fine), "it was made within the tick")

		ofWhole, ofFine = ofWhole.Next(whole), ofFine.Next(fine)
		assert.True(t, ofFine.Covers(fine))
		assert.False(t, ofWhole.Covers(whole))
		assert.False(t, ofFine.Covers(fine.Add(1)))
		assert.False(t, ofFine.Next(fine.Add(1)).Covers(fine.Add(1)), "a new mtime has a tick of its own")

		time.Sleep(coarseTick)
		assert.False(t, ofFine.Covers(fine), "one more listing is due")
		assert.True(t, ofFine.Next(fine).Covers(fine))
		assert.True(t, ofWhole.Next(whole).Covers(whole))
	})
}
