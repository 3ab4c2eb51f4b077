package cluster

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

func TestThreeBrokers(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "kcat")
	b := broker{Cluster: kafka.Start(t, kafka.Options{Brokers: 3})}
	t.Run("saved-replicas", func(t *testing.T) { testSavedConfigKeepsReplicas(t, b.newSession(t, "saved-replicas")) })
	t.Run("one-frozen", func(t *testing.T) { testOneBrokerFrozen(t, b.newSession(t, "one-frozen")) })
	t.Run("leader-killed", func(t *testing.T) { testLeaderKilledUnderLoad(t, b.newSession(t, "replicated")) })
}

func testSavedConfigKeepsReplicas(t *testing.T, s *session) {
	s.mountTopic("-X", "default.replication.factor=3")
	s.mount("single", "-X", "default.replication.factor=1", "-X", "retention.ms=1d")
	s.Sh(`mkdir single/$N-other; cp single/$N-other/config saved; cp saved $T/config`)
	s.expect("partitions=1\nreplication.factor=3\nretention.ms=86400000\n", `grep -v '^#' $T/config`)
	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), "kept 3 replicas")
	s.Sh(`cp $T/config $T-other/config; grep replication.factor saved > $T/config`)
	s.eventually("replication.factor=1\nreplication.factor=3\n", `grep -h replication.factor $T/config $T-other/config`)
}

// Broker 1, the first seed, freezes. It is still a leader at first, and then the controller takes its partition offline.
func testOneBrokerFrozen(t *testing.T, s *session) {
	// Nothing times out here, so whatever waits for the frozen broker fails the test.
	patient := []string{"-X", "default.api.timeout.ms=10m", "-X", "request.timeout.ms=10m"}
	s.mount("mnt", append(patient, "-X", "num.partitions=3", "-X", "default.replication.factor=1")...)
	s.mount("hasty", "-X", "default.api.timeout.ms=3s")
	s.Sh(`mkdir $T; for p in 0 1 2; do echo $p >> $T/$p/append; done`)
	var frozen string
	var healthy []string
	for number := range 3 {
		if name := strconv.Itoa(number); s.Try(`grep -q '"leader":1,' $T/$1/status.jsonl`, name).Code == 0 {
			frozen = name
		} else {
			healthy = append(healthy, name)
		}
	}
	require.Len(t, healthy, 2)
	s.Env = append(s.Env, "FROZEN="+frozen, "HEALTHY="+strings.Join(healthy, " "))
	lines := strings.Join(healthy, "\n") + "\n"
	s.awaitOutput(s.Start(`tail -f $T/log`), s.Sh(`cat $T/log`))

	thaw := s.freeze()
	for range 3 {
		s.expect(lines, `for p in $HEALTHY; do cat $T/$p/log; done`)
	}
	const rows = `ls -l $T $T/$FROZEN > /dev/null; jq -r 'select(.end_offset == 1).partition' $T/status.jsonl`
	s.expect(lines, rows)
	s.expect(lines, `for p in $HEALTHY; do topicfs cat "$@" kafka://$B $N/$p/log; done`, patient...)

	s.eventually(frozen+" - - - - - - - - 1\n", `tail -n1 $T/$FROZEN/status | xargs | cut -d' ' -f-10`)
	s.expect(lines, rows)
	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), s.topic+"/"+frozen+" is offline: it has no leader")
	assert.Contains(t, s.Try(`cat hasty/$N/log`).Stderr, "timed out")
	assert.Contains(t, s.ReadFile("hasty/.topicfs/errors"), "the partition is offline")

	waiting := s.Start(`cat $T/$FROZEN/log`)
	s.awaitSyscall(waiting)
	thaw()
	assert.Equal(t, frozen+"\n", waiting.Wait().Stdout)
	s.eventually("0\n1\n2\n", rows)
}
