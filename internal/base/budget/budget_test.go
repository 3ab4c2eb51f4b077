package budget

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
)

const mebibyte = 1 << 20

func roomyPool() *Pool { return (&ledger{common: Total}).pool("all", 0, Total) }

// fill takes all that an account may, and returns how many MiB that is.
func fill(a Account) (taken int) {
	for a.Take(mebibyte) == nil {
		taken++
	}
	return taken
}

func TestEachUserGetsHalfOfWhatOthersLeave(t *testing.T) {
	b := New(roomyPool(), 256*mebibyte, "lines", "end them")
	assert.Equal(t, 128, fill(b.For(1, false)))
	assert.Equal(t, 64, fill(b.For(2, false)))
	assert.Equal(t, 64, fill(b.For(0, true)))
	assert.Less(t, b.For(1, false).Room(), 1)
	require.ErrorIs(t, b.For(1, false).Take(1), fault.OverLimit)
	require.NoError(t, b.For(1, false).Take(-mebibyte), "giving back is never refused")

	for user := range uint32(100) {
		fill(b.For(10+user, false))
	}
	assert.EqualValues(t, 256*mebibyte+spareBytes, b.Held(), "modest users go on, up to a limit too")
}

func TestAShareShrinksAsOtherPoolsFill(t *testing.T) {
	mine, other := twoPools()
	b := New(mine, 256*mebibyte, "lines", "end them")
	other.Force(150 * mebibyte)
	assert.Equal(t, 50, fill(b.For(0, true)))
	assert.Zero(t, other.Room())
}

func TestAClaimFollowsWhatIsHeld(t *testing.T) {
	b := New(roomyPool(), 8*mebibyte, "lines", "end them")
	c := Claim{Account: b.For(1, true)}
	require.NoError(t, c.Set(Small))
	assert.Zero(t, b.Held())
	require.NoError(t, c.Set(8*mebibyte))
	require.Error(t, c.Set(9*mebibyte))
	assert.EqualValues(t, 8*mebibyte, b.Held())
	c.Force(9 * mebibyte)
	c.Release()
	assert.Zero(t, b.Held())
	assert.Empty(t, b.byUser)
}
