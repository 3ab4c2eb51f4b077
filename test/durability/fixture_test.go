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
