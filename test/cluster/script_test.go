package cluster

import (
	"sync"
	"testing"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
	"topicfs/test/internal/transcript"
)

func TestScriptOnCluster(t *testing.T) {
	t.Parallel()
	runOnCluster(t, kafka.Options{})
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

// runOnCluster runs the transcripts that hold for every writable source.
func runOnCluster(t *testing.T, options kafka.Options) {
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
	}, "../testdata/script/portable/*.txtar")
}
