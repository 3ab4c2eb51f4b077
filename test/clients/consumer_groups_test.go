package clients

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
)

// careful is a member that commits all that it has been given before it gives up a partition.
type careful struct {
	client *kgo.Client
	cancel context.CancelFunc
	done   sync.WaitGroup
}

func (b *broker) startCareful(seen *consumption, options ...kgo.Opt) *careful {
	ctx, cancel := context.WithCancel(b.t.Context())
	m := &careful{cancel: cancel, client: b.client(append(options, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.HeartbeatInterval(100*time.Millisecond), kgo.AutoCommitInterval(100*time.Millisecond), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, _ map[string][]int32) {
			_ = client.CommitUncommittedOffsets(ctx)
		}))...)}
	m.done.Go(func() {
		for ctx.Err() == nil {
			seen.note(m.client.PollFetches(ctx).Records())
			m.client.AllowRebalance()
		}
	})
	b.t.Cleanup(m.stop)
	return m
}

func (m *careful) stop() {
	m.cancel()
	m.done.Wait()
	m.client.Close()
}

func TestAGroupChangesItsProtocolWhileItRuns(t *testing.T) {
	t.Parallel()
	for name, balancer := range map[string]kgo.GroupBalancer{"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := mount(t, "-X", fmt.Sprint("num.partitions=", partitions), "-X", "group.consumer.heartbeat.interval.ms=100")
			b.Sh(`mkdir mnt/t`)
			seen, written := &consumption{}, 0
			classic, modern := []kgo.Opt{kgo.Balancers(balancer)}, []kgo.Opt{kgo.ServerSideBalancer()}
			members := []*careful{b.startCareful(seen, classic...), b.startCareful(seen, classic...), b.startCareful(seen, classic...)}
			settle := func() {
				harness.Eventually(t, "three members to share the partitions", func() bool {
					b.Sh(`for p in mnt/t/[0-9]; do seq $1 $2 >> $p/append; done`, fmt.Sprint(written), fmt.Sprint(written+9))
					written += 10
					listed := b.Try(`cat mnt/.topicfs/groups/g/members`).Stdout
					return strings.Count(listed, "Stable") == 3 && strings.Count(listed, " t:") == 3
				})
				harness.Eventually(t, "all to be read", func() bool { return seen.count.Load() == int64(partitions*written) })
			}
			settle()
			for _, options := range [][]kgo.Opt{modern, classic} {
				for i, old := range members {
					old.stop()
					members[i] = b.startCareful(seen, options...)
					settle()
				}
			}
			for _, m := range members {
				m.stop()
			}
			assert.Empty(t, seen.faults)
			assert.Zero(t, seen.repeated)
			assert.Empty(t, b.Sh(`cat mnt/t/groups/g/pending mnt/.topicfs/errors`))
		})
	}
}
