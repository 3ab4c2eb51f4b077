package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// deadBroker is a broker with two log.dirs, as it is about to die.
type deadBroker struct {
	*kafka.Cluster
	disks  string
	source string
}

func TestADeadBrokerIsRescuedWhole(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "kafka", "kcat", "jq")
	b := deadBroker{disks: t.TempDir()}
	b.source = b.disks + "/a," + b.disks + "/b"
	b.Cluster = kafka.Start(t, kafka.Options{Properties: []string{
		"log.dirs=" + b.source, "offsets.topic.num.partitions=3", "metadata.log.max.snapshot.interval.ms=1000",
		"replica.high.watermark.checkpoint.interval.ms=200",
	}})
	box := harness.New(t)
	mount := box.Mount(b.source, "mnt", "--cache-dir", box.Path("cache"))
	assert.Equal(t, "", box.Sh(`ls mnt`), "so all that follows is seen as a running broker writes it")
	b.fill(t, box)
	t.Run("running", func(t *testing.T) { showsGroupsAndConfig(t, mount.Path()) })
	require.Equal(t, "a b c d\n", box.Sh(`xargs < mnt/torn/0/log`))
	held, err := os.Open(mount.Path("torn/0/log"))
	require.NoError(t, err)
	defer held.Close()

	b.Kill(t)
	t.Run("crashed", func(t *testing.T) {
		box := harness.New(t)
		showsGroupsAndConfig(t, box.Mount(b.source, "mnt", "--cache-dir", box.Path("cache")).Path())
		assert.Equal(t, "10 10 10 10 0\n", box.Sh(`jq .high_watermark mnt/orders/status.jsonl | xargs`))
		assert.NotContains(t, box.ReadFile("mnt/.topicfs/errors"), "not here")
		assert.Contains(t, box.Sh(`topicfs check "$1"`, b.source), "no problems")
	})
	t.Run("an open transaction", b.getPastOpenTransaction)
	t.Run("one disk", b.readOneDisk)
	t.Run("snapshots", b.readSnapshots)

	// The last batch loses a byte, as in a power cut, so the broker cuts it off and uses its offset again.
	box.Sh(`truncate -s -1 "$1"/*/torn-0/*.log`, b.disks)
	b.Restart(t)
	box.Sh(`for word in D E F; do echo $word | kcat -P -b "$1" -t torn; done`, b.Address)
	t.Run("truncated and grown again between two looks", func(t *testing.T) {
		_, err := held.Read(make([]byte, 100))
		assert.ErrorContains(t, err, "stale")
		assert.Equal(t, "a b c D E F\n", box.Sh(`xargs < mnt/torn/0/log`))
		assert.Equal(t, "E F\n", box.Sh(`xargs < mnt/torn/0/offset/-2`))
	})
}

func (b deadBroker) fill(t *testing.T, box *harness.Box) {
	ctx, admin := t.Context(), kadm.NewClient(b.Client(t))
	for name, partitions := range map[string]int32{"orders": 4, "ledger": 1, "torn": 1} {
		_, err := admin.CreateTopic(ctx, partitions, 1, map[string]*string{"retention.ms": new("1234567890"), "segment.ms": new("999999999")}, name)
		require.NoError(t, err)
	}
	_, err := admin.UpdatePartitions(ctx, 5, "orders")
	require.NoError(t, err)
	_, err = admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: "segment.ms"}, {Name: "max.message.bytes", Value: new("54321")}}, "orders")
	require.NoError(t, err)
	_, err = admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "log.retention.bytes", Value: new("987654321")}})
	require.NoError(t, err)
	box.Sh(`for p in 0 1 2 3; do seq 10 | kcat -P -b "$1" -t orders -p $p; done
		for word in a b c d; do echo $word | kcat -P -b "$1" -t torn; done`, b.Address)

	for _, group := range []string{"billing", "deleted"} {
		for _, at := range []int64{2, 3} {
			var offsets kadm.Offsets
			offsets.AddOffset("orders", 0, at, -1)
			offsets.AddOffset("orders", 3, at+4, -1)
			require.NoError(t, admin.CommitAllOffsets(ctx, group, offsets))
		}
	}
	_, err = admin.DeleteGroup(ctx, "deleted")
	require.NoError(t, err)
	b.commitInVain(t)
	b.transact(t)
	member, err := kgo.NewClient(kgo.SeedBrokers(b.Address), kgo.ClientID("watcher"), kgo.InstanceID("first"),
		kgo.ConsumerGroup("newer"), kgo.ServerSideBalancer(), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	require.NoError(t, err)
	t.Cleanup(func() { go member.Close() })
	require.NoError(t, member.PollRecords(ctx, 1).Err())

	harness.Eventually(t, "the high watermarks are checkpointed", func() bool {
		return box.Sh(`cat "$1"/*/replication-offset-checkpoint | grep -c '^orders . 10$' || true`, b.disks) == "4\n"
	})
	before := box.Sh(`ls "$1"/a/__cluster_metadata-0/*.checkpoint | tail -n 1`, b.disks)
	harness.Eventually(t, "a later snapshot is written", func() bool {
		return box.Sh(`ls "$1"/a/__cluster_metadata-0/*.checkpoint | tail -n 1`, b.disks) != before
	})
}

// commitInVain moves the group "billing" in a transaction that aborts, and in one that stays open.
func (b deadBroker) commitInVain(t *testing.T) {
	ctx := t.Context()
	for _, name := range []string{"aborted", "open"} {
		client := b.Client(t, kgo.TransactionalID(name), kgo.TransactionTimeout(harness.Patience), kgo.MaxVersions(kversion.V3_7_0()))
		id, epoch, err := client.ProducerID(ctx)
		require.NoError(t, err)
		added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: name, ProducerID: id, ProducerEpoch: epoch, Group: "billing"}).RequestWith(ctx, client)
		require.NoError(t, err)
		require.Zero(t, added.ErrorCode)
		committed, err := (&kmsg.TxnOffsetCommitRequest{
			TransactionalID: name, ProducerID: id, ProducerEpoch: epoch, Group: "billing", Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 9}}}},
		}).RequestWith(ctx, client)
		require.NoError(t, err)
		require.Zero(t, committed.Topics[0].Partitions[0].ErrorCode)
		if name == "aborted" {
			ended, err := (&kmsg.EndTxnRequest{TransactionalID: name, ProducerID: id, ProducerEpoch: epoch}).RequestWith(ctx, client)
			require.NoError(t, err)
			require.Zero(t, ended.ErrorCode)
		}
	}
}

// transact moves the group "exact" through torn in transactions that write to ledger. The
// first commits, the second aborts, and the third stays open before 50 plain records.
func (b deadBroker) transact(t *testing.T) {
	ctx := t.Context()
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(b.Address), kgo.TransactionalID("exact"), kgo.ClientID("mover"),
		kgo.TransactionTimeout(harness.Patience), kgo.ConsumerGroup("exact"), kgo.ConsumeTopics("torn"))
	require.NoError(t, err)
	t.Cleanup(func() { go session.Close() }) // which waits for a broker that has gone
	for _, value := range []string{"committed", "aborted", "open"} {
		require.NoError(t, session.PollRecords(ctx, 1).Err())
		require.NoError(t, session.Begin())
		require.NoError(t, session.ProduceSync(ctx, &kgo.Record{Topic: "ledger", Value: []byte(value)}).FirstErr())
		if value != "open" {
			_, err := session.End(ctx, value == "committed")
			require.NoError(t, err)
		}
	}
	plain := b.Client(t)
	for i := range 50 {
		require.NoError(t, plain.ProduceSync(ctx, &kgo.Record{Topic: "ledger", Value: fmt.Append(nil, i)}).FirstErr())
	}
}

func showsGroupsAndConfig(t *testing.T, mnt string) {
	box := harness.New(t)
	assert.Equal(t, "billing\n", box.Sh(`ls "$1"/orders/groups`, mnt))
	assert.Equal(t, "3 0 0 7 0\n", box.Sh(`jq .next_offset "$1"/orders/groups/billing/offsets.jsonl | xargs`, mnt))
	assert.Equal(t, "8 9 10\n", box.Sh(`xargs < "$1"/orders/3/groups/billing/pending`, mnt))
	assert.Equal(t, "b c d\n", box.Sh(`xargs < "$1"/torn/groups/exact/pending`, mnt))
	assert.Equal(t, "billing exact newer\n", box.Sh(`ls "$1"/.topicfs/groups | xargs`, mnt))
	assert.Equal(t, "Empty - - - -\nStable - mover /127.0.0.1 torn:0\nStable first watcher /127.0.0.1 orders:0,1,2,3,4\n",
		box.Sh(`awk 'FNR > 1 {print $1, $3, $4, $5, $6}' "$1"/.topicfs/groups/*/members`, mnt))
	assert.Equal(t, ordersConfig, box.Sh(`cat "$1"/orders/config`, mnt))
}

const ordersConfig = `partitions=5
replication.factor=1
max.message.bytes=54321
# min.insync.replicas=1
# retention.bytes=987654321
retention.ms=1234567890
`

func (b deadBroker) getPastOpenTransaction(t *testing.T) {
	box := harness.New(t)
	result := box.Try(`topicfs cat "$1" ledger/0/log`, b.source)
	assert.Equal(t, "committed\n", result.Stdout)
	assert.Contains(t, result.Stderr, "open since offset 4 hides all up to the log's end at 55")
	assert.Contains(t, result.Stderr, "-X open.transactions=abort")

	box.Mount(b.source, "mnt", "--cache-dir", box.Path("cache"), "-X", "open.transactions=abort")
	assert.Equal(t, "committed\n"+box.Sh(`seq 0 49`), readText(t, box.Path("mnt/ledger/0/log")))
	assert.Equal(t, "commit abort\n", box.Sh(`topicfs dump "$1"/*/ledger-0/*.log | sed -n 's/.* control //p' | xargs`, b.disks))
}

func (b deadBroker) readOneDisk(t *testing.T) {
	box := harness.New(t)
	result := box.Try(`topicfs cat "$1"/a orders/config`, b.disks)
	assert.Contains(t, result.Stdout, "partitions=5\n")
	lacking := box.Sh(`cd "$1"/b; ls -d orders-* | cut -d- -f2 | paste -sd, | sed 's/,/, /g'`, b.disks)
	assert.Contains(t, result.Stderr, "of 5 partitions, these are not here, so the topic's views leave records out: "+strings.TrimSpace(lacking)+";")

	result = box.Try(`topicfs ls "$1"/a .topicfs/groups`, b.disks)
	assert.Contains(t, result.Stderr, "so groups may be missing")

	before := box.Sh(fingerprint, b.disks)
	for source, complaint := range map[string]string{
		b.disks:                         "give " + b.source,
		b.source + ",/lost/disk":        "if its disk is lost, leave it out",
		b.source + "," + b.disks + "/a": "listed twice",
	} {
		result := box.Try(`topicfs mount --daemon "$1" mnt`, source)
		assert.NotZero(t, result.Code, source)
		assert.Contains(t, result.Stderr, complaint)
	}
	assert.Equal(t, before, box.Sh(fingerprint, b.disks))
}

func (b deadBroker) readSnapshots(t *testing.T) {
	box := harness.New(t)
	// As after the broker has deleted the segments that its newest snapshot covers.
	newest := box.Sh(`mkdir a b; cp -r --sparse=always "$1"/* .; cd a/__cluster_metadata-0
		newest=$(ls *.checkpoint | tail -n 1); rm *.log *index; touch ${newest%%-*}.log; echo -n $newest`, b.disks)
	assert.Equal(t, ordersConfig, box.Sh(`topicfs cat a,b orders/config`))

	box.Sh(`truncate -s -1 "$1"`, filepath.Join("a/__cluster_metadata-0", newest))
	result := box.Try(`topicfs cat a,b orders/config orders/3/offset/-1`)
	assert.Equal(t, "# partitions=5\n10\n", result.Stdout, "records can be read without the metadata")
	assert.Contains(t, result.Stderr, "no snapshot reaches it")
}
