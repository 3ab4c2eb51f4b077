package retention

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTrimLeavesDeletedRecordsInNoFile(t *testing.T) {
	padding := strings.Repeat(".", 9000) // so that a batch is full, and would be copied whole
	for name, batches := range map[string][][]string{
		"inside a batch":      {{"a=SECRET", "b=SECRET", "c=kept"}},
		"inside a full batch": {{"a=SECRET", "b=SECRET", "c=kept" + padding}},
		"between batches":     {{"a=SECRET"}, {"b=SECRET" + padding}, {"c=kept" + padding}, {"d=kept"}},
	} {
		for _, closed := range []bool{true, false} {
			r := newFixture(t)
			for _, records := range batches {
				r.write(records...)
			}
			if closed {
				require.NoError(t, r.Roll())
			}
			require.NoError(t, r.DeleteBefore(2))
			want := r.records()

			require.Equal(t, 1, r.trim().Retired, name)
			require.Zero(t, r.trim(), name)
			require.NoError(t, r.Purge(r.now))
			for path, content := range r.disk.Files() {
				require.NotContains(t, string(content), "SECRET", "%s: %s", name, path)
			}
			r.restart()
			require.Equal(t, want, r.records(), name)
		}
	}
}
