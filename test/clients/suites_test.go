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
	franzGoTests = `^Test(UnknownGroupOffsetFetchPinned|Ping|Issue.*|Consume.*|DirectPartitionPurge|` +
		`AddRemovePartitions|PauseIssue.*|Pooling|GroupSimple|HookPollStart|GroupETL|Client_Produce.*)$`
	// These need the topic __consumer_offsets, or KIP-848.
	franzGoNotOffered = `^TestConsumeRegex$|TestGroupSimple/848|TestGroupETL//848|TestTxnEtl//848`
)

func TestFranzGosIntegrationTests(t *testing.T) {
	harness.Long(t)
	box := harness.New(t)
	box.Timeout = 3 * harness.Patience
	box.Sh(`go test -C "$1" -c -vet=off -o "$PWD/kgo.test" github.com/twmb/franz-go/pkg/kgo`, harness.Root())
	box.Env = append(box.Env, "KGO_TEST_RF=1", "KGO_TEST_RECORDS=5000", "KGO_TEST_MAX_TOPIC_PARTS=3", "KGO_LOG_LEVEL=none")
	// Each case that is skipped keeps a place in the suite's semaphore, so the transactions get a process of their own.
	result := inOwnNetwork(t, box, `for tests in "$1" ^TestTxnEtl$; do
./kgo.test -test.v -test.parallel 32 -test.timeout 2m -test.run "$tests" -test.skip "$2"; done`, franzGoTests, franzGoNotOffered)
	require.Zero(t, result.Code, "%s\n%s\n%s", result.Stdout, result.Stderr, box.ReadFile("log"))

	// The suite skips what a broker does not offer, so a loss would pass unseen without a count.
	assert.Len(t, firstGroups(`(?m)^--- PASS: (\S+)`, result.Stdout), 31)
	assert.ElementsMatch(t, []string{"TestConsumeRegexShareSkipsInternal", "TestIssueProduceBrokerTooOldFailsRecords"}, firstGroups(`(?m)^\s*--- SKIP: (\S+)`, result.Stdout))
}

const librdkafkaTests = "1 2 3 5 7 8 11 12 13 14 15 17 18 20 21 22 26 29 30 31 33 34 35 36 40 41 42 44 50 51 54 56 57 59 60 61 " +
	"63 65 69 70 73 83 85 89 90 91 92 93 99 102 103 112 114 118 122 127 129 130 132 137 140"

func TestLibrdkafkasSuite(t *testing.T) {
	if !harness.Soak() {
		t.Skip("only a soak compiles librdkafka")
	}
	home, box := installed(t, "librdkafka"), harness.New(t)
	box.Timeout = 10 * harness.Patience
	box.Env = append(box.Env, "PARTITIONS=4", "LD_LIBRARY_PATH="+home+"/src:"+home+"/src-cpp")
	box.WriteFile("test.conf", "bootstrap.servers=127.0.0.1:9092\n")
	// Each test has a process of its own, since some abort when they fail.
	result := inOwnNetwork(t, box, `printf '%04d\n' $2 | xargs -P 8 -I {} sh -c \
		'TESTS={} timeout 180 "$0" -L -Q -E -K -V 4.4.0 > {}.log 2>&1 && echo passed {} || echo failed {}' "$1/tests/test-runner"`, home, librdkafkaTests)
	require.Zero(t, result.Code, result.Stderr)
	failed := firstGroups(`(?m)^failed (\d+)`, result.Stdout)
	for _, number := range failed {
		t.Errorf("%s has failed:\n%s", number, box.Try(`grep -a -m 2 -A 3 'TEST FAILURE' $1.log || tail $1.log`, number).Stdout)
	}

	assert.Len(t, firstGroups(`(?m)^passed (\d+)`, result.Stdout), len(strings.Fields(librdkafkaTests)))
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
