package local

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/source"
)

// served returns a folder with one topic, which clients have seen.
func served(t *testing.T, fsys disk.FS) *fixture {
	r := newFixture(t, fsys)
	r.create("t")
	_, err := r.ClusterID()
	require.NoError(t, err)
	return r
}

func TestAConsumerLearnsExactlyWhatItHasToReadAgain(t *testing.T) {
	// consumer has read a whole log, and then slept.
	type consumer struct {
		epoch int32
		read  map[int64]string
	}
	losses := 0
	for seed := range uint64(20) {
		random, fsys := rand.New(rand.NewPCG(seed, 0)), disktest.New()
		r := served(t, fsys)
		var consumers []consumer
		for round := range maxEpochEnds {
			p := r.topic("t").parts()[0]
			for i := range random.IntN(4) {
				first := r.tryAppend(r.topic("t"), 0, fmt.Sprintf("k=%d.%d", round, i)).FirstOffset
				scanner, err := p.Stream(t.Context(), first, nil)
				require.NoError(t, err)
				b, err := scanner.Next(t.Context(), source.NoEnd)
				require.NoError(t, err)
				require.Equal(t, r.LeaderEpoch(), b.LeaderEpoch())
				scanner.Close()
				consumers = append(consumers, consumer{r.LeaderEpoch(), r.read(r.topic("t"), 0)})
				if random.IntN(4) == 0 {
					require.NoError(t, p.Sync(t.Context()))
				}
			}
			now := r.read(r.topic("t"), 0)
			for _, c := range consumers {
				kept := int64(0)
				for c.read[kept] != "" && c.read[kept] == now[kept] {
					kept++
				}
				end, err := p.EndOfEpoch(c.epoch)
				require.NoError(t, err)
				require.Equal(t, kept, min(end, int64(len(c.read))), "seed %d, round %d", seed, round)
				losses += len(c.read) - int(kept)
			}

			want := r.LeaderEpoch() + 1
			switch random.IntN(3) {
			case 0:
				fsys = fsys.Killed()
			case 1:
				fsys = fsys.PowerCut(random.Uint64())
			default:
				require.NoError(t, r.Close())
				want--
			}
			// A command that does no cleaning opens its logs later than a mount does.
			var err error
			r, err = tryRig(t, dataDir, Options{Disk: fsys, Settings: mountSettings(t), NoCleaning: random.IntN(2) == 0})
			require.NoError(t, err)
			opened := r
			t.Cleanup(func() { _ = opened.Close() })
			require.Equal(t, want, r.LeaderEpoch())
		}
	}
	assert.Positive(t, losses)
}

func TestAFolderThatNoClientHasSeenKeepsNoEpochs(t *testing.T) {
	fsys := disktest.New()
	newFixture(t, fsys).create("t")
	r := newFixture(t, fsys.Killed())
	assert.Zero(t, r.LeaderEpoch())
	require.NoError(t, r.Close())
	assert.NotSubset(t, r.rootNames(), []string{epochsName})
	assert.NotSubset(t, r.rootNames(), []string{cleanName})
}

func TestTheEpochRisesOnAFullDisk(t *testing.T) {
	fsys := disktest.New()
	served(t, fsys)
	fsys = fsys.Killed()
	fsys.SetCapacity(fsys.UsedBytes())
	assert.EqualValues(t, 1, newFixture(t, fsys).LeaderEpoch())
}

func TestTheEpochNeverFallsWithItsFile(t *testing.T) {
	fsys := disktest.New()
	require.NoError(t, served(t, fsys).Close())
	require.NoError(t, disk.WriteAtomic(fsys, dataDir+"/"+epochsName, []byte("damaged")))
	r := newFixture(t, fsys)
	assert.Greater(t, r.LeaderEpoch(), int32(1_000_000))
	assert.Contains(t, r.reports.String(), "goes on from the time of day")
}

func TestStoredEpochsAreRead(t *testing.T) {
	fsys := disktest.New()
	r := served(t, fsys)
	r.append(r.topic("t"), 0, "a", "b", "c", "d", "e", "f")
	require.NoError(t, r.topic("t").change(func(m *metadata) error {
		m.ID = "000102030405060708090a0b0c0d0e0f"
		return nil
	}))
	require.NoError(t, r.Close())
	stored, err := os.ReadFile("testdata/epochs-1")
	require.NoError(t, err)
	require.NoError(t, disk.WriteAtomic(fsys, dataDir+"/"+epochsName, stored))

	r = newFixture(t, fsys)
	assert.EqualValues(t, 3, r.LeaderEpoch())
	for epoch, want := range []int64{2, 5, 5, 6} {
		end, err := r.topic("t").parts()[0].EndOfEpoch(int32(epoch))
		require.NoError(t, err)
		assert.Equal(t, want, end, "epoch %d", epoch)
	}
}
