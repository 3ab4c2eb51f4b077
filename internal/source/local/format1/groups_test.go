package format1

import (
	"os"
	"testing"

	"topicfs/internal/source"

	"github.com/stretchr/testify/require"
)

func FuzzGroupFiles(f *testing.F) {
	for _, suffix := range []string{groupSuffix, metadataSuffix} {
		content, err := os.ReadFile("../../../../test/durability/testdata/format-1-killed/data/orders-0/topicfs/billing" + suffix)
		require.NoError(f, err)
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		offsets, whole := decodeOffsets(content)
		require.Equal(t, whole, len(offsets) > 0)
		for partition, text := range decodeMetadata(content, []int64{3, 7}) {
			require.Less(t, partition, 2)
			require.Contains(t, string(content), text)
		}
	})
}

func TestATextMayStartWithALeaderEpoch(t *testing.T) {
	require.Equal(t, source.Commit{Metadata: "m", LeaderEpoch: new(int32(7))}, withText(source.Commit{}, "\xff\x00\x00\x00\x07m"))
	require.Equal(t, source.Commit{Metadata: "\xffm"}, withText(source.Commit{}, "\xff\xff\xff\xff\xff\xffm"))
}
