package savestate

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type sample struct {
	small   int32
	large   uint64
	set     bool
	name    string
	raw     []byte
	numbers []uint32
	err     error
}

func (s *sample) fields(c Codec) {
	Int(c, &s.small)
	Int(c, &s.large)
	c.Bool(&s.set)
	c.Text(&s.name)
	c.Bytes(&s.raw)
	for i := range Len(c, &s.numbers) {
		Int(c, &s.numbers[i])
	}
	c.Error(&s.err)
}

func TestOneFunctionWritesAndReadsARecord(t *testing.T) {
	state, err := NewState(nil)
	require.NoError(t, err)
	want := sample{small: -7, large: math.MaxUint64, set: true, name: "n", raw: []byte{0, 1}, numbers: []uint32{math.MaxUint32, 2}}
	record := state.Record(Handle, 1)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		onStack := want
		record.Encode(onStack.fields, want.raw)
	}))

	var got sample
	data, found := successor(t, state).Record(Handle, 1).Decode(got.fields)
	assert.True(t, found)
	assert.Equal(t, want, got)
	assert.Equal(t, want.raw, data)
	_, found = state.Record(Handle, 2).Decode(got.fields)
	assert.False(t, found)
	assert.Equal(t, want, got)
}
