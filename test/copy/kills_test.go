package copy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

const (
	recordsPerRound = 1200
	// roundBytes is below what the committed records of one round take, however they are compressed.
	roundBytes = recordsPerRound * 400
)

// sources keeps the same two topics in a cluster and in a mounted data folder: "ledger",
// whose offsets have a gap at each transaction's end, and "state", which is compacted.
type sources struct {
	cluster *kafka.Cluster
	admin   *kadm.Client
	box     *harness.Box
	writers []*kgo.Client
	random  *rand.ChaCha8
	serial  int
}

func newSources(t *testing.T, box *harness.Box) *sources {
	s := &sources{box: box, random: rand.NewChaCha8([32]byte{1})}
	s.cluster = kafka.Start(t, kafka.Options{Properties: []string{"log.cleaner.backoff.ms=100", "num.partitions=3", forgetsProducersOften}})
	s.admin = kadm.NewClient(s.cluster.Client(t))
	_, err := s.admin.CreateTopic(t.Context(), 2, 1, map[string]*string{"retention.ms": new("-1")}, "ledger")
	require.NoError(t, err)
	_, err = s.admin.CreateTopic(t.Context(), 1, 1, map[string]*string{
		"cleanup.policy": new("compact"), "min.cleanable.dirty.ratio": new("0"), "internal.segment.bytes": new("200000"),
	}, "state")
	require.NoError(t, err)
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.ZstdCompression(), kgo.Lz4Compression()} {
		s.writers = append(s.writers, s.cluster.Client(t, kgo.TransactionalID(fmt.Sprint("writer", i)), kgo.ProducerBatchCompression(codec),
			kgo.ProducerBatchMaxBytes(100_000), kgo.RecordPartitioner(kgo.ManualPartitioner())))
	}
	box.Mount("data", "mnt")
	box.Sh(`mkdir -p mnt/ledger/{0,1} mnt/state; echo retention.ms=-1 > mnt/ledger/config
		printf 'cleanup.policy=compact\nsegment.bytes=200000\nfile.delete.delay.ms=0\n' > mnt/state/config`)
	return s
}

// write adds a round of interleaved transactions, a third of them aborted, and gives the data folder the same records.
func (s *sources) write(t *testing.T) {
	ctx := t.Context()
	before := s.box.Sh(`topicfs cat "$1" ledger/status.jsonl state/status.jsonl | jq .end_offset | xargs`, s.cluster.Source())
	for turn := range 3 {
		for _, w := range s.writers {
			require.NoError(t, w.BeginTransaction())
			var records []*kgo.Record
			for i := range recordsPerRound / 6 {
				records = append(records, s.next("ledger", i%2))
				if i%4 == 0 {
					records = append(records, s.next("state", 0))
				}
			}
			require.NoError(t, w.ProduceSync(ctx, records...).FirstErr())
		}
		for i, w := range s.writers {
			require.NoError(t, w.EndTransaction(ctx, i != turn))
		}
	}
	harness.Eventually(t, "the markers are written", func() bool {
		return s.box.Sh(`topicfs cat "$1" ledger/status.jsonl state/status.jsonl | jq -s 'all(.stable_offset == .end_offset)'`, s.cluster.Source()) == "true\n"
	})
	s.box.Sh(`source=$1; set -- $2
		for path in ledger/0 ledger/1 state/0; do topicfs cat --cache-dir cache $source $path/offset/$1-.jsonl >> mnt/$path/append.jsonl; shift; done
		echo clean > mnt/state/ctl`, s.cluster.Source(), before)
}

func (s *sources) next(topic string, partition int) *kgo.Record {
	s.serial++
	r := &kgo.Record{Topic: topic, Partition: int32(partition), Value: make([]byte, 500), Timestamp: time.Now().Add(-time.Duration(s.serial%7) * time.Second)}
	_, _ = s.random.Read(r.Value)
	if topic == "state" || s.serial%3 == 0 {
		r.Key = fmt.Append(nil, s.random.Uint64()%400)
	}
	if s.serial%50 == 0 {
		r.Value, r.Headers = nil, []kgo.RecordHeader{{Key: "serial", Value: fmt.Append(nil, s.serial)}, {Key: "null"}}
	}
	return r
}

// commit puts a group in the middle of each partition.
func (s *sources) commit(t *testing.T) {
	ends, err := s.admin.ListEndOffsets(t.Context(), "ledger", "state")
	require.NoError(t, err)
	var offsets kadm.Offsets
	ends.Each(func(end kadm.ListedOffset) { offsets.AddOffset(end.Topic, end.Partition, end.Offset*3/5, -1) })
	require.NoError(t, s.admin.CommitAllOffsets(t.Context(), "billing", offsets))
	s.box.Sh(`for topic in ledger state; do mkdir mnt/$topic/groups/billing
		jq -c '{partition, next_offset: (.end_offset * 3 / 5 | floor)}' mnt/$topic/status.jsonl > mnt/$topic/groups/billing/offsets.jsonl; done`)
}

// route is one kind of source with one kind of destination.
type route struct{ name, source, dest string }

func (r route) args(suffix string, flags ...string) []string {
	// The destination must not compact, or it could not be told what it was given.
	return append(flags, "--groups", "--dest-config", "uncompacted", r.source, r.dest, "ledger:"+r.name+"-ledger"+suffix, "state:"+r.name+"-state"+suffix)
}

func (r route) keepsOffsets() bool { return !strings.HasPrefix(r.dest, "kafka://") }

func TestEachSourceIsCopiedToEachDestination(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "kafka", "kcat", "jq")
	box := harness.New(t)
	s, own := newSources(t, box), listen(t, box, "served")
	box.WriteFile("uncompacted", "min.compaction.lag.ms=7d\n")
	var routes []route
	for name, source := range map[string]string{"data": "data", "broker": s.cluster.DataDir(1), "cluster": s.cluster.Source()} {
		routes = append(routes, route{name, source, name + "-backup"}, route{name, source, s.cluster.Source()}, route{name, source, own.source()})
	}

	rounds := 6 // of nine kills each
	if harness.Soak() {
		rounds = 60
	}
	for round := range rounds {
		s.write(t)
		killMidway(t, box, routes, rand.New(rand.NewPCG(1, uint64(round))))
	}
	s.commit(t)
	awaitCleaner(t, s)

	want := map[string][]record{}
	for _, r := range routes {
		mustCopy(t, box, r.args("")...)
		assert.Contains(t, mustCopy(t, box, r.args("")...).Stdout, "copied no records")
		mustCopy(t, box, r.args("-anew")...)
		for _, path := range []string{"ledger/0/log", "ledger/1/log", "ledger/0/groups/billing/pending", "ledger/1/groups/billing/pending", "state/0/log", "state/0/groups/billing/pending"} {
			if want[r.name+path] == nil {
				want[r.name+path] = read(t, box, r.source, path+".jsonl")
				require.NotEmpty(t, want[r.name+path])
			}
			r.assertCopied(t, box, want[r.name+path], path)
		}
		config := box.Sh(`topicfs cat "$1" "$2"-ledger/config "$2"-state/config`, r.dest, r.name)
		for _, line := range []string{"partitions=2", "partitions=1", "retention.ms=-1", "cleanup.policy=compact"} {
			assert.Contains(t, "\n"+config, "\n"+line+"\n", r)
		}
	}
	assert.Len(t, append(want["clusterledger/0/log"], want["clusterledger/1/log"]...), rounds*recordsPerRound)
	assert.Less(t, len(want["clusterstate/0/log"]), rounds*recordsPerRound/4, "compaction has left gaps")

	const consume = `kcat -C -q -e -b "$1" -t "$2" -p 1 -Z -f '%T %k %s %h\n' -X check.crcs=true -X fetch.wait.max.ms=10 | cksum`
	assert.Equal(t, box.Sh(consume, s.cluster.Address, "ledger"), box.Sh(consume, s.cluster.Address, "broker-ledger"))
	for _, folder := range []string{"data-backup", "broker-backup", "cluster-backup", "served"} {
		assert.Contains(t, box.Sh(`topicfs check "$1"`, folder), "no problems")
	}
	t.Run("a cluster's refusals", func(t *testing.T) { refuseOthersRecords(t, s.cluster.Source()) })
	t.Run("a cluster never keeps less", func(t *testing.T) { neverKeepLess(t, s.cluster.Source()) })
	t.Run("a cluster takes what its settings would refuse", func(t *testing.T) { takeWhatSettingsRefuse(t, s.cluster.Source()) })
	t.Run("deleted keys on a cluster", func(t *testing.T) { keepKeysDeleted(t, s.cluster.Source()) })
	t.Run("lost answers", func(t *testing.T) { loseAnswers(t, s.cluster.Address) })
	t.Run("a late write to a broker", func(t *testing.T) { raceWithAGhost(t, s.cluster.Source()) })
	t.Run("a late write to a listener", func(t *testing.T) { raceWithAGhost(t, own.source()) })
}

// killMidway kills a copy on each route once it has written some of what is new.
func killMidway(t *testing.T, box *harness.Box, routes []route, random *rand.Rand) {
	var all sync.WaitGroup
	for _, r := range routes {
		p, enough := box.StartCmd(copyCommand(box, r.args("", "--follow")...)), 1+random.IntN(roundBytes)
		all.Go(func() {
			for deadline := time.Now().Add(harness.Patience); bytesWritten(p) < enough && p.Running() && time.Now().Before(deadline); {
				time.Sleep(time.Millisecond)
			}
			assert.GreaterOrEqual(t, bytesWritten(p), enough, "%v:\n%s", r, p.Stderr())
			p.Kill()
		})
	}
	all.Wait()
}

// awaitCleaner waits until Kafka's has nothing left to do, so that the source stays as it is read.
func awaitCleaner(t *testing.T, s *sources) {
	harness.Eventually(t, "the cleaner has reached the last segment", func() bool {
		return s.box.Try(`last=$(ls "$1"/state-0/*.log | tail -n 1); grep -qx "state 0 $((10#$(basename $last .log)))" "$1"/cleaner-offset-checkpoint`, s.cluster.DataDir(1)).Code == 0
	})
	_, err := s.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "min.compaction.lag.ms", Value: new("999999999")}}, "state")
	require.NoError(t, err)
}

func (r route) assertCopied(t *testing.T, box *harness.Box, want []record, path string) {
	topic, rest, _ := strings.Cut(path, "/")
	for _, suffix := range []string{"", "-anew"} {
		what := fmt.Sprintf("%s-%s%s/%s.jsonl", r.name, topic, suffix, rest)
		got := read(t, box, r.dest, what)
		what += " in " + r.dest
		if topic == "state" && suffix == "" {
			// It was copied between compactions, so it also has records that the source has dropped since.
			texts := slices.Sorted(slices.Values(contents(got)))
			require.Len(t, slices.Compact(texts), len(got), "%s has a record twice", what)
			kept := contents(want)
			got = slices.DeleteFunc(got, func(own record) bool { return !slices.Contains(kept, own.content) })
		}
		if r.keepsOffsets() {
			requireSame(t, want, got, what)
		} else {
			requireSame(t, contents(want), contents(got), what)
		}
	}
}

// raceWithAGhost runs two copies from one checkpoint at once, so that each meets writes that its
// own producer id made and that it has not seen, as a killed copy's late requests are.
func raceWithAGhost(t *testing.T, dest string) {
	box := harness.New(t)
	box.Sh(`echo 0 | topicfs append --create data raced/append; echo max.message.bytes=20000 | topicfs append data raced/config`)
	mustCopy(t, box, "data", dest)
	box.Sh(`cp -r state ghost; seq 100000 | topicfs append data raced/append
		topicfs copy --state-dir ghost data "$1" & topicfs copy --state-dir state data "$1"; wait $!
		topicfs cat --cache-dir cache "$1" raced/log | cmp - <(seq 0 100000)`, dest)
}
