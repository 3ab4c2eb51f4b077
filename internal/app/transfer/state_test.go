package transfer

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// The fixture is the state of a copy to a cluster, of a log whose offsets 2 to 4 held "c", "d" and "e".
func TestAStoredCheckpointIsStillRead(t *testing.T) {
	const dir = "testdata/checkpoint-1"
	loaded, err := loadState(disk.OS{}, dir, func(err error) { t.Error(err) })
	require.NoError(t, err)
	at, last := loaded.Positions[0], batch.Record{Timestamp: 1_700_000_000_000, Key: []byte("k"), Value: []byte("e")}
	last.Headers.Add([]byte("h"), nil)
	assert.Positive(t, at.ProducerID)
	assert.Equal(t, position{Next: 5, End: 3, Last: 4, Fingerprint: last.Fingerprint(), ProducerID: at.ProducerID}, at)
	assert.Equal(t, map[string]string{"retention.ms": "-1"}, loaded.Config)
	assert.Equal(t, map[string]map[int]int64{"g": {0: 1}}, loaded.Groups)

	offsets, err := offsetFile{disk.OS{}, filepath.Join(dir, "0.offsets")}.open()
	require.NoError(t, err)
	defer offsets.close()
	assert.EqualValues(t, 1, offsets.toDest(3, at))
}

// The fixture is the state of a copy to a cluster, of a compacted log with a record that has no key, and one from the future.
func TestAStoredCheckpointKeepsWhatWasEased(t *testing.T) {
	loaded, err := loadState(disk.OS{}, "testdata/checkpoint-2", func(err error) { t.Error(err) })
	require.NoError(t, err)
	assert.True(t, loaded.Keyless)
	assert.Equal(t, map[string]int64{"message.timestamp.after.max.ms": noLimit}, loaded.Eased)
}

func TestTheOffsetMapLeavesTheSameRecordsPending(t *testing.T) {
	for seed := range uint64(20) {
		random, path := rand.New(rand.NewPCG(seed, 0)), filepath.Join(t.TempDir(), "0.offsets")
		file := offsetFile{disk.OS{}, path}
		var copied []int64 // the source's offset of each of the destination's
		var at position
		for range 4 {
			// A write's runs are stored first, and a kill lets only some of its records follow.
			k, c := clusterTarget{shift: noShift}, newChunk(at)
			var sent []int64
			for range 10 {
				sent = append(sent, c.to.Next+int64(random.IntN(3)*random.IntN(2)))
				k.place(c, sent[len(sent)-1], 1)
			}
			require.NoError(t, file.append(c.runs))
			copied = append(copied, sent[:1+random.IntN(len(sent))]...)
			at = position{Next: copied[len(copied)-1] + 1, End: int64(len(copied))}
		}
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, append(content, make([]byte, random.IntN(40))...), 0o600), "as after a power cut")

		require.NoError(t, file.repair())
		offsets, err := file.open()
		require.NoError(t, err)
		for source := range at.Next + 3 {
			want, isRecord := slices.BinarySearch(copied, source)
			require.EqualValues(t, want, offsets.toDest(source, at), "seed %d, offset %d", seed, source)
			if back, _ := offsets.toSource(int64(want)); isRecord {
				require.Equal(t, source, back, "seed %d", seed)
			}
		}
		offsets.close()
	}
}
