package cluster

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
	"topicfs/test/internal/markdown"
	"topicfs/test/internal/transcript"
)

func TestScriptOnCluster(t *testing.T) {
	t.Parallel()
	runOnCluster(t, kafka.Options{},
		writeExample(t, "incidents", "several-topics-as-one-folder"), writeExample(t, "incidents", "a-format-for-people"),
		writeExample(t, "incidents", "a-key-through-time"), writeExample(t, "consume", "several-jobs-at-once"), writeExample(t, "groups", "out-of-order"))
}

// writeExample makes a transcript of a section of the manual, and returns its path.
func writeExample(t *testing.T, page, anchor string) string {
	examples, path := markdown.Read(t, "docs/"+page+".md").Examples(), filepath.Join(t.TempDir(), anchor+".txtar")
	at := slices.IndexFunc(examples, func(s markdown.Section) bool { return s.Anchor == anchor })
	require.NotEqual(t, -1, at, anchor)
	require.NoError(t, os.WriteFile(path, []byte("% need jq lnav\n% mount\n"+examples[at].Transcript), 0o644))
	return path
}

func TestScriptOnKafka28(t *testing.T) {
	t.Parallel()
	runOnCluster(t, kafka.Options{Version: "2.8"})
}

func TestScriptOnTieredStorage(t *testing.T) {
	t.Parallel()
	if !harness.Soak() {
		t.Skip("only a soak runs Kafka 3.7")
	}
	runOnCluster(t, kafka.Options{Version: "3.7", Tiered: true})
}

// runOnCluster runs the transcripts that hold for every writable source, and any more.
func runOnCluster(t *testing.T, options kafka.Options, more ...string) {
	cluster := kafka.Start(t, options)
	var turn sync.Mutex // Transcripts share topic names, so they take turns on the broker.
	transcript.Run(t, transcript.Source{
		Kind: "cluster",
		Open: func(t testing.TB) (string, []string) {
			turn.Lock()
			t.Cleanup(turn.Unlock)
			cluster.Empty(t)
			return cluster.Source(), []string{"--allow-delete", "--cache-dir", t.TempDir()}
		},
	}, append(more, "../testdata/script/portable/*.txtar")...)
}
