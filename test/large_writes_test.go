package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// A large write is stored in steps, so a crash may find some of them done.
func TestLargeWritesAreStoredOnceThroughReloadsAndCrashes(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "resend")
	t.Parallel()
	for name, c := range map[string]struct{ config, file, pattern, order string }{
		"lines":  {"retention.ms=-1", "append", `%s\n`, "cat"},
		"zstd":   {"compression.type=zstd", "append", `%s\n`, "cat"},
		"keyed":  {"partitions=4", "append.kv", `%s\t%s\n`, "sort"},
		"object": {"retention.ms=-1", "append.jsonl", `{\n"value":"%s"\n}\n`, "cat"},
	} {
		t.Run(name, func(t *testing.T) {
			box, mount := harness.MountWithTopic(t, "-X", "segment.bytes=4MiB")
			box.Sh(`echo $1 > mnt/t/config; seq -f %099.0f 30000 > values; awk -v f="$2" '{printf f, $0, $0}' values > in`, c.config, c.pattern)
			writer := box.Start(`for ((n = 0; n < 300; n++)); do [ -e stop ] || { cat in; echo >> rounds; }; done >> mnt/t/$1`, c.file)
			size := func() string { return box.Sh(`stat -c %s mnt/t/0/log`) }
			for _, takeOver := range slices.Repeat([]func(){mount.Crash, mount.Reload}, 3) {
				before := size()
				harness.Eventually(t, "more records", func() bool { return size() != before || !writer.Running() })
				takeOver()
			}
			box.WriteFile("stop", "")
			result := writer.Wait()
			require.Zero(t, result.Code, result.Stderr)

			sums := strings.Fields(box.Sh(`export LC_ALL=C
				while read; do cat values; done < rounds | $1 | cksum; $1 mnt/t/log | cksum`, c.order))
			assert.Equal(t, sums[:2], sums[2:])
		})
	}
}
