package cluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

func testOthersTopics(t *testing.T, s *session) {
	s.mount("mnt")
	assert.Contains(t, s.Try(`ls $T`).Stderr, "No such file")
	_, err := s.admin.CreateTopic(s.ctx, 3, 1, map[string]*string{"retention.ms": kadm.StringPtr("1234567")}, s.topic)
	require.NoError(t, err)
	s.eventually(s.topic+"\n", `ls mnt | grep -x $N`)
	s.eventually("partitions=3\nreplication.factor=1\nretention.ms=1234567\n", `grep -v '^#' $T/config`)
	s.Sh(`mkdir $T/groups/$N; ! ls -a mnt | grep __consumer_offsets`)

	writer := s.Start(`exec 3>> $T/0/append; echo first >&3; echo open; until [[ -e gone ]]; do sleep 0.05; done; echo second >&3`)
	s.awaitOutput(writer, "open\n")
	_, err = s.admin.DeleteTopic(s.ctx, s.topic)
	require.NoError(t, err)
	s.eventually("gone\n", `[[ -d $T ]] || echo gone`)
	s.Sh(`mkdir $T; touch gone`)
	assert.Contains(t, writer.Wait().Stderr, "Stale file handle")
	s.expect("partitions=2\n", `cat $T/log; grep partitions= $T/config`) // the broker's default
}

// Kafka takes values that topicfs would not, and empty ones.
func testSavedConfigChangesNothing(t *testing.T, s *session) {
	s.mountTopic()
	values := map[string]string{
		"cleanup.policy": "", "leader.replication.throttled.replicas": "", "max.message.bytes": "500000000", "min.cleanable.dirty.ratio": "0.0001",
	}
	var edits []kadm.AlterConfig
	for key, value := range values {
		edits = append(edits, kadm.AlterConfig{Name: key, Value: &value})
	}
	altered, err := s.admin.AlterTopicConfigs(s.ctx, edits, s.topic)
	require.NoError(t, err)
	require.NoError(t, altered[0].Err)
	s.eventually("cleanup.policy=[]\n", `grep cleanup.policy $T/config`)
	s.Sh(`cp $T/config saved; cp saved $T/config; cmp saved $T/config`)
	s.Sh(`sed 's/^cleanup.policy=.*/cleanup.policy=/' saved > $T/config; cmp saved $T/config`)

	s.Sh(`mkdir $T-copy; grep -v max.message.bytes saved > $T-copy/config`)
	described := kafka.Tool(t, "", "ConfigCommand", "--bootstrap-server", s.Address, "--describe", "--topic", s.topic+"-copy").Stdout
	assert.Contains(t, described, " cleanup.policy= ")
	assert.Contains(t, described, " leader.replication.throttled.replicas= ")
}

func testTopicSettings(t *testing.T, s *session) {
	s.mountTopic("-X", "retention.ms=2d")
	s.Sh(`printf '%s\n' 'cleanup.policy=delete, compact' segment.bytes=64MiB min.insync.replicas=1 min.cleanable.dirty.ratio=1 partitions=3 > $T/config`)
	s.refused(`echo cleanup.policy=compcat > $T/config`, "Invalid argument", "compcat")
	s.refused(`echo retentoin.ms=1 > $T/config`, "Invalid argument", "did you mean retention.ms")
	s.refused(`echo remote.storage.enable=true > $T/config`, "Invalid argument", "INVALID_CONFIG")
	s.refused(`echo replication.factor=2 > $T/config`, "Invalid argument", "number of live brokers")
	s.refused(`echo partitioner=crc32 > $T/config`, "Invalid argument", "-X partitioner=crc32")
	s.refused(`chmod 700 $T`, "not permitted", "ACLs")
	s.refused(`echo roll > $T/ctl`, "Invalid argument", "roll is not available")
	s.refused(`echo clean > $T/ctl`, "Invalid argument", "clean is not available")
	s.Sh(`echo min.cleanable.dirty.ratio= > $T/config; echo flush > $T/ctl; [[ ! -e $T/0/segments ]]`)

	described := kafka.Tool(t, "", "TopicCommand", "--bootstrap-server", s.Address, "--describe", "--topic", s.topic).Stdout
	for _, want := range []string{"PartitionCount: 3", "cleanup.policy=delete,compact", "segment.bytes=67108864", "retention.ms=172800000"} {
		assert.Contains(t, described, want)
	}
	assert.NotContains(t, described, "dirty.ratio")
	s.expect(`"leader":1,"replicas":[1],"isr":[1]}`+"\n", `grep -o '"leader.*' $T/2/status.jsonl`)
}

func testDeletingNeedsLeave(_ *testing.T, s *session) {
	m := s.mountTopic("-X", "cleanup.policy=compact,delete")
	s.Sh(`printf 'a\t1\nb\t2\n' >> $T/append.kv; mkdir $T/groups/$N`)
	deletions := []string{`rm $T/keys/b`, `echo delete-before 1 > $T/0/ctl`, `rmdir $T/groups/$N`, `rmdir $T`, `echo delete > $T/ctl`}
	for _, deletion := range deletions {
		s.refused(deletion, "not permitted", "--allow-delete")
	}
	s.refused(`mv $T/keys/a $T/keys/b`, "not permitted", "--allow-delete")
	s.expect("1\n2\n"+s.topic+"\n", `cat $T/log; ls $T/groups`)

	m.Flags = append(m.Flags, "--allow-delete")
	m.Restart()
	s.refused(`echo delete-before 99 > $T/0/ctl`, "Invalid argument", "OFFSET_OUT_OF_RANGE")
	s.Sh(strings.Join(deletions[:3], "\n"))
	s.expect("b\t2\nb\n", `cat $T/log.kv; ls $T/groups $T/keys | grep -v -e : -e '^$' || true`)
	s.refused(deletions[3], "Directory not empty", "write delete to")
	s.Sh(deletions[4] + `; [[ ! -e $T ]]`)
}

func testGroups(t *testing.T, s *session) {
	s.mountTopic("--allow-delete")
	s.Sh(`seq 5 >> $T/append; mkdir $T/groups/ours; head -n2 $T/groups/ours/pending.jsonl > $T/groups/ours/commit`)
	described := kafka.Tool(t, "", "ConsumerGroupCommand", "--bootstrap-server", s.Address, "--describe", "--group", "ours").Stdout
	assert.Regexp(t, `ours +`+s.topic+` +0 +2 +5 +3`, described)

	consumer := s.Client(t, kgo.ConsumerGroup("theirs"), kgo.ConsumeTopics(s.topic), kgo.DisableAutoCommit())
	polled := consumer.PollRecords(s.ctx, 1)
	require.NoError(t, polled.Err())
	require.NoError(t, consumer.CommitRecords(s.ctx, polled.Records()...))
	s.expect("ours\ntheirs\n2\n3\n4\n5\n", `ls $T/groups; cat $T/groups/theirs/pending`)
	s.refused(`echo latest > $T/groups/theirs/offsets`, "busy", "live members")
	s.refused(`rmdir $T/groups/theirs`, "busy", "live members")
	consumer.Close()
	harness.Eventually(t, "the group to be empty", func() bool { return s.Try(`echo 0 4 > $T/groups/theirs/offsets`).Code == 0 })
	s.expect("5\n", `cat $T/groups/theirs/pending`)

	// A group spans topics, and leaves one without leaving the others.
	s.expect("ours\n", `mkdir $T-2 $T-2/groups/ours; rmdir $T/groups/ours; [[ ! -e $T/groups/ours ]]; ls $T-2/groups`)
}
