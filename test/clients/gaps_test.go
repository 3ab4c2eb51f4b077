package clients

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// cleanedLogs makes a topic for each shape that cleaning leaves. A large record keeps its own batch
// through compaction, so an empty batch covers any gap before it.
const cleanedLogs = `
	topic() { t=mnt/$1; shift; mkdir $t; printf '%s\n' delete.retention.ms=0 "$@" > $t/config; }
	small() { for key; do printf '%s\tv\n' $key; done >> $t/append.kv; }
	large() { for key; do printf '%s\t%s\n' $key $(head -c 6000 /dev/urandom | base64 -w0) >> $t/append.kv; done; }
	drop() { rm $t/keys/x; while grep -q '"key":"x"' $t/log.jsonl; do echo clean > $t/ctl; done; }

	topic emptied cleanup.policy=compact;       small x x x; drop
	topic refilled cleanup.policy=compact;      small x x x; drop; small a
	topic empty-last cleanup.policy=compact;    small a b c; large d; small x x; drop
	topic empty-between cleanup.policy=compact segment.bytes=20000
	for key in a b c d e f; do large x x x $key; small x x; done; drop; small g
	for codec in uncompressed gzip; do
		topic thinned-$codec cleanup.policy=compact compression.type=$codec
		small a x b; seq -f $'x\t%g' 100000 >> $t/append.kv; drop
	done
	topic starts-in-gap cleanup.policy=compact,delete compression.type=gzip
	small a x x x x; drop; small b; echo 'delete-before 3' > $t/0/ctl
	t=mnt/restarted; small b x c; drop
	topic packed compression.type=gzip
	for i in $(seq 150); do echo $i >> $t/append; done; printf 'roll\nclean\n' > $t/ctl; echo 'delete-before 140' > $t/0/ctl`

func TestEveryClientReadsCleanedAndCopiedLogsToTheEnd(t *testing.T) {
	t.Parallel()
	harness.Need(t, "node")
	goreaders := installed(t, "goreaders")
	clients := []struct {
		name, script string
		args         []string
		seesEnd      bool
		process      *harness.Process
	}{
		{name: "KafkaJS", script: `env NODE_PATH=$1/node_modules KAFKAJS_LOG_LEVEL=nothing node "$2"`, args: []string{installed(t, "kafkajs"), testdata("follow.js")}},
		{name: "Java", script: java + ` "$2"`, args: []string{kafka.Classpath(t), testdata("Follow.java")}, seesEnd: true},
		{name: "librdkafka", script: `"$@"`, args: []string{harness.Python(t), testdata("follow.py")}, seesEnd: true},
		{name: "franz-go", script: `"$1"/goreaders franz-go`, args: []string{goreaders}},
		{name: "Sarama", script: `"$1"/goreaders sarama`, args: []string{goreaders}},
		{name: "kafka-go", script: `"$1"/goreaders kafka-go`, args: []string{goreaders}},
	}
	b := &broker{Box: harness.New(t), t: t}
	origin := b.Mount("data", "mnt", "--listen", "0")
	b.Sh(`mkdir mnt/restarted; printf '%s\n' cleanup.policy=compact delete.retention.ms=0 > mnt/restarted/config
		printf '%s\tv\n' a x >> mnt/restarted/append.kv`)
	origin.Crash() // which raises the leader epoch
	b.Sh(cleanedLogs)
	origin.Stop()
	b.Sh(`cp -a data origin; topicfs copy origin data $(topicfs ls data | sed 's/.*/&:&-copy/')`)
	b.mount = b.Mount("data", "mnt", "--listen", "0")
	b.setAddress(b.mount.ListenAddress())

	topics, limits := strings.Fields(b.Sh(`ls mnt`)), []string{"1", "1000000"}
	require.Len(t, topics, 18)
	b.Env = append(b.Env, "LIMITS="+strings.Join(limits, " "))
	for i, c := range clients {
		clients[i].process = b.Start("exec "+c.script+" "+strings.Join(topics, " "), c.args...)
	}

	// The second round shows that no client has repeated a record, or got stuck, while it waited at the end.
	// Before the third the leader epoch rises, and clients check their positions against it.
	records, withEnd := map[string][]string{}, map[string][]string{}
	for round := range 3 {
		if round == 2 {
			assert.Empty(t, b.ReadFile("mnt/.topicfs/errors"))
			// KafkaJS knows no epochs, and may go back to its last commit.
			clients[0].process.Kill()
			clients = clients[1:]
			b.mount.Crash()
		}
		for _, topic := range topics {
			if round > 0 {
				b.Sh(`printf 'last\tv\n' >> mnt/$1/append.kv`, topic)
			}
			offsets := strings.Fields(b.Sh(`grep -o '"offset":[0-9]*' mnt/$1/log.jsonl | cut -d: -f2 || true`, topic))
			for _, limit := range limits {
				reader := limit + " " + topic
				withEnd[reader] = append(withEnd[reader], offsets[len(records[reader]):]...)
				if round == 0 {
					withEnd[reader] = append(withEnd[reader], "end")
				}
				if len(offsets) > 0 {
					records[reader] = offsets
				}
			}
		}
		for _, c := range clients {
			want := records
			if c.seesEnd {
				want = withEnd
			}
			harness.Eventually(t, fmt.Sprint(c.name, " in round ", round), func() bool {
				require.True(t, c.process.Running(), "%s: %s", c.name, c.process.Stderr())
				got := linesByReader(c.process.Stdout())
				for reader := range want {
					if len(got[reader]) < len(want[reader]) {
						return false
					}
				}
				return true
			})
			require.Equal(t, want, linesByReader(c.process.Stdout()), c.name)
		}
	}
}

// linesByReader groups the last words of whole lines by what comes before them.
func linesByReader(output string) map[string][]string {
	found := map[string][]string{}
	for line := range strings.Lines(output) {
		if at := strings.LastIndexByte(line, ' '); at >= 0 && strings.HasSuffix(line, "\n") {
			found[line[:at]] = append(found[line[:at]], strings.TrimSpace(line[at:]))
		}
	}
	return found
}

func TestFetchesCountInTheMetrics(t *testing.T) {
	t.Parallel()
	harness.Need(t, "kcat")
	b := mount(t)
	b.Sh(`mkdir mnt/t; for i in $(seq 300); do seq 10 >> mnt/t/append; done; kcat -b $BROKER -C -t t -e -q -X max.partition.fetch.bytes=20000`)
	assert.Equal(t, b.Sh(`stat -c %s data/t-0/*.log; echo 3000`), b.Sh(`awk '/^topicfs_(bytes|records)_out_total/ { print $2 }' mnt/.topicfs/metrics`))
}

func TestCopyingThroughTheListenerStopsAtDamage(t *testing.T) {
	t.Parallel()
	b := mount(t, "-X", "log.pack.enable=false")
	b.Sh(`mkdir mnt/t; for i in $(seq 100 299); do echo $i >> mnt/t/append; done; echo roll > mnt/t/ctl`)
	b.mount.Stop()
	// The last byte of the base offset of batch 100.
	b.Sh(`log=data/t-0/00000000000000000000.log; printf '\x74' | dd of=$log bs=1 seek=$(($(stat -c %s $log) / 2 + 7)) conv=notrunc status=none`)
	b.mount = b.Mount("data", "mnt", "--listen", "0")
	b.setAddress(b.mount.ListenAddress())

	result := b.Try(`topicfs copy --cache-dir cache kafka://$BROKER backup t`)
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "at offset 100: the leader finds its batch damaged")
	assert.Equal(t, b.Sh(`seq 100 199`), b.Sh(`topicfs cat backup t/log`))
	assert.Contains(t, b.ReadFile("mnt/.topicfs/errors"), "the batch says that it starts at offset 116, not 100")
}

func TestJoinedBatchesAreNoLostTailToAFollower(t *testing.T) {
	t.Parallel()
	b := mount(t)
	b.Sh(`mkdir mnt/packed mnt/compacted; echo cleanup.policy=compact > mnt/compacted/config
		printf '1\tsuperseded\n' >> mnt/compacted/append.kv`)
	for _, topic := range []string{"packed", "compacted"} {
		b.Sh(`for i in $(seq 200); do printf '%s\t%s\n' $i $i >> mnt/$1/append.kv; done`, topic)
		follower := b.Start(`exec topicfs cat --cache-dir cache kafka://$BROKER $1/log.follow`, topic)
		shows := func(want string) {
			harness.Eventually(t, "the follower", func() bool {
				require.True(t, follower.Running(), follower.Stderr())
				return follower.Stdout() == want
			})
		}
		before := b.ReadFile("mnt/" + topic + "/log")
		shows(before)
		// It looks for a lost tail once it has had to connect again.
		b.Sh(`printf 'roll\nclean\n' > mnt/$1/ctl`, topic)
		b.mount.Reload()
		b.Sh(`printf 'k\tlast\n' >> mnt/$1/append.kv`, topic)
		shows(before + "last\n")
		follower.Kill()
	}
}
