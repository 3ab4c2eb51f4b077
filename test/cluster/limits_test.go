package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"topicfs/test/internal/kafka"
)

// The worker has what kafka-acls --producer --consumer gives, which leaves out the topic's settings.
func testProducerAndConsumerACLs(t *testing.T, s *session) {
	s.mount("admin", "-X", "num.partitions=1")
	s.Sh(`mkdir admin/$N admin/$N-keys admin/other-$N; echo x >> admin/other-$N/append; echo cleanup.policy=compact > admin/$N-keys/config
		printf '%s\n' max.message.bytes=8MiB message.timestamp.after.max.ms=52w retention.ms=-1 > admin/$N/config`)
	granted := kafka.Tool(t, "", "AclCommand", "--bootstrap-server", s.Address, "--add", "--allow-principal", "User:worker",
		"--producer", "--consumer", "--resource-pattern-type", "prefixed", "--topic", s.topic, "--group", s.topic)
	require.Zero(t, granted.Code, granted.Stderr)
	created, err := s.admin.CreateACLs(s.ctx,
		kadm.NewACLs().Allow("User:worker").AllowHosts("*").Topics("other-"+s.topic).Operations(kadm.OpDescribe).ResourcePatternType(kadm.ACLPatternLiteral))
	require.NoError(t, err)
	require.NoError(t, created[0].Err)
	s.properties(scramOverTLS + "sasl.username=worker\nsasl.password=worker-secret\n")
	s.Mount("kafka://"+s.Listener(t, "SECURE"), "mnt", "-F", "client.properties", "--cache-dir", "cache", "--allow-delete")
	s.eventually("3\n", `ls mnt | wc -l`)

	s.expect("keys\nb\none\n", `ls $T-keys | grep keys; cd $T-keys/keys; echo one > a; echo two > c; mv a b; rm c; ls; cat b`)
	s.expect("3000001\n", `printf '%3000000s\n' x >> $T/append; wc -c < $T/log`)
	s.Sh(`printf '{"value":"v","timestamp":%s000}\n' 1 $(date -d '+2 days' +%s) >> $T/append.jsonl`)
	s.Sh(`ls -l $T $T/0; cat $T/status $T/time/1h; mkdir $T-new; mkdir $T/groups/$N`)
	s.expect("1\n0\n", `echo '0 2' > $T/groups/$N/offsets; wc -l < $T/groups/$N/pending; wc -l < mnt/.topicfs/errors`)

	for script, right := range map[string]string{
		`cat $T/config`:                   "DescribeConfigs on the topic " + s.topic,
		`echo retention.ms=1 > $T/config`: "AlterConfigs on the topic " + s.topic,
		`mkdir $T/1`:                      "Alter on the topic " + s.topic,
		`echo delete-before 1 > $T/0/ctl`: "Delete on the topic " + s.topic,
		`rmdir $T-new`:                    "Delete on the topic " + s.topic + "-new",
		`cat mnt/other-$N/log`:            "Read on the topic other-" + s.topic,
		`echo x >> mnt/other-$N/append`:   "Write on the topic other-" + s.topic,
		`ls mnt/unknown`:                  "Describe on the topic unknown",
	} {
		s.refused(script, "Permission denied", "needs the right "+right)
	}
	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), "--operation DescribeConfigs --topic "+s.topic)
}

func testQuota(t *testing.T, s *session) {
	s.mount("free", "-X", "num.partitions=1")
	s.Sh(records + `mkdir free/$N; records 1 4000 > in; cat in >> free/$N/append`)
	altered, err := s.admin.AlterClientQuotas(s.ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &s.topic}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 100}, {Key: "consumer_byte_rate", Value: 100}},
	}})
	require.NoError(t, err)
	require.NoError(t, altered[0].Err)
	s.mount("mnt", "-X", "client.id="+s.topic, "-X", "delivery.timeout.ms=5s")

	s.eventually("1\n", `cat in >> $T/append; grep -c 'did not acknowledge a write.*over its quota' mnt/.topicfs/errors`)
	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), "has paused it for")
	assert.Regexp(t, `cannot read .*over its quota.*raise the quota`, s.Try(`topicfs cat -X client.id=$N -X default.api.timeout.ms=5s kafka://$B $N/log`).Stderr)
}
