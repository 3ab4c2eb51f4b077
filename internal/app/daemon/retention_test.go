package daemon

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/settings"
)

func TestDescribeRetention(t *testing.T) {
	for overrides, want := range map[string]string{
		"":                                      "kept for good",
		"log.retention.hours=168":               "deleted after 7d",
		"retention.ms=90m retention.bytes=2GiB": "deleted after 90m or beyond 2GiB in a partition",
		"retention.ms=-1":                       "kept for good",
		"retention.ms=0":                        "deleted after 0ms",
		"cleanup.policy=compact":                "compacted to each key's latest value",
		"cleanup.policy=compact,delete retention.ms=7d":   "compacted to each key's latest value and deleted after 7d",
		"cleanup.policy=compact log.cleaner.enable=false": "kept for good",
	} {
		mount, _, err := settings.Parse(nil, strings.Fields(overrides))
		require.NoError(t, err)
		topic, err := mount.Topic(nil)
		require.NoError(t, err)
		assert.Equal(t, "records are "+want, describeRetention(topic, mount.CleanerEnable))
	}
}
