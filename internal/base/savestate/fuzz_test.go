package savestate

import (
	"encoding/binary"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/ipc"
)

// A state is either refused as a whole, or each of its records can be read and extended without a panic,
// and then replaced. Records have no checksum, so what a damaged one says is not checked.
func FuzzState(f *testing.F) {
	state, err := NewState(nil)
	require.NoError(f, err)
	seed := sample{name: "n", numbers: []uint32{1, 2}, err: fault.Stale.Errorf("gone")}
	record := state.Record(Handle, 1)
	record.Encode(seed.fields, []byte("some data"))
	record.Encode(seed.fields, []byte("other data"))
	record.Extend(6, 4, []byte("data"), []byte("!"))
	valid := []byte(state.mapped[:state.header.end.Load()])
	f.Add(slices.Clone(valid))
	damage := func(at uintptr, value uint64) {
		damaged := slices.Clone(valid)
		binary.NativeEndian.PutUint64(damaged[at:], value)
		f.Add(damaged)
	}
	live := uintptr(len(valid) - len(record.live))
	damage(unsafe.Offsetof(fileHeader{}.end), 1<<63)
	damage(live+unsafe.Offsetof(blockHeader{}.used), 1<<63)
	damage(live+unsafe.Offsetof(blockHeader{}.used), 1)

	f.Fuzz(func(t *testing.T, content []byte) {
		file, err := ipc.NewMemoryFile("fuzzed")
		require.NoError(t, err)
		defer file.Close()
		_, err = file.Write(content)
		require.NoError(t, err)
		require.NoError(t, file.Truncate(int64(8*len(content)+initialBytes))) // so that it need not grow, and be mapped again
		state, err := OpenState(file, func(error) {})
		if err != nil {
			return
		}
		first := state.mapped
		defer first.Unmap() //nolint:errcheck // it only keeps a long run from using up its mappings
		state.Record(Node, 1).Encode(seed.fields)
		for _, records := range state.found {
			for _, record := range records {
				var fields sample
				data, found := record.Decode(fields.fields)
				require.True(t, found)
				record.Fields()
				record.Extend(0, len(data), data, []byte("more"))
				record.Encode(seed.fields, data)
				again, _ := record.Decode(fields.fields)
				require.Equal(t, string(data), string(again))
				require.Equal(t, seed.numbers, fields.numbers)
			}
		}
	})
}
