package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

func TestKafka28(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "kcat")
	b := broker{Cluster: kafka.Start(t, kafka.Options{Version: "2.8"})}
	t.Run("timestamps", func(t *testing.T) { testLastTimestamp(t, b.newSession(t, "timestamps")) })
	t.Run("recreate", func(t *testing.T) { testRecreate(t, b.newSession(t, "recreate")) })
	t.Run("old-formats", func(t *testing.T) { testOldFormats(t, b.newSession(t, "old-formats")) })
	t.Run("lost-tail", func(t *testing.T) { testLostTail(t, b.newSession(t, "lost-tail")) })
}

func testLastTimestamp(t *testing.T, s *session) {
	s.mountTopic("-X", "retention.ms=-1")
	const status = `grep -o '"first_timestamp.*"last_timestamp":[0-9a-z]*' $T/status.jsonl`
	s.expect(`"first_timestamp":null,"last_timestamp":null`+"\n", status)
	largest := 0
	for _, timestamp := range []int{1000, 2000, 1_600_000_000_123, 1_500_000_000_000, 3000} {
		largest = max(largest, timestamp)
		s.Sh(fmt.Sprintf(`echo '{"value":"v","timestamp":%d}' >> $T/append.jsonl`, timestamp))
		s.expect(fmt.Sprintf(`"first_timestamp":1000,"last_timestamp":%d`+"\n", largest), status)
	}
}

func testRecreate(t *testing.T, s *session) {
	s.mount("mnt", "--allow-delete", "-X", "num.partitions=8")
	s.expect("1\n2\n3\n4\n5\n", `for i in 1 2 3 4 5; do mkdir $T; echo $i >> $T/append; cat $T/log; echo delete > $T/ctl; done`)
}

func testOldFormats(t *testing.T, s *session) {
	s.mountTopic()
	s.Sh(`echo message.format.version=0.9.0 > $T/config; seq 0 99 | kcat -b $B -P -t $N; cat $T/status`)
	s.refused(`cat $T/log`, "Input/output error", "offsets 0-99 have message format v0")
	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), "no later offset can be read")
	s.refused(`echo new >> $T/append`, "Invalid argument", "raise message.format.version")

	s.Sh(`echo message.format.version=0.10.2 > $T/config; seq 100 299 | kcat -b $B -P -t $N -z gzip
		echo message.format.version= > $T/config; seq 300 999 | kcat -b $B -P -t $N`)
	s.refused(`cat $T/log`, "Input/output error", "offsets 0-299 have message formats v0 and v1")
	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), "the first offset that can be read is 300")
	assert.NotContains(t, s.ReadFile("mnt/.topicfs/errors"), "disk")
	s.Sh(`cmp <(seq 300 999) $T/0/offset/300-`)
}

func TestTieredStorage(t *testing.T) {
	t.Parallel()
	if !harness.Soak() {
		t.Skip("only a soak runs Kafka 3.7")
	}
	harness.Need(t, "fuse")
	s := broker{Cluster: kafka.Start(t, kafka.Options{Version: "3.7", Tiered: true})}.newSession(t, "tiered")
	s.mountTopic("-X", "segment.bytes=1MiB")
	s.Sh(records + `printf '%s\n' remote.storage.enable=true local.retention.ms=1 > $T/config; records 1 50000 > in; cat in >> $T/append`)
	harness.Eventually(t, "all records to leave the broker's disk", func() bool {
		logs, _ := filepath.Glob(filepath.Join(s.DataDir(1), "tiered-0", "*.log")) // the pattern is valid
		_, err := os.Stat(filepath.Join(s.DataDir(1), "tiered-0", "00000000000000000000.log"))
		return err != nil && len(logs) == 1
	})
	s.Sh(`(( $(stat -c %s $T/log) >= $(stat -c %s in) ))`)
	s.Sh(`cmp in <(topicfs cat kafka://$B $N/log); cmp <(sed -n 1001p in) $T/0/offset/1000; cmp in $T/log; cmp in $T/time/1h; cat $T/status`)
	s.awaitOutput(s.Start(`cat $T/log.follow`), s.ReadFile("in"))
}
