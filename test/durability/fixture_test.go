package durability

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// A folder that a released topicfs wrote must open whole, for good. If this fails,
// mend the code and not the fixture.
func TestFormatOneFolderOpensWhole(t *testing.T) {
	t.Parallel()
	testdata, err := filepath.Abs("testdata")
	require.NoError(t, err)
	box := harness.New(t)
	require.NoError(t, os.CopyFS(box.Path("fixture"), os.DirFS(filepath.Join(testdata, "format-1"))))
	box.Sh(`topicfs check fixture/data`)

	for _, flags := range [][]string{{"--read-only"}, nil} {
		m := box.Mount("fixture/data", "mnt", flags...)
		require.Equal(t, box.ReadFile("fixture/described.txt"), box.Sh(`bash "$1/describe.sh" mnt`, testdata))
		if flags == nil {
			require.Equal(t, "next\n", box.Sh(`echo next >> mnt/orders/0/append; cat mnt/orders/0/offset/60`))
		}
		require.Empty(t, box.Sh(`cat mnt/.topicfs/errors`))
		m.Stop()
	}
}

// The fixture is a copy of two topics, of which one is promoted, with the time index that a range has made.
// Each has a record stamped 2026-01-01 00:00:0N at the offset N, but for the offset 2, whose clock was a day fast.
func TestAStoredCopyKeepsItsPromotionAndItsTimeIndex(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	require.NoError(t, os.CopyFS(box.Path("data"), os.DirFS("testdata/copy-1")))
	box.Sh(`topicfs check data`)
	box.Mount("data", "mnt")
	require.Equal(t, "mnt/waiting/status\n", box.Sh(`grep -l awaits-promote mnt/*/status`))
	require.Equal(t, "1\n3\n", box.Sh(`cat mnt/promoted/time/1767225601000..1767225603500`))
	require.Empty(t, box.Sh(`cat mnt/.topicfs/errors`))
}
