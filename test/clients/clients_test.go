package clients

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// java is how the tests run a source file, with the class path as $1.
const java = `java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dorg.slf4j.simpleLogger.defaultLogLevel=error -cp "$1"`

// Each client produces the keys k1 to k3 to a new topic, named out. Then, as the group g, it prints
// what the topic in holds up to the value "last", and commits. All is on default settings, but
// that a new group starts at the earliest offset.
func TestClientsOnDefaultSettings(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]func(*testing.T) (script string, args []string){
		"Java": func(t *testing.T) (string, []string) {
			return java + ` "$2"`, []string{kafka.Classpath(t), testdata("RoundTrip.java")}
		},
		"Java with KIP-848": func(t *testing.T) (string, []string) {
			return java + ` "$2" consumer`, []string{kafka.Classpath(t), testdata("RoundTrip.java")}
		},
		"confluent-kafka with KIP-848": func(t *testing.T) (string, []string) {
			return `"$@" consumer`, []string{harness.Python(t), testdata("with_confluent_kafka.py")}
		},
		"kcat": func(t *testing.T) (string, []string) {
			harness.Need(t, "kcat")
			return `printf 'k%s:v%s\n' 1 1 2 2 3 3 | kcat -b $BROKER -P -t out -K:
				kcat -b $BROKER -G g -X auto.offset.reset=earliest -e -q in`, nil
		},
		"confluent-kafka": func(t *testing.T) (string, []string) {
			return `"$@"`, []string{harness.Python(t), testdata("with_confluent_kafka.py")}
		},
		"kafka-python": func(t *testing.T) (string, []string) {
			return `"$@"`, []string{harness.Python(t), testdata("with_kafka_python.py")}
		},
		"KafkaJS": func(t *testing.T) (string, []string) {
			harness.Need(t, "node")
			return `NODE_PATH=$1/node_modules KAFKAJS_LOG_LEVEL=nothing node "$2"`, []string{installed(t, "kafkajs"), testdata("with_kafkajs.js")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script, args := command(t)
			b := mount(t)
			// Compaction empties the first segments and thins the next, which has stalled clients of other servers.
			b.Sh(`mkdir mnt/in; printf '%s\n' cleanup.policy=compact segment.bytes=1024 > mnt/in/config
				for i in $(seq 100); do printf 'a\t%s\n' $i >> mnt/in/append.kv; done
				printf 'b\tkept\na\tagain\nc\tthird\na\tnewest\n' >> mnt/in/append.kv
				printf 'roll\nclean\n' > mnt/in/ctl
				printf 'd\tlast\n' >> mnt/in/append.kv`)
			assert.Equal(t, "kept\nthird\nnewest\nlast\n", b.Sh(script, args...))
			assert.Equal(t, "k1\tv1\nk2\tv2\nk3\tv3\n", b.ReadFile("mnt/out/log.kv"))
			assert.Equal(t, "after\n", b.Sh(`printf 'e\tafter\n' >> mnt/in/append.kv; cat mnt/in/groups/g/pending`))
			assert.Empty(t, b.ReadFile("mnt/.topicfs/errors"))
		})
	}
}

func TestWhatIsNotOfferedFailsAtOnce(t *testing.T) {
	t.Parallel()
	classpath := kafka.Classpath(t) + ":" + installed(t, "streams") + "/*"
	b := mount(t)
	// The clients' own timeouts are longer than the test's patience.
	assert.Regexp(t, "^no share groups\nno streams groups\n.*topicfs does not offer quotas", b.Sh("mkdir mnt/in; "+java+` "$2"`, classpath, testdata("NotOffered.java")))
	assert.Regexp(t, "(?s)offer share groups.*offer streams groups.*offer quotas", b.ReadFile("mnt/.topicfs/errors"))
}

func TestAStreamsWordCount(t *testing.T) {
	t.Parallel()
	classpath := kafka.Classpath(t) + ":" + installed(t, "streams") + "/*"
	b := mount(t, "-X", "num.partitions=2")
	b.Sh(`mkdir mnt/text mnt/counts; echo cleanup.policy=compact > mnt/counts/config`)
	// The second run has no state of its own, and restores the counts from their changelog.
	for _, run := range []struct{ text, counts string }{
		{"to be or\nnot to be\n", "be 2\nnot 1\nor 1\nto 2\n"},
		{"be brief\n", "be 3\nbrief 1\nnot 1\nor 1\nto 2\n"},
	} {
		b.Sh(`printf %s "$1" >> mnt/text/append; rm -rf state`, run.text)
		streams := b.Start("exec "+java+` "$2"`, classpath, testdata("WordCount.java"))
		harness.Eventually(t, "the counts", func() bool {
			require.True(t, streams.Running(), streams.Stderr())
			return b.Sh(counts) == run.counts
		})
		b.WriteFile("stop", "")
		require.Zero(t, streams.Wait().Code, streams.Stderr())
		assert.Empty(t, b.Sh(`rm stop; cat mnt/text/groups/wordcount/pending`))
	}
}

func TestKafkasTools(t *testing.T) {
	t.Parallel()
	b := mount(t)
	tool := b.tool
	tool("TopicCommand", "--create --topic t --partitions 2 --config retention.ms=1000000 --config min.insync.replicas=1")
	tool("ConfigCommand", "--alter --topic t --add-config segment.ms=5000 --delete-config retention.ms")
	assert.Equal(t, "segment.ms=5000\n", b.Sh(`grep -E '^(segment|retention).ms=[15]' mnt/t/config`))
	assert.Contains(t, tool("TopicCommand", "--describe --topic t"), "PartitionCount: 2 ReplicationFactor: 1 Configs: min.insync.replicas=1,segment.ms=5000")

	b.Sh(`seq 5 >> mnt/t/1/append; mkdir mnt/t/groups/g`)
	assert.Equal(t, "t:0:0 t:1:5", tool("GetOffsetShell", "--topic t"))
	tool("ConsumerGroupCommand", "--group g --topic t:1 --reset-offsets --to-offset 3 --execute")
	assert.Equal(t, "4\n5\n", b.ReadFile("mnt/t/groups/g/pending"))
	assert.Contains(t, tool("ConsumerGroupCommand", "--group g --describe"), "g t 1 3 5 2")

	// The kernel has just cached these names.
	tool("TopicCommand", "--delete --topic t")
	assert.Equal(t, "new\n", b.Sh(`test ! -e mnt/t; mkdir mnt/t; echo new >> mnt/t/append; cat mnt/t/log`))
}

func TestTailFollowsAClient(t *testing.T) {
	t.Parallel()
	harness.Need(t, "kcat")
	b := mount(t)
	b.Sh(`mkdir mnt/t; echo first >> mnt/t/append`)
	tail := b.Start(`exec tail -f -s 0.05 mnt/t/log`)
	consumer := b.Start(`exec kcat -b $BROKER -C -t t -u -q -E`)
	bothShow := func(want string) {
		harness.Eventually(t, want, func() bool { return tail.Stdout() == want && consumer.Stdout() == want })
	}
	bothShow("first\n")
	b.Sh(`echo second | kcat -b $BROKER -P -t t -z zstd; echo third >> mnt/t/append`)
	bothShow("first\nsecond\nthird\n")
	b.mount.Reload()
	b.Sh(`echo fourth | kcat -b $BROKER -P -t t`)
	bothShow("first\nsecond\nthird\nfourth\n")
}

func TestConsumeDoesNotRunBesideAMemberOfItsGroup(t *testing.T) {
	t.Parallel()
	harness.Need(t, "kcat")
	b := mount(t)
	b.Sh(`mkdir -p mnt/t/groups/g mnt/out`)
	worker := b.Start(`exec topicfs consume --follow mnt/t/groups/g -- cat`)
	script := b.Start(`exec 3<> mnt/out/append.staged 4> mnt/t/groups/g/commit.staged; read token <&3; echo twice >&3; echo ready
		until test -e go; do sleep 0.05; done; /bin/echo $token 0 1 >&4`)
	b.Sh(`echo first >> mnt/t/append`)
	harness.Eventually(t, "a commit", func() bool { return b.Sh(`cat mnt/t/groups/g/pending`) == "" && script.Stdout() != "" })

	b.Start(`exec kcat -b $BROKER -G g -X enable.auto.commit=false -X enable.auto.offset.store=false -q t`)
	harness.Eventually(t, "a member", func() bool { return b.Try(`grep -q Stable mnt/.topicfs/groups/g/members`).Code == 0 })
	b.Sh(`echo second >> mnt/t/append; touch go`)
	assert.Contains(t, worker.Wait().Stderr, "has live members")
	assert.Equal(t, "first\n", worker.Stdout())
	assert.Contains(t, script.Wait().Stderr, "busy")
	late := b.Try(`topicfs consume mnt/t/groups/g --output mnt/out/append -- tee ran`)
	assert.Contains(t, late.Stderr, "has live members")
	assert.Equal(t, "second\n", b.Sh(`test ! -e ran && cat mnt/out/log mnt/t/groups/g/pending`))
}

func TestNobodyMakesOneOfKafkasOwnTopics(t *testing.T) {
	t.Parallel()
	harness.Need(t, "kcat")
	b := mount(t)
	for _, name := range []string{"__consumer_offsets", "__transaction_state"} {
		assert.Contains(t, b.Sh(`kcat -b $BROKER -L -X allow.auto.create.topics=true -t $1`, name), "Unknown topic")
		assert.Contains(t, b.Try(`mkdir mnt/$1`, name).Stderr, "Invalid argument")
	}
	assert.Equal(t, "__own\n", b.Sh(`kcat -b $BROKER -L -X allow.auto.create.topics=true -t __own > /dev/null; ls mnt`))
}
