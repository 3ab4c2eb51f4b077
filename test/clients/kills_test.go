package clients

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
)

const partitions = 6

// consumption is what a group's members have been given.
type consumption struct {
	mu       sync.Mutex
	reached  [partitions]int64
	faults   []string
	repeated int
	count    atomic.Int64
}

// note allows that after a rebalance a member is given again what was not committed, but not that it skips ahead.
func (c *consumption) note(records []*kgo.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range records {
		if string(r.Value) != strconv.FormatInt(r.Offset, 10) || r.Offset > c.reached[r.Partition] {
			c.faults = append(c.faults, fmt.Sprintf("partition %d has %s at %d, after %d", r.Partition, r.Value, r.Offset, c.reached[r.Partition]))
		}
		if r.Offset >= c.reached[r.Partition] {
			c.reached[r.Partition] = r.Offset + 1
			c.count.Add(1)
		} else {
			c.repeated++
		}
	}
}

func TestKillsUnderAProducerAndAGroup(t *testing.T) {
	harness.Long(t)
	t.Run("classic", func(t *testing.T) { killUnderAGroup(t) })
	t.Run("consumer", func(t *testing.T) {
		assert.Zero(t, killUnderAGroup(t, kgo.ServerSideBalancer()), "records that were read twice")
	})
}

// killUnderAGroup sends each partition the numbers from 0 up. So if no record is lost,
// repeated or reordered, each one's value is its offset.
func killUnderAGroup(t *testing.T, protocol ...kgo.Opt) (repeated int) {
	const kills = 100
	b := serve(t, "-X", fmt.Sprint("num.partitions=", partitions), "-X", "segment.bytes=256KiB", "-X", "group.consumer.heartbeat.interval.ms=20")
	ctx := t.Context()
	eager := []kgo.Opt{
		kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(10 * time.Millisecond), kgo.RequestRetries(1e6),
		kgo.RetryBackoffFn(func(int) time.Duration { return 5 * time.Millisecond }),
	}

	var sent [partitions]int64
	var acknowledged, misplaced atomic.Int64
	producer := b.client(append(eager, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(100))...)
	producing, stopProducing := context.WithCancel(ctx)
	defer stopProducing()
	var produced sync.WaitGroup
	produced.Go(func() {
		for i := 0; producing.Err() == nil && i < 10_000_000; i++ {
			partition := i % partitions
			number := sent[partition]
			sent[partition]++
			producer.Produce(ctx, &kgo.Record{Topic: "t", Partition: int32(partition), Value: strconv.AppendInt(nil, number, 10)}, func(r *kgo.Record, err error) {
				if acknowledged.Add(1); err != nil || r.Offset != number {
					misplaced.Add(1)
				}
			})
			if i%60 == 0 {
				time.Sleep(time.Millisecond)
			}
		}
	})

	var seen consumption
	join := func() *careful { return b.startCareful(&seen, slices.Concat(eager, protocol)...) }
	group := []*careful{join(), join(), join()}

	random := rand.New(rand.NewPCG(1, 2))
	for i := range kills {
		wasAcknowledged, wasConsumed := acknowledged.Load(), seen.count.Load()
		harness.Eventually(t, "the producer, and now and then the group, to go on", func() bool {
			return acknowledged.Load() > wasAcknowledged+200 && (i%10 != 0 || seen.count.Load() > wasConsumed+200)
		})
		if i%10 == 5 { // so that the next few kills fall into a rebalance
			group[i%len(group)].stop()
			group[i%len(group)] = join()
		}
		time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
		b.killServer()
	}
	stopProducing()
	produced.Wait()
	harness.Eventually(t, "every record to be acknowledged and consumed", func() bool {
		seen.mu.Lock()
		defer seen.mu.Unlock()
		return producer.BufferedProduceRecords() == 0 && (seen.reached == sent || seen.faults != nil || misplaced.Load() > 0)
	})
	for _, member := range group {
		member.stop()
	}
	assert.Zero(t, misplaced.Load(), "records that failed, or were acknowledged at another offset")
	assert.Empty(t, seen.faults[:min(len(seen.faults), 10)])
	assert.Equal(t, kills, strings.Count(b.served.Stderr(), "a new one takes over"))
	for partition, count := range sent {
		b.Sh(`topicfs cat data t/$1/log | cmp - <(seq 0 $2)`, fmt.Sprint(partition), fmt.Sprint(count-1))
	}
	t.Logf("%d records", acknowledged.Load())
	return seen.repeated
}

// servers returns the daemon's children.
func (b *broker) servers() []string {
	return strings.Fields(b.Try(`cat /proc/$1/task/*/children`, strconv.Itoa(b.served.PID())).Stdout)
}

// killServer returns once the keeper has seen the server go.
func (b *broker) killServer() {
	servers := b.servers()
	require.Len(b.t, servers, 1)
	pid, err := strconv.Atoi(servers[0])
	require.NoError(b.t, err)
	require.NoError(b.t, syscall.Kill(pid, syscall.SIGKILL))
	harness.Eventually(b.t, "the server to be reaped", func() bool { return syscall.Kill(pid, 0) != nil })
}
