package clients

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

func TestStreamsCountsExactlyOnceThroughKills(t *testing.T) {
	classpath, starts := kafka.Classpath(t)+":"+installed(t, "streams")+"/*:.", 4
	const serverKillsPerStart = 5
	if harness.Soak() {
		starts = 20
	}
	b := mount(t, "-X", "num.partitions=2", "-X", "segment.bytes=32KiB", "-X", "log.cleaner.backoff.ms=500")
	b.Sh(`mkdir mnt/text mnt/counts; javac -cp "$1" -d . "$2"`, classpath, testdata("WordCount.java"))
	writer := b.Start(`RANDOM=1; until test -e enough; do echo w$((RANDOM % 20)) w$((RANDOM % 20)) >> mnt/text/append; sleep 0.01; done`)
	start := func() *harness.Process { return b.Start("exec "+java+" WordCount exactly_once_v2", classpath) }
	counted := func() int { return len(b.ReadFile("mnt/counts/log")) }
	streams, random := start(), rand.New(rand.NewPCG(3, 4))
	// The application is killed only after it has got on, and the server at any moment of a transaction.
	goOn := func() {
		before := counted()
		harness.Eventually(t, "further counts", func() bool {
			require.True(t, streams.Running(), streams.Stderr())
			return counted() > before
		})
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
	}
	for range starts {
		for range serverKillsPerStart {
			goOn()
			b.mount.Crash()
		}
		goOn()
		streams.Kill()
		streams = start()
	}
	b.WriteFile("enough", "")
	require.Zero(t, writer.Wait().Code, writer.Stderr())
	b.requireExactCounts(streams)
}

// The application goes on running. Its input is not synced, so the last words before each loss may be gone, with all that was made of them.
func TestStreamsCountsExactlyOnceThroughLossesOfTheDisk(t *testing.T) {
	classpath, losses := kafka.Classpath(t)+":"+installed(t, "streams")+"/*:.", 2
	if harness.Soak() {
		losses = 20
	}
	flags := strings.Fields("--archive archive -X archive.sync=true -X local.retention.bytes=0 -X num.partitions=2 -X segment.bytes=8KiB -X log.cleaner.backoff.ms=500")
	b := mount(t, flags...)
	b.mount.Flags = append(flags, "--listen", b.address)
	b.Sh(`mkdir mnt/text mnt/counts; javac -cp "$1" -d . "$2"`, classpath, testdata("WordCount.java"))
	streams := b.Start("exec "+java+" WordCount exactly_once_v2", classpath)
	for range losses {
		writer := b.Start(`RANDOM=1; while echo w$((RANDOM % 20)) w$((RANDOM % 20)) >> mnt/text/append; do sleep 0.01; done`)
		before := len(b.ReadFile("mnt/counts/log"))
		harness.Eventually(t, "further counts", func() bool {
			require.True(t, streams.Running(), streams.Stderr())
			return len(b.ReadFile("mnt/counts/log")) > before+500
		})
		b.mount.Kill()
		writer.Wait()
		b.Sh(`rm -r data; topicfs restore archive data`)
		b.mount.Start()
	}
	b.requireExactCounts(streams)
}

func (b *broker) requireExactCounts(streams *harness.Process) {
	t := b.t
	harness.Eventually(t, "all of the text to be counted", func() bool {
		require.True(t, streams.Running(), streams.Stderr())
		return b.Sh(counts+` | awk -v words="$(wc -w < mnt/text/log)" '{ n += $2 } END { print (n >= words) }'`) == "1\n" &&
			b.Sh(`cat mnt/{text,*repartition}/groups/wordcount/pending`) == ""
	})
	require.Equal(t, b.Sh(words), b.Sh(counts))
	assert.Empty(t, b.Sh(`awk '$2 <= n[$1]; { n[$1] = $2 }' mnt/counts/log.kv`), "counts that were shown twice")
	t.Logf("%s words", strings.TrimSpace(b.Sh(`wc -w < mnt/text/log`)))
}

const (
	words  = `tr ' ' '\n' < mnt/text/log | sort | uniq -c | awk '{ print $2, $1 }' | sort`
	counts = `awk '{ n[$1] = $2 } END { for (w in n) print w, n[w] }' mnt/counts/log.kv | sort`
)

// connectScript has Connect copy a long file, and kills first the server and then the worker on the way.
const connectScript = `
cat > worker.properties <<END
bootstrap.servers=127.0.0.1:9092
group.id=connect
exactly.once.source.support=enabled
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
listeners=http://127.0.0.1:8083
plugin.discovery=service_load
session.timeout.ms=6000
heartbeat.interval.ms=500
scheduled.rebalance.max.delay.ms=0
$(for t in config offset status; do echo $t.storage.topic=connect-$t; echo $t.storage.replication.factor=1; done)
offset.storage.partitions=2
END
start() { ` + java + ` org.apache.kafka.connect.cli.ConnectDistributed worker.properties >> worker.log 2>&1 & worker=$!; }
copied() { topicfs cat data lines/log 2> /dev/null | wc -l; }
goOn() { local goal=$(($(copied) + 2000)); until test "$(copied)" -ge $goal; do kill -0 $worker; sleep 0.1; done; }
seq 1000000 > input
start "$1"
until curl -fsS -o /dev/null -X PUT -H Content-Type:application/json 127.0.0.1:8083/connectors/file/config -d '{
	"connector.class": "FileStreamSource", "file": "input", "topic": "lines", "batch.size": "20", "exactly.once.support": "required"
}'; do kill -0 $worker; sleep 0.5; done
for _ in 1 2 3; do
	goOn
	kill -9 $(cat /proc/$(cat pid)/task/*/children)
done
goOn
kill -9 $worker
start "$1"
goOn
kill -9 $worker
topicfs cat data lines/log > output
seq $(wc -l < output) | cmp - output
topicfs dump data/lines-0/*.log | grep -c commit`

func TestConnectsSourceIsExactlyOnce(t *testing.T) {
	// Of Kafka's own jars, which come later, it takes only those for logging.
	classpath, box := installed(t, "connect")+"/*:"+kafka.Classpath(t), harness.New(t)
	harness.Need(t, "curl")

	result := inOwnNetwork(t, box, connectScript, classpath)
	require.Zero(t, result.Code, "%s\n%s\n%s", result.Stderr, box.ReadFile("log"), box.ReadFile("worker.log"))
	assert.Regexp(t, `^\d{3,}\n$`, result.Stdout, "the number of transactions")
}

// begin returns a client whose open transaction has these records in the topic t.
func (b *broker) begin(id string, values ...string) *kgo.Client {
	client := b.client(kgo.TransactionalID(id), kgo.DefaultProduceTopic("t"), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(b.t, client.BeginTransaction())
	for _, value := range values {
		require.NoError(b.t, client.ProduceSync(b.t.Context(), kgo.KeyStringRecord(value[:1], value)).FirstErr())
	}
	return client
}

func TestKafkasToolFindsAndAbortsATransaction(t *testing.T) {
	t.Parallel()
	b := mount(t)
	tool := func(args string) string {
		t.Helper()
		result := kafka.Tool(t, "", "TransactionsCommand", append([]string{"--bootstrap-server", b.address}, strings.Fields(args)...)...)
		require.Zero(t, result.Code, "%s%s", result.Stdout, result.Stderr)
		return strings.Join(strings.Fields(result.Stdout), " ")
	}
	b.Sh(`mkdir mnt/t; echo before >> mnt/t/append`)
	client := b.begin("stuck", "open")
	id, _, err := client.ProducerID(t.Context())
	require.NoError(t, err)
	b.Sh(`echo after >> mnt/t/append`)
	assert.Contains(t, tool("list"), fmt.Sprint("stuck 1 ", id, " Ongoing"))
	assert.Regexp(t, fmt.Sprint("1 stuck ", id, ` 0 Ongoing 600000 \d+ \d+ t-0$`), tool("describe --transactional-id stuck"))
	assert.Regexp(t, fmt.Sprint(id, ` 0 0 0 \d+ 1$`), tool("describe-producers --topic t --partition 0"))
	assert.NotContains(t, tool("find-hanging --broker-id 1 --max-transaction-timeout 0"), fmt.Sprint(id))
	tool("abort --topic t --partition 0 --start-offset 1")
	assert.Equal(t, "before\nafter\n", b.ReadFile("mnt/t/log"))
	require.Error(t, client.EndTransaction(t.Context(), kgo.TryCommit))

	b.begin("second", "open")
	tool("forceTerminateTransaction --transactionalId second")
	assert.NotContains(t, b.ReadFile("mnt/t/status"), "second")
}

func TestFilesShowOnlyCommittedRecords(t *testing.T) {
	t.Parallel()
	b := mount(t)
	b.Sh(`mkdir mnt/t mnt/t/groups/g; echo cleanup.policy=compact > mnt/t/config; printf a1 > mnt/t/keys/a`)
	follower, tail := b.Start(`exec cat mnt/t/log.follow`), b.Start(`exec tail -n +1 -f mnt/t/log`)
	b.Mount("data", "reader", "--read-only")
	b.Mount("data", "uncommitted", "--read-only", "-X", "isolation.level=read_uncommitted")
	shows := func(want string) {
		t.Helper()
		for _, view := range []string{"mnt/t/log", "mnt/t/0/offset/0-", "mnt/t/groups/g/pending", "reader/t/0/log"} {
			assert.Equal(t, fmt.Sprintln(want+fmt.Sprint(len(want))), b.Sh(`cat $1; stat -c %s $1`, view), view)
		}
		assert.Equal(t, want, b.Sh(`cat mnt/t/0/parts/*`))
		harness.Eventually(t, "the followers", func() bool { return follower.Stdout() == want && tail.Stdout() == want })
	}

	doomed, sound := b.begin("doomed one", "b-secret"), b.begin("sound", "c1")
	b.Sh(`printf 'a\ta2\n' >> mnt/t/append.kv; printf + >> mnt/t/keys/a`) // this builds on a value that is held back
	shows("a1\n")
	assert.Equal(t, "a1\nb-secret\nc1\na2\na2+\n", b.ReadFile("uncommitted/t/log"))
	assert.Equal(t, `[1,5,"doomed one",true]`+"\n",
		b.Sh(`jq -c '[.stable_offset, .end_offset, .transaction, .transaction_age_ms >= 0]' mnt/t/status.jsonl`))
	assert.Contains(t, b.ReadFile("mnt/.topicfs/metrics"), `topicfs_transaction_age_seconds{partition="0",topic="t",transactional_id="doomed one"}`)
	assert.Contains(t, b.Try(`echo delete-before 2 > mnt/t/0/ctl`).Stderr, "Device or resource busy")
	assert.Contains(t, b.Try(`printf 'd\td\n' > mnt/t/0/append.at-5.kv`).Stderr, "File exists")

	b.mount.Reload()
	b.Sh(`echo "abort $(awk 'NR == 2 { print $9 }' mnt/t/status)" > mnt/t/ctl`)
	require.Error(t, doomed.EndTransaction(t.Context(), kgo.TryCommit))
	shows("a1\n")
	b.mount.Crash()
	require.NoError(t, sound.EndTransaction(t.Context(), kgo.TryCommit))
	shows("a1\nc1\na2\na2+\n")
	assert.Equal(t, "a\nc\n", b.Sh(`ls mnt/t/keys`))
	assert.Equal(t, "a1\nc1\na2\na2+\n", b.Sh(`topicfs copy data copied > /dev/null 2>&1; topicfs cat copied t/log`))
	assert.Equal(t, "0\n", b.Sh(`g=mnt/t/groups/g; cat $g/pending.jsonl > $g/commit; jq .lag $g/offsets.jsonl`))

	b.mount.Restart()
	assert.Regexp(t, `^producer=\d+ offsets=1-5 stable_offset=2\n$`, b.Sh(`topicfs dump data/t-0/*.txnindex`))
	assert.Empty(t, b.Sh(`printf '%s\n' cleanup.policy=delete file.delete.delay.ms=0 > mnt/t/config; echo clean > mnt/t/ctl; grep -rl secret data || :`))
	assert.Equal(t, "a1\nc1\na2\na2+\n", b.ReadFile("mnt/t/log"))
}
