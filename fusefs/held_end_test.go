package fusefs

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/internal/base/savestate"
)

func TestAnEndIsHeldUntilItsEndOfFile(t *testing.T) {
	// In the steps, f and l are READs of the first and the last page, c is a call that asks for the size, and r is that call sent again.
	for steps, held := range map[string]bool{
		"cccc":     true,  // nothing has been read
		"flclc":    true,  // the last bytes, and now the end of file
		"flclcc":   false, // the read after that
		"flc":      true,  // the last read fitted exactly, so this is the end of file
		"flcc":     false,
		"fcclc":    true, // an lseek early on, as grep makes
		"fcclcc":   false,
		"flcrlcrr": true,
		"fcccc":    false, // it has skipped to the end
		"fclclclc": false, // it reads the last bytes over and over
	} {
		end, request := heldEnd{size: 10000}, uint64(0)
		for _, step := range steps {
			switch step {
			case 'f':
				end.noteFill(0, 4096)
			case 'l':
				end.noteFill(8192, 4096)
			case 'c':
				request++
				end.noteCall(request)
			case 'r':
				end.noteCall(request)
			}
			// A successor may take over at any step.
			var saved savestate.Encoder
			end.fields(saved.Codec())
			end = heldEnd{}
			end.fields(new(savestate.Decoder(saved)).Codec())
		}
		assert.Equal(t, held, end.size > 0, steps)
	}
}

func TestANodeIsNotReservedWhileAnOpenCouldNotBeSentElsewhere(t *testing.T) {
	var n node
	n.opens.Add(1)
	assert.True(t, n.sole.admit(walker{thread: 7, lastTry: true}))
	assert.True(t, n.sole.admit(walker{thread: 8}))
	assert.True(t, n.sole.endWalk(7))
	assert.False(t, n.reserve(1, 1))

	assert.False(t, n.sole.noteOpen(7))
	assert.True(t, n.reserve(1, 1))
	assert.False(t, n.sole.admit(walker{thread: 9, lastTry: true}))
	assert.True(t, n.sole.endWalk(8), "its stat began before the reservation")
	assert.False(t, n.sole.endWalk(8), "this one is an fstat")
}

func TestAVersion1StateLeavesGrowingViewsUncached(t *testing.T) {
	state := stateOfVersion1(t)
	var mount savedMount
	assert.NoError(t, mount.load(state.Record(savestate.Mount, 0)))
	assert.False(t, mount.keepsPages)
}
