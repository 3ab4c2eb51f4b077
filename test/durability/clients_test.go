package durability

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
)

// values collects what a client has been told, from any goroutine.
type values struct {
	mu       sync.Mutex
	byOffset map[int64]string
	count    int
}

func (v *values) note(r *kgo.Record) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.byOffset[r.Offset] = string(r.Value)
	v.count++
}

func (v *values) has(offset int, value string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.byOffset[int64(offset)] == value
}

func (v *values) noted() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.count
}

// TestPowerCutsUnderKafkasClients has a producer and a consumer that outlive each cut, as on other machines.
func TestPowerCutsUnderKafkasClients(t *testing.T) {
	box := harness.New(t)
	disk := newImage(t, box, 256)
	m := box.Mount("disk/data", "mnt", "--listen", "0", "-X", "segment.bytes=64KiB")
	address := m.ListenAddress()
	m.Flags[1] = address
	box.Sh(`mkdir mnt/acked mnt/unsynced`)

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	client := func(options ...kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(append(options, kgo.SeedBrokers(address), kgo.MetadataMinAge(10*time.Millisecond),
			kgo.RequestRetries(1e6), kgo.RetryBackoffFn(func(int) time.Duration { return 5 * time.Millisecond }))...)
		require.NoError(t, err)
		t.Cleanup(client.Close)
		return client
	}
	acknowledged, consumed := values{byOffset: map[int64]string{}}, values{byOffset: map[int64]string{}}
	producer := client(kgo.DefaultProduceTopic("acked"), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(100))
	producing, stopProducing := context.WithCancel(ctx)
	defer stopProducing()
	sent := make(chan int, 1)
	running.Go(func() {
		i := 0
		for ; producing.Err() == nil && i < 20_000_000; i++ {
			producer.Produce(ctx, kgo.StringRecord(fmt.Sprint(i)), func(r *kgo.Record, err error) {
				if err == nil {
					acknowledged.note(r)
				}
			})
			if i%20 == 0 {
				time.Sleep(time.Millisecond)
			}
		}
		sent <- i
	})
	consumer := client(kgo.ConsumeTopics("unsynced"))
	running.Go(func() {
		for ctx.Err() == nil {
			consumer.PollFetches(ctx).EachRecord(consumed.note)
		}
	})
	logOf := func(topic string) []string { return strings.Fields(box.ReadFile("mnt/" + topic + "/0/log")) }
	hasAll := func(v *values, log []string) bool {
		for offset, value := range log {
			if !v.has(offset, value) {
				return false
			}
		}
		return true
	}

	lossy := 0
	for round := range quickOrSoak(4, 100) {
		// Each round writes more than the last, so that the log's end alone shows no loss.
		box.Sh(`seq -f "$1.%g" "$2" >> mnt/unsynced/append`, fmt.Sprint(round), fmt.Sprint(10*(round+1)))
		before, wasAcknowledged := logOf("unsynced"), acknowledged.noted()
		harness.Eventually(t, "the consumer to have every record, and the producer to go on", func() bool {
			return hasAll(&consumed, before) && acknowledged.noted() > wasAcknowledged+500
		})
		disk.cutUnder(m)

		// The clients find the server again only once new records have taken the lost offsets.
		withoutClients := box.Mount("disk/data", "mnt")
		if !slices.Equal(before, logOf("unsynced")) {
			lossy++
		}
		box.Sh(`seq -f "after.$1.%g" "$2" >> mnt/unsynced/append`, fmt.Sprint(round), fmt.Sprint(10*(round+2)))
		withoutClients.Stop()
		m.Start()
	}
	require.Positive(t, lossy, "no cut lost an unsynced record, so the cuts prove nothing")

	stopProducing()
	count, unsynced := <-sent, logOf("unsynced")
	harness.Eventually(t, "the clients to finish", func() bool { return acknowledged.noted() == count && hasAll(&consumed, unsynced) })
	stored := logOf("acked")
	require.Equal(t, count, len(stored)) //nolint:testifylint // Len would print them all
	require.True(t, hasAll(&acknowledged, stored), "a record is not where it was acknowledged")
	t.Logf("%d records acknowledged; %d cuts lost records that the consumer had read", count, lossy)
}
