package conformance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

var codecs = []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}

func createTopic(t *testing.T, cluster *kafka.Cluster, name string, config ...string) {
	t.Helper()
	values := map[string]*string{}
	for _, setting := range config {
		key, value, _ := strings.Cut(setting, "=")
		values[key] = &value
	}
	_, err := kadm.NewClient(cluster.Client(t)).CreateTopic(t.Context(), 1, 1, values, name)
	require.NoError(t, err)
}

// history returns keyed records with tombstones, headers and timestamps out of order.
func history(count int, start time.Time) (records []*kgo.Record) {
	random := rand.New(rand.NewPCG(5, 5))
	for i := range count {
		r := &kgo.Record{
			Key:       fmt.Appendf(nil, "key%d", random.IntN(count/4)),
			Value:     fmt.Appendf(nil, "value%d%s", i, strings.Repeat("x", random.IntN(80))),
			Timestamp: start.Add(time.Duration(i*3+random.IntN(100)) * time.Millisecond),
		}
		if i%9 == 0 {
			r.Value = nil
		}
		if i%5 == 0 {
			r.Headers = []kgo.RecordHeader{{Key: "h", Value: []byte("x")}}
		}
		records = append(records, r)
	}
	return records
}

func asJSONL(records []*kgo.Record) string {
	var text strings.Builder
	for _, r := range records {
		value, headers := "null", ""
		if r.Value != nil {
			value = fmt.Sprintf("%q", r.Value)
		}
		if r.Headers != nil {
			headers = `,"headers":[{"key":"h","value":"x"}]`
		}
		fmt.Fprintf(&text, `{"key":%q,"value":%s,"timestamp":%d%s}`+"\n", r.Key, value, r.Timestamp.UnixMilli(), headers)
	}
	return text.String()
}

// writeOurFolder makes, for each codec, a topic that was rolled and packed, and one that was
// compacted, and then recovers them all from a crash that tore their tails.
func writeOurFolder(t *testing.T, box *harness.Box) (mount *harness.Mount, topics []string) {
	box.WriteFile("history.jsonl", asJSONL(history(600, time.Now().Add(-time.Minute))))
	mount = box.Mount("data", "mnt", "-X", "segment.bytes=9000", "-X", "index.interval.bytes=500", "-X", "file.delete.delay.ms=0", "--listen", "0")
	mount.Crash() // which raises the leader epoch
	for _, codec := range codecs {
		topics = append(topics, "rolled-"+codec, "compacted-"+codec)
		box.Sh(`for topic in rolled-$1 compacted-$1; do
				mkdir mnt/$topic; echo compression.type=$1 > mnt/$topic/config
				split -l 25 --filter="cat >> mnt/$topic/0/append.jsonl" history.jsonl
			done
			seq 2000 >> mnt/rolled-$1/0/append
			for i in $(seq 400); do echo $i; done >> mnt/rolled-$1/0/append
			echo clean > mnt/rolled-$1/ctl; grep -q packing mnt/.topicfs/metrics
			echo cleanup.policy=compact > mnt/compacted-$1/config; printf 'roll\nclean\n' > mnt/compacted-$1/ctl
			head -n 30 history.jsonl >> mnt/compacted-$1/0/append.jsonl`, codec)
	}
	box.Sh(`for topic in "$@"; do [ -s mnt/$topic/0/log ]; done`, topics...)
	mount.Kill()
	box.Sh(`for dir in data/*-0; do log=$(ls $dir/*.log | tail -n 1); head -c 70 $log > torn; cat torn >> $log; done`)
	mount.Flags = append(mount.Flags, "-X", "log.cleaner.enable=false")
	mount.Start()
	assert.Equal(t, fmt.Sprintln(len(topics)), box.Sh(`grep -c 'torn tail' mnt/.topicfs/errors`))
	mount.Restart()
	return mount, topics
}

func TestKafkasDumpToolReadsOurFilesWithoutComplaint(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "kafka", "jq")
	box := harness.New(t)
	_, topics := writeOurFolder(t, box)
	dump := func(pattern string, flags ...string) string {
		var files []string
		for _, topic := range topics {
			matches, err := filepath.Glob(box.Path("data/" + topic + "-0/" + pattern))
			require.NoError(t, err)
			require.Greater(t, len(matches), 1, topic)
			files = append(files, matches...)
		}
		result := kafka.Tool(t, "", "DumpLogSegments", append(flags, "--files", strings.Join(files, ","))...)
		require.Zero(t, result.Code, result.Stderr)
		// The tool lists the gaps that compaction leaves, and counts every file's offsets from -1.
		compacted := regexp.MustCompile(`(?m)^Non-consecutive offsets in .*/compacted-.*\n(  -?\d+ is followed by \d+\n)+`)
		firsts := regexp.MustCompile(`(?m)^Non-consecutive offsets in .*\n  -1 is followed by \d+\n`)
		assert.Empty(t, firsts.ReplaceAllString(compacted.ReplaceAllString(result.Stderr, ""), ""))
		assert.NotRegexp(t, `(?i)isvalid: false|invalid bytes|mismatch|exception|corrupt|out of order`, result.Stdout)
		return result.Stdout
	}

	logs := dump("*.log", "--deep-iteration", "--print-data-log")
	var got strings.Builder
	recordLine := regexp.MustCompile(`(?m)^\| offset: (\d+) CreateTime: (\d+) .* headerKeys: \[(\w*)\](?: key: (\w+))?(?: payload: (\w+))?$`)
	for _, match := range recordLine.FindAllStringSubmatch(logs, -1) {
		fmt.Fprintln(&got, strings.Join(match[1:], ","))
	}
	want := box.Sh(`for topic in "$@"; do
		jq -r '[.offset, .timestamp, .headers[0].key, .key, .value] | join(",")' mnt/$topic/0/log.jsonl; done`, topics...)
	require.NotEmpty(t, want)
	assert.True(t, want == got.String(), "the tool finds the records that the mount gives")
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		assert.Contains(t, logs, "compresscodec: "+codec)
	}

	assert.Regexp(t, `offset: \d+ position: [1-9]`, dump("*.index"))
	assert.Regexp(t, `timestamp: \d+ offset: [1-9]`, dump("*.timeindex"))
	assert.Contains(t, dump("*index", "--index-sanity-check"), "passed sanity check")
}

func TestABrokerTakesOverOurPartitions(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "kafka")
	cluster, box := startBroker(t, append([]string{"auto.create.topics.enable=true"}, withAuthorizer...)...), harness.New(t)
	t.Run("and answers as the listener does", func(t *testing.T) { answerAlike(t, cluster) })
	mount, topics := writeOurFolder(t, box)
	writeTransactions(t, box, mount)
	t.Run("and compacts as we do", func(t *testing.T) { compactAlike(t, cluster) })

	for _, topic := range append(slices.Clone(topics), "transactional") {
		createTopic(t, cluster, topic, "retention.ms=-1")
		harness.Eventually(t, "the broker makes the folder", func() bool {
			_, err := os.Stat(filepath.Join(cluster.DataDir(1), topic+"-0", "partition.metadata"))
			return err == nil
		})
	}
	cluster.Stop(t)
	mount.Stop()
	for _, topic := range topics {
		box.Sh(`topic=$1 broker=$2`+"\n"+documentedSteps(t), topic, cluster.DataDir(1))
	}
	// A copy would leave the transactions out.
	box.Sh(`rm "$1"/*.log "$1"/*index; cp data/transactional-0/*.log data/transactional-0/*index "$1"`, cluster.DataDir(1)+"/transactional-0")
	topics = append(topics, "transactional")
	const epochs = `for log in "$1"/{rolled,compacted}-*/*.log; do topicfs dump "$log"; done | grep -c leader_epoch= || :`
	assert.NotEqual(t, "0\n", box.Sh(epochs, "data"))
	assert.Equal(t, "0\n", box.Sh(epochs, cluster.DataDir(1)), "Java's consumer stops at an epoch above the broker's")
	cluster.Restart(t)
	mount.Start()
	want := askKafka(t, box, cluster, topics...)
	require.Len(t, want.records, len(topics))
	want.agrees(t, mount)
}

// documentedSteps returns the commands that the manual gives for moving the files.
func documentedSteps(t *testing.T) string {
	page, err := os.ReadFile(filepath.Join(harness.Root(), "docs/moving-to-kafka.md"))
	require.NoError(t, err)
	match := regexp.MustCompile("(?s)```sh\n(\\s*topicfs copy data moving .*?)```").FindSubmatch(page)
	require.NotNil(t, match)
	return string(match[1])
}

func compactAlike(t *testing.T, cluster *kafka.Cluster) {
	// The last record is so much later that it rolls, and leaves all the others to the cleaner.
	records := append(history(2000, time.Now().Add(-time.Hour)), &kgo.Record{Key: []byte("key1"), Value: []byte("last"), Timestamp: time.Now()})
	config := []string{"cleanup.policy=compact", "segment.ms=1000", "min.cleanable.dirty.ratio=0", "min.compaction.lag.ms=600000"}
	box := harness.New(t)
	box.WriteFile("history.jsonl", asJSONL(records))
	mount := box.Mount("data", "mnt")
	box.Sh(`mkdir mnt/history; printf '%s\n' "$@" > mnt/history/config
		head -n -1 history.jsonl >> mnt/history/append.jsonl; tail -n 1 history.jsonl >> mnt/history/append.jsonl
		echo clean > mnt/history/ctl`, config...)

	createTopic(t, cluster, "history", config...)
	client := cluster.Client(t, kgo.DefaultProduceTopic("history"), kgo.ProducerBatchMaxBytes(8000))
	require.NoError(t, client.ProduceSync(t.Context(), records[:2000]...).FirstErr())
	require.NoError(t, client.ProduceSync(t.Context(), records[2000]).FirstErr())
	awaitCheckpoint(t, cluster, "cleaner-offset-checkpoint", "history 0 2000")

	want := askKafka(t, box, cluster, "history").records["history/0"]
	assert.Less(t, len(want), 600)
	assert.Equal(t, want, readView(t, mount.Path("history/0/log.jsonl")))
}

// writeTransactions interleaves those of three clients and of files over many segments, of which the first are packed.
func writeTransactions(t *testing.T, box *harness.Box, mount *harness.Mount) {
	mount.Flags = append(mount.Flags, "--listen", "0")
	mount.Restart()
	box.Sh(`mkdir mnt/transactional mnt/jobs mnt/jobs/groups/g; echo segment.bytes=2048 > mnt/transactional/config; seq 100 >> mnt/jobs/append`)
	clients, open := make([]*kgo.Client, 3), make([]bool, 3)
	for i := range clients {
		client, err := kgo.NewClient(kgo.SeedBrokers(mount.ListenAddress()), kgo.TransactionalID(fmt.Sprint(i)),
			kgo.DefaultProduceTopic("transactional"), kgo.ProducerLinger(0))
		require.NoError(t, err)
		defer client.Close()
		clients[i] = client
	}
	random := rand.New(rand.NewPCG(6, 6))
	end := func(i int) {
		if open[i] {
			require.NoError(t, clients[i].EndTransaction(t.Context(), random.IntN(2) == 0))
			open[i] = false
		}
	}
	for step := range 240 {
		switch i := random.IntN(len(clients)); {
		case step%120 == 119:
			for i := range clients {
				end(i)
			}
			if step < 120 {
				box.Sh(`echo clean > mnt/transactional/ctl`)
			}
		case step%20 == 0:
			box.Sh(`topicfs consume mnt/jobs/groups/g --max-records 3 --output mnt/transactional/append -- cat`)
		case random.IntN(4) == 0:
			end(i)
		default:
			if !open[i] {
				require.NoError(t, clients[i].BeginTransaction())
				open[i] = true
			}
			require.NoError(t, clients[i].ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint("step", step))).FirstErr())
		}
	}
}
