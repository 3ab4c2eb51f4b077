package cluster

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// commit stores an offset as an ordinary client would.
func (s *session) commit(group, topic string, partition int32, offset int64) {
	s.t.Helper()
	offsets := kadm.Offsets{}
	offsets.AddOffset(topic, partition, offset, -1)
	harness.Eventually(s.t, "a commit", func() bool { return s.admin.CommitAllOffsets(s.ctx, group, offsets) == nil })
}

func testWholeGroups(t *testing.T, s *session) {
	s.mount("mnt")
	s.Sh(`mkdir $T $T-2; seq 5 >> $T/0/append; seq 3 >> $T/1/append; seq 2 >> $T-2/0/append`)
	s.Env = append(s.Env, "G=mnt/.topicfs/groups/whole")
	s.commit("whole", s.topic, 0, 2)
	s.commit("whole", s.topic+"-2", 0, 1)

	// A saved copy does not turn "no commit" into a commit.
	s.expect("partition next_offset end_offset lag 0 2 5 3 1 - 3 3\n", `xargs < $T/groups/whole/offsets`)
	s.Sh(`for f in {$T/groups/whole,$G}/offsets{,.jsonl}; do cp $f saved; cp saved $f; done`)
	stored, err := s.admin.FetchOffsets(s.ctx, "whole")
	require.NoError(t, err)
	assert.Len(t, stored.Sorted(), 2)

	exported := kafka.Tool(t, "", "ConsumerGroupCommand", "--bootstrap-server", s.Address,
		"--reset-offsets", "--group", "whole", "--all-topics", "--to-latest", "--dry-run", "--export").Stdout
	s.WriteFile("exported.csv", exported)
	s.refused(`cat exported.csv > $T/groups/whole/offsets`, "Invalid argument", ".topicfs/groups/whole/offsets")
	s.expect("N 0 5 5 0 N 1 - 3 3 N-2 0 2 2 0 N-2 1 - 0 0\n", `cp exported.csv $G/offsets; sed "1d; s/$N/N/" $G/offsets | xargs`)

	long := strings.Repeat("long/", 80)
	for _, name := range []string{"a/b c%", "..", long} {
		s.commit(name, s.topic+"-2", 0, 1)
	}
	s.expect("%2E.: 2\na%2Fb c%25: 2\nlong%2Flon: 2\nwhole: \n",
		`cd $T-2/groups; LC_ALL=C; for g in *; do echo "${g:0:10}: $(cat "$g/pending")"; [[ -e "../../.topicfs/groups/$g/members" ]]; done`)
}

func testMembers(t *testing.T, s *session) {
	s.mountTopic()
	s.Sh(`seq 5 >> $T/append`)
	for name, protocol := range map[string]kgo.Opt{
		"classic":  kgo.Balancers(kgo.RangeBalancer()),
		"consumer": kgo.WithContext(context.WithValue(s.ctx, "opt_in_kafka_next_gen_balancer_beta", true)), //nolint:staticcheck // the library's switch
	} {
		group := s.topic + "-" + name
		consumer := s.Client(t, protocol, kgo.ConsumerGroup(group), kgo.ConsumeTopics(s.topic), kgo.DisableAutoCommit(), kgo.ClientID("the app"))
		polled := consumer.PollRecords(s.ctx, 1)
		require.NoError(t, polled.Err())
		require.NoError(t, consumer.CommitRecords(s.ctx, polled.Records()...))
		listed, err := s.admin.ListGroupsByType(s.ctx, []string{name})
		require.NoError(t, err)
		require.Contains(t, listed.Groups(), group)

		id, _ := consumer.GroupMetadata()
		s.eventually(fmt.Sprintf(`{"state":"Stable","member_id":%q,"instance_id":null,"client_id":"the app","host":"127.0.0.1","assignment":{%q:[0]}}`+"\n", id, s.topic),
			`cat mnt/.topicfs/groups/`+group+`/members.jsonl`)
		s.refused(`echo latest > $T/groups/`+group+`/offsets`, "busy", id+" (client the app on 127.0.0.1)")
		consumer.Close()
		s.eventually("Empty - - - - -\n", `sed 1d mnt/.topicfs/groups/`+group+`/members | xargs`)
	}
}

// testRetainedOffsets reads the broker's own record of when each offset expires.
// TestGroupInUseOutlivesRetention waits for it instead.
func testRetainedOffsets(t *testing.T, s *session) {
	s.mount("mnt")
	s.Sh(`mkdir $T $T-2; seq 5 >> $T/0/append`)
	s.commit(s.topic, s.topic, 1, 0)
	s.commit(s.topic, s.topic+"-2", 0, 0)
	s.commit(s.topic, s.topic, 0, 1)
	s.Sh(`echo 0 3 > $T/groups/$N/commit`)

	kept := map[string]int64{}
	for log := s.Client(t, kgo.ConsumeTopics("__consumer_offsets")); len(kept) < 3; {
		require.NoError(t, s.ctx.Err(), "kept only %v", kept)
		for _, record := range log.PollFetches(s.ctx).Records() {
			var key kmsg.OffsetCommitKey
			var value kmsg.OffsetCommitValue
			if key.ReadFrom(record.Key) == nil && key.Version <= 1 && key.Group == s.topic && value.ReadFrom(record.Value) == nil &&
				time.UnixMilli(value.ExpireTimestamp).After(time.Now().AddDate(50, 0, 0)) {
				kept[fmt.Sprint(key.Topic, "/", key.Partition)] = value.Offset
			}
		}
	}
	assert.Equal(t, map[string]int64{s.topic + "/0": 4, s.topic + "/1": 0, s.topic + "-2/0": 0}, kept)
}

// testManyTopics counts the server's writes, of which each request takes at least one.
func testManyTopics(t *testing.T, s *session) {
	count := 100
	if harness.Soak() {
		count = 500
	}
	names, offsets := make([]string, count), kadm.Offsets{}
	for i := range names {
		names[i] = fmt.Sprint(s.topic, "-", i)
		offsets.AddOffset(names[i], 0, 0, -1)
	}
	_, err := s.admin.CreateTopics(s.ctx, 1, 1, nil, names...)
	require.NoError(t, err)
	harness.Eventually(t, "the commits", func() bool { return s.admin.CommitAllOffsets(s.ctx, s.topic, offsets) == nil })
	m := s.mount("mnt")
	for _, script := range []string{
		`grep -c '"lag":0}' mnt/.topicfs/groups/$N/offsets.jsonl`,
		`grep -c "^topicfs_group_lag{group=\"$N\".* 0$" mnt/.topicfs/metrics`,
	} {
		s.eventually(fmt.Sprintln(count), script)
		before, began := s.ioCounter(m, "syscw"), time.Now()
		s.expect(fmt.Sprintln(count), script)
		writes := s.ioCounter(m, "syscw") - before
		t.Logf("%d topics, %d writes, %s: %s", count, writes, time.Since(began), script)
		assert.Less(t, writes, int64(90), script)
	}
}

func TestGroupInUseOutlivesRetention(t *testing.T) {
	t.Parallel()
	if !harness.Soak() {
		t.Skip("Kafka's shortest retention is a minute; set TOPICFS_SOAK=1")
	}
	harness.Need(t, "fuse", "kcat", "kafka")
	b := broker{Cluster: kafka.Start(t, kafka.Options{Properties: []string{
		"num.partitions=2", "offsets.retention.minutes=1", "offsets.retention.check.interval.ms=1000",
	}})}
	s := b.newSession(t, "t")
	s.mount("mnt")
	s.Sh(`mkdir $T $T/groups/ours; seq 3 >> $T/0/append; seq 2 >> $T/1/append; cat $T/groups/ours/pending.jsonl > $T/groups/ours/commit
		for g in taken idle; do kcat -b $B -G $g $N -X auto.offset.reset=earliest -e -q; done
		echo 4 >> $T/0/append; echo 0 3 > $T/groups/taken/commit; cat $T/groups/idle/pending`)
	// The group that was only read shows that the broker has been expiring offsets.
	require.Eventually(t, func() bool { return s.Try(`[[ -e $T/groups/idle ]]`).Code != 0 }, 3*time.Minute, time.Second)
	s.expect("0 3 4 1 1 2 2 0\n0 4 4 0 1 2 2 0\n", `for g in ours taken; do sed 1d $T/groups/$g/offsets | xargs; done`)
}
