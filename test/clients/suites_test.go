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

const franzGoTests = `^Test(UnknownGroupOffsetFetchPinned|Ping|Issue.*|Consume.*|848RegexBrokerResolves|DirectPartitionPurge|` +
	`AddRemovePartitions|PauseIssue.*|Pooling|GroupSimple|HookPollStart|GroupETL|TxnEtl|Client_Produce.*)$`

func TestFranzGosIntegrationTests(t *testing.T) {
	box := harness.New(t)
	box.Timeout = 3 * harness.Patience
	box.Sh(`go test -C "$1" -c -vet=off -o "$PWD/kgo.test" github.com/twmb/franz-go/pkg/kgo`, harness.Root())
	box.Env = append(box.Env, "KGO_TEST_RF=1", "KGO_TEST_RECORDS=5000", "KGO_TEST_MAX_TOPIC_PARTS=3", "KGO_LOG_LEVEL=none")
	result := inOwnNetwork(t, box, `./kgo.test -test.v -test.parallel 32 -test.timeout 5m -test.run "$1"`, franzGoTests)
	require.Zero(t, result.Code, "%s\n%s\n%s", result.Stdout, result.Stderr, box.ReadFile("log"))

	// The suite skips what a broker does not offer, so a loss would pass unseen without a count.
	assert.Len(t, firstGroups(`(?m)^--- PASS: (\S+)`, result.Stdout), 0)
	assert.ElementsMatch(t, []string{}, firstGroups(`(?m)^\s*--- SKIP: (\S+)`, result.Stdout))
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
	transcript.Run(t, transcript.Source{
		Kind: "cluster",
		Open: func(t testing.TB) (string, []string) {
			return "kafka://" + serve(t).address, []string{"--allow-delete", "--cache-dir", t.TempDir()}
		},
	}, "../testdata/script/portable/*.txtar")
}
