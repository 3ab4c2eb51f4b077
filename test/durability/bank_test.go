package durability

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/test/internal/harness"
)

// The bank has a partition of orders for each teller. A teller books its next order in one transaction: a record
// TELLER.ORDER in debits, the same in credits, and a commit of its group. What it means to abort, it marks as void.
const (
	clientTellers = 3
	fileTeller    = clientTellers
)

var books = []string{"debits", "credits"}

// fileTellerScript notes each order whose commit has returned.
const fileTellerScript = `
g=mnt/orders/$1/groups/teller$1
book() {
	{ read -r _ && read -r _ order _; } < $g/offsets && exec 3<> mnt/debits/append.staged 4<> mnt/credits/append.staged &&
		read -r debit <&3 && read -r credit <&4 || return
	((RANDOM % 8)) || { echo void >&3; return; }
	echo $1.$order >&3 && echo $1.$order >&4 && echo $debit $credit $1 $order > $g/commit.staged && echo $order >> booked
}
RANDOM=1
until test -e stop; do book $1 2> /dev/null || :; exec 3>&- 4>&-; sleep 0.005; done`

// teller is a Kafka client. After any error it starts again as a new instance, as an application would.
type teller struct {
	number                 int
	options                []kgo.Opt
	random                 *rand.Rand
	booked                 atomic.Int64 // the orders below this are acknowledged
	zombies, zombieCommits atomic.Int64
}

func (w *teller) group() string { return fmt.Sprint("teller", w.number) }

func (w *teller) run(ctx context.Context, stop *atomic.Bool) {
	var zombie *kgo.Client
	for !stop.Load() && ctx.Err() == nil {
		client, _ := kgo.NewClient(w.options...)
		order, err := w.resume(ctx, client)
		if zombie != nil && err == nil { // it has been fenced, and now wakes up
			w.zombies.Add(1)
			if w.write(ctx, zombie, "void", 0) == nil && zombie.EndTransaction(ctx, kgo.TryCommit) == nil {
				w.zombieCommits.Add(1)
			}
			zombie.Close()
			zombie = nil
		}
		for err == nil && !stop.Load() && client.BeginTransaction() == nil {
			switch fate := w.random.IntN(40); {
			case fate == 0 && zombie == nil:
				if err = w.write(ctx, client, "void", order+1); err == nil {
					zombie, err = client, errors.New("stalled")
				}
			case fate < 8:
				if err = w.write(ctx, client, "void", order+1); err == nil {
					err = client.EndTransaction(ctx, kgo.TryAbort)
				}
			default:
				if err = w.write(ctx, client, fmt.Sprint(w.number, ".", order), order+1); err == nil {
					err = client.EndTransaction(ctx, kgo.TryCommit)
				}
				if err == nil {
					order++
					w.booked.Store(order)
				}
			}
		}
		if client != zombie {
			client.Close()
		}
	}
	if zombie != nil {
		zombie.Close()
	}
}

// resume fences the earlier instances, and returns the next order.
func (w *teller) resume(ctx context.Context, client *kgo.Client) (int64, error) {
	if _, _, err := client.ProducerID(ctx); err != nil {
		return 0, err
	}
	request := &kmsg.OffsetFetchRequest{Group: w.group(), RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{
		{Topic: "orders", Partitions: []int32{int32(w.number)}},
	}}
	response, err := request.RequestWith(ctx, client)
	if err != nil || len(response.Topics) == 0 {
		return 0, errors.Join(err, errors.New("no offset"))
	}
	fetched := response.Topics[0].Partitions[0]
	return max(fetched.Offset, 0), kerr.ErrorForCode(fetched.ErrorCode)
}

func (w *teller) write(ctx context.Context, client *kgo.Client, entry string, next int64) error {
	records := []*kgo.Record{{Topic: books[0], Value: []byte(entry)}, {Topic: books[1], Value: []byte(entry)}}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := &kmsg.AddOffsetsToTxnRequest{TransactionalID: w.group(), ProducerID: id, ProducerEpoch: epoch, Group: w.group()}
	if added, err := add.RequestWith(ctx, client); err != nil || added.ErrorCode != 0 {
		return errors.Join(err, errors.New("the group was not added"))
	}
	commit := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: w.group(), ProducerID: id, ProducerEpoch: epoch, Group: w.group(), Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Partition: int32(w.number), Offset: next, LeaderEpoch: -1},
		}}},
	}
	committed, err := commit.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode)
}

// auditor is a consumer that reads the books all along.
type auditor struct {
	mu      sync.Mutex
	entries map[string][]string
}

func (a *auditor) run(ctx context.Context, client *kgo.Client) {
	for ctx.Err() == nil {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.entries[r.Topic] = append(a.entries[r.Topic], string(r.Value))
		})
	}
}

func (a *auditor) read(book string) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Sorted(slices.Values(a.entries[book]))
}

func TestABankLosesAndTearsNoTransfer(t *testing.T) {
	harness.Long(t)
	box, proxy := harness.New(t), newDelayingProxy(t)
	disk := newImage(t, box, 256)
	m := box.Mount("disk/data", "mnt", "--listen", "0", "--advertise", proxy.Addr().String(),
		"-X", "segment.bytes=16KiB", "-X", "log.cleaner.backoff.ms=100", "-X", "file.delete.delay.ms=2s")
	m.Flags[1] = m.ListenAddress()
	proxy.server.Store(new(m.Flags[1]))
	box.Sh(`mkdir -p mnt/orders/{0..3} mnt/{debits,credits}/{0,1} mnt/orders/groups/teller3; : > booked
for p in {0..3}; do seq 200000 >> mnt/orders/$p/append; done; sync mnt`)

	ctx, cancel := context.WithCancel(t.Context())
	var working, reading sync.WaitGroup
	defer reading.Wait()
	defer working.Wait()
	defer cancel()
	eager := []kgo.Opt{
		kgo.SeedBrokers(proxy.Addr().String()), kgo.MetadataMinAge(10 * time.Millisecond), kgo.RequestRetries(1e6),
		kgo.RetryBackoffFn(func(int) time.Duration { return 5 * time.Millisecond }), kgo.ProducerLinger(0),
	}
	var stop atomic.Bool
	tellers := make([]teller, clientTellers)
	for i := range tellers {
		w := &tellers[i]
		w.number, w.random = i, rand.New(rand.NewPCG(uint64(i), 1))
		w.options = append(slices.Clone(eager), kgo.TransactionalID(w.group()), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		if i == 0 { // the protocol from before KIP-890, which librdkafka speaks
			w.options = append(w.options, kgo.MaxVersions(kversion.V3_5_0()))
		}
		working.Go(func() { w.run(ctx, &stop) })
	}
	files := box.Start(fileTellerScript, fmt.Sprint(fileTeller))
	consumer, err := kgo.NewClient(append(eager, kgo.ConsumeTopics(books...), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	require.NoError(t, err)
	defer consumer.Close()
	fetched := auditor{entries: map[string][]string{}}
	reading.Go(func() { fetched.run(ctx, consumer) })

	progress := func() (booked []int64) {
		for i := range tellers {
			booked = append(booked, tellers[i].booked.Load())
		}
		last, _ := strconv.ParseInt(strings.TrimSpace(box.Sh(`tail -n 1 booked`)), 10, 64)
		return append(booked, last+1)
	}
	shown, random := map[string]string{}, rand.New(rand.NewPCG(7, 7))
	for round := range quickOrSoak(12, 300) {
		before := progress()
		harness.Eventually(t, "every teller to go on", func() bool {
			for i, booked := range progress() {
				if booked < before[i]+5 {
					return false
				}
			}
			return true
		})
		for _, log := range []string{"debits/0", "debits/1", "credits/0", "credits/1"} {
			text := box.ReadFile("mnt/" + log + "/log")
			require.True(t, strings.HasPrefix(text, shown[log]), "%s has changed what it showed, in round %d", log, round)
			shown[log] = text
		}
		switch random.IntN(6) {
		case 0:
			m.Reload()
		case 1, 2:
			m.Crash()
		default:
			disk.cutUnder(m)
			m.Start()
		}
	}
	stop.Store(true)
	box.WriteFile("stop", "")
	require.Zero(t, files.Wait().Code, files.Stderr())
	working.Wait()
	box.Sh(`for book in debits credits; do echo abort > mnt/$book/ctl; done`) // what the last zombies have left open

	var want []string
	for i, booked := range progress() {
		next, err := strconv.ParseInt(strings.TrimSpace(box.Sh(`jq .next_offset mnt/orders/$1/groups/teller$1/offsets.jsonl`, fmt.Sprint(i))), 10, 64)
		require.NoError(t, err)
		require.Contains(t, []int64{booked, booked + 1}, next, "the group of teller %d", i)
		for order := range next {
			want = append(want, fmt.Sprint(i, ".", order))
		}
	}
	slices.Sort(want)
	for _, book := range books {
		require.Equal(t, want, slices.Sorted(strings.FieldsSeq(box.ReadFile("mnt/"+book+"/log"))), book)
		harness.Eventually(t, "the consumer to reach the end", func() bool { return len(fetched.read(book)) >= len(want) })
		require.Equal(t, want, fetched.read(book), book)
	}
	var zombies int64
	for i := range tellers {
		zombies += tellers[i].zombies.Load()
		assert.Zero(t, tellers[i].zombieCommits.Load())
	}
	assert.Positive(t, zombies)
	assert.Positive(t, proxy.delayed.Load())
	t.Logf("%d transfers, %d zombies, %d delayed requests", len(want), zombies, proxy.delayed.Load())

	cancel()
	box.Sh(`for book in debits credits; do echo clean > mnt/$book/ctl; done`)
	m.Stop()
	assert.Empty(t, box.Sh(`topicfs check disk/data > /dev/null; grep -l void disk/data/*/*.log || :`))
}
