package kafka

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
)

// Client returns a client of the cluster that lasts until the end of the test. It is much quicker
// than a Java tool wherever the point is not what Kafka's own client does.
func (c *Cluster) Client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(c.Address, ",")...))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// Empty deletes every topic and group, so that the next test finds the cluster as new.
func (c *Cluster) Empty(t testing.TB) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()

	harness.Eventually(t, "the cluster to be empty", func() bool {
		admin := kadm.NewClient(c.Client(t)) // A new client has no cached list of topics.
		defer admin.Close()
		groups, err := admin.ListGroups(ctx)
		require.NoError(t, err)
		_, err = admin.DeleteGroups(ctx, groups.Groups()...)
		require.NoError(t, err)
		topics, err := admin.ListTopics(ctx)
		require.NoError(t, err)
		delete(topics, "__remote_log_metadata") // It belongs to tiered storage, and is not marked as internal.
		_, err = admin.DeleteTopics(ctx, topics.Names()...)
		require.NoError(t, err)
		return len(groups) == 0 && len(topics) == 0
	})
}
