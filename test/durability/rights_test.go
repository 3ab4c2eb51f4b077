package durability

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// Owners and modes that were once stored must hold for good. If this fails, mend the code and not the fixture.
func TestStoredRightsHold(t *testing.T) {
	t.Parallel()
	box := harness.New(t)
	require.NoError(t, os.CopyFS(box.Path("data"), os.DirFS("testdata/rights")))
	box.Sh(`topicfs check data`)
	for _, flags := range [][]string{{"--read-only"}, nil} {
		m := box.Mount("data", "mnt", flags...)
		require.Equal(t, "620 1001:2001\n644 0:2003\n0 0:0\n755 1002:0\n755 0:0\n",
			box.Sh(`cd mnt/t; stat -c '%a %u:%g' append config ctl groups/g groups/h`))
		m.Stop()
	}
}
