package clients

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
	"topicfs/test/internal/transcript"
)

const (
	franzGoTests = `^Test(UnknownGroupOffsetFetchPinned|Ping|Issue.*|Consume.*|848RegexBrokerResolves|DirectPartitionPurge|` +
		`AddRemovePartitions|PauseIssue.*|Pooling|GroupSimple|HookPollStart|GroupETL|TxnEtl|Client_Produce.*)$`
	// These need the topic __consumer_offsets, or share groups.
	franzGoNotOffered = `^TestConsumeRegex$|^Test848RegexBrokerResolves$|^TestConsumeRegexShare`
)

func TestFranzGosIntegrationTests(t *testing.T) {
	harness.Long(t)
	box := harness.New(t)
	box.Timeout = 3 * harness.Patience
	box.Sh(`go test -C "$1" -c -vet=off -o "$PWD/kgo.test" github.com/twmb/franz-go/pkg/kgo`, harness.Root())
	box.Env = append(box.Env, "KGO_TEST_RF=1", "KGO_TEST_RECORDS=5000", "KGO_TEST_MAX_TOPIC_PARTS=3", "KGO_LOG_LEVEL=none")
	result := inOwnNetwork(t, box, `./kgo.test -test.v -test.parallel 32 -test.timeout 5m -test.run "$1" -test.skip "$2"`, franzGoTests, franzGoNotOffered)
	require.Zero(t, result.Code, "%s\n%s\n%s", result.Stdout, result.Stderr, box.ReadFile("log"))

	// The suite skips what a broker does not offer, so a loss would pass unseen without a count.
	assert.Len(t, firstGroups(`(?m)^--- PASS: (\S+)`, result.Stdout), 31)
	assert.Len(t, firstGroups(`(?m)^\s+--- PASS: (\S*/848\S*)`, result.Stdout), 7)
	assert.ElementsMatch(t, []string{"TestIssueProduceBrokerTooOldFailsRecords"}, firstGroups(`(?m)^\s*--- SKIP: (\S+)`, result.Stdout))
}

const librdkafkaTests = "1 2 3 5 7 8 11 12 13 14 15 17 18 20 21 22 26 29 30 31 33 34 35 36 40 41 42 44 50 51 54 56 57 59 60 61 " +
	"63 65 69 70 73 83 85 89 90 91 92 93 99 102 103 112 114 118 122 127 129 130 132 137 140"

// librdkafkaGroupTests are the others that have cases for KIP-848, and need neither a mock nor Kafka's scripts.
const librdkafkaGroupTests = " 45 84 113 120 153"

func TestLibrdkafkasSuite(t *testing.T) {
	if !harness.Soak() {
		t.Skip("only a soak compiles librdkafka")
	}
	t.Run("classic", func(t *testing.T) { runLibrdkafka(t, "classic", librdkafkaTests) })
	t.Run("consumer", func(t *testing.T) { runLibrdkafka(t, "consumer", librdkafkaTests+librdkafkaGroupTests) })
}

func runLibrdkafka(t *testing.T, protocol, tests string) {
	home, box := installed(t, "librdkafka"), harness.New(t)
	box.Timeout = 10 * harness.Patience
	box.Env = append(box.Env, "PARTITIONS=4", "TEST_CONSUMER_GROUP_PROTOCOL="+protocol, "LD_LIBRARY_PATH="+home+"/src:"+home+"/src-cpp")
	box.WriteFile("test.conf", "bootstrap.servers=127.0.0.1:9092\n")
	// Each test has a process of its own, since some abort when they fail.
	result := inOwnNetwork(t, box, `printf '%04d\n' $2 | xargs -P 8 -I {} sh -c \
		'TESTS={} timeout 600 "$0" -L -Q -E -K -V 4.4.0 > {}.log 2>&1 && echo passed {} || echo failed {}' "$1/tests/test-runner"`, home, tests)
	require.Zero(t, result.Code, result.Stderr)
	failed := firstGroups(`(?m)^failed (\d+)`, result.Stdout)
	for _, number := range failed {
		t.Errorf("%s has failed:\n%s", number, box.Try(`grep -a -m 2 -A 3 'TEST FAILURE' $1.log || tail $1.log`, number).Stdout)
	}

	assert.Len(t, firstGroups(`(?m)^passed (\d+)`, result.Stdout), len(strings.Fields(tests)))
}

func firstGroups(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestClientCompatibilityTest(t *testing.T) {
	t.Parallel()
	args := []string{"--bootstrap-server", serve(t).address, "--topic", "compatibility", "--num-cluster-nodes", "1"}
	for _, feature := range strings.Fields("offsets-for-times cluster-id create-topics describe-acls describe-configs idempotent-producer") {
		args = append(args, "--"+feature+"-supported", "true")
	}
	result := kafka.Tool(t, "", "ClientCompatibilityTest", append(args, "--expect-record-too-large-exception", "false")...)
	require.Zero(t, result.Code, "%s%s", result.Stdout, result.Stderr)
	assert.Contains(t, result.Stdout, "SUCCESS.")
}

// TestPortableTranscripts mounts the listener as a cluster.
func TestPortableTranscripts(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	transcript.Run(t, transcript.Source{
		Kind: "cluster",
		Open: func(t testing.TB) (string, []string) {
			return "kafka://" + serve(t).address, []string{"--allow-delete", "--cache-dir", t.TempDir()}
		},
	}, "../testdata/script/portable/*.txtar")
}
