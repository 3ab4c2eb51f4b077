// Package conformance holds topicfs to what real Apache Kafka writes, reads and answers.
package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// record is a record as the oracle prints it, after its offset.
type record struct {
	offset int64
	rest   string
}

// verdict is what Kafka's read-committed consumer gives, by partition path.
type verdict struct {
	records map[string][]record
	times   map[string]map[int64]int64
}

func runOracle(t *testing.T, box *harness.Box, cluster *kafka.Cluster, args ...string) string {
	t.Helper()
	source := filepath.Join(harness.Root(), "test/conformance/testdata/Oracle.java")
	return box.Sh(`exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$@"`,
		append([]string{kafka.Classpath(t), source, cluster.Address}, args...)...)
}

func askKafka(t *testing.T, box *harness.Box, cluster *kafka.Cluster, topics ...string) verdict {
	t.Helper()
	v := verdict{records: map[string][]record{}, times: map[string]map[int64]int64{}}
	for line := range strings.Lines(runOracle(t, box, cluster, append([]string{"read"}, topics...)...)) {
		words := strings.SplitN(strings.TrimSpace(line), " ", 4)
		var first, second int64
		switch words[0] {
		case "record":
			_, err := fmt.Sscan(words[2], &first)
			require.NoError(t, err)
			v.records[words[1]] = append(v.records[words[1]], record{first, words[3]})
		case "time":
			_, err := fmt.Sscan(words[2]+" "+words[3], &first, &second)
			require.NoError(t, err)
			if v.times[words[1]] == nil {
				v.times[words[1]] = map[int64]int64{}
			}
			v.times[words[1]][first] = second
		}
	}
	require.NotEmpty(t, v.records)
	return v
}

// pair is a key and a value as a .jsonl line has them.
type pair struct {
	Key         *string `json:"key"`
	KeyBase64   []byte  `json:"key_base64"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64"`
}

func show(text *string, binary []byte) string {
	switch {
	case binary != nil:
		return fmt.Sprintf("x%x", binary)
	case text != nil:
		return fmt.Sprintf("x%x", *text)
	}
	return "null"
}

func parseRecords(t *testing.T, jsonl string) (records []record) {
	t.Helper()
	for line := range strings.Lines(jsonl) {
		var r struct {
			pair
			Offset, Timestamp int64
			Headers           []pair
		}
		require.NoError(t, json.Unmarshal([]byte(line), &r))
		rest := fmt.Sprintf("%d %s %s", r.Timestamp, show(r.Key, r.KeyBase64), show(r.Value, r.ValueBase64))
		for _, h := range r.Headers {
			rest += fmt.Sprintf(" %s=%s", show(h.Key, h.KeyBase64), show(h.Value, h.ValueBase64))
		}
		records = append(records, record{r.Offset, rest})
	}
	return records
}

func readView(t *testing.T, path string) []record {
	t.Helper()
	return parseRecords(t, readText(t, path))
}

// readText reads a view, and checks that its size is true.
func readText(t *testing.T, path string) string {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	info, err := file.Stat()
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.EqualValues(t, len(content), info.Size(), path)
	return string(content)
}

// agrees checks a mount against the verdict on the partitions that it covers.
func (v verdict) agrees(t *testing.T, mount *harness.Mount, only ...string) {
	t.Helper()
	for path, want := range v.records {
		if len(only) > 0 && !slices.Contains(only, path) {
			continue
		}
		whole := readText(t, mount.Path(path+"/log.jsonl"))
		require.Equal(t, want, parseRecords(t, whole), path)
		// Parsing is slow, so the other views are compared with the text that has just proved right.
		lines := strings.SplitAfter(whole, "\n")
		place := func(offset int64) int {
			return sort.Search(len(want), func(i int) bool { return want[i].offset >= offset })
		}
		require.Equal(t, want[max(len(want)-7, 0):], readView(t, mount.Path(path+"/offset/-7.jsonl")), path)
		for time, offset := range v.times[path] {
			fromTime, someOffsets := fmt.Sprintf("%s/time/%d.jsonl", path, time), fmt.Sprintf("%s/offset/%d-%d.jsonl", path, offset, offset+19)
			require.Equal(t, strings.Join(lines[place(offset):], ""), readText(t, mount.Path(fromTime)), fromTime)
			require.Equal(t, strings.Join(lines[place(offset):place(offset+20)], ""), readText(t, mount.Path(someOffsets)), someOffsets)
		}
	}
}

// awaitCheckpoint waits until one of a broker's checkpoint files has a line.
func awaitCheckpoint(t *testing.T, cluster *kafka.Cluster, name, line string) {
	t.Helper()
	harness.Eventually(t, name+" has "+line, func() bool {
		content, _ := os.ReadFile(filepath.Join(cluster.DataDir(1), name))
		return strings.Contains(string(content), "\n"+line+"\n")
	})
}

func startBroker(t *testing.T, properties ...string) *kafka.Cluster {
	return kafka.Start(t, kafka.Options{Properties: append([]string{
		"log.cleaner.backoff.ms=100", "log.initial.task.delay.ms=100", "log.segment.delete.delay.ms=3600000",
		"log.flush.start.offset.checkpoint.interval.ms=200", "log.flush.offset.checkpoint.interval.ms=200",
		"transaction.state.log.num.partitions=1",
	}, properties...)})
}
