package listener

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"topicfs/internal/app/transfer"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (f *fixture) topics() []string {
	names, err := f.engine.Topics(f.ctx())
	require.NoError(f.t, err)
	return names
}

// ownConfig returns what a topic has set for itself.
func (f *fixture) ownConfig(name string) map[string]string {
	topic, err := f.engine.Topic(f.ctx(), name)
	require.NoError(f.t, err)
	entries, err := topic.Config(f.ctx())
	require.NoError(f.t, err)
	own := map[string]string{}
	for _, entry := range entries {
		if entry.Set {
			own[entry.Key] = entry.Value
		}
	}
	return own
}

func TestATopicIsMadeWholeOrNotAtAll(t *testing.T) {
	f := newFixture(t, "num.partitions=4")
	admin, ctx := kadm.NewClient(f.client()), f.ctx()
	made, err := admin.CreateTopic(ctx, 2, 1, map[string]*string{"retention.ms": new("1000"), "min.insync.replicas": new("2")}, "a.b")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"partitions": "2", "retention.ms": "1000", "min.insync.replicas": "2"}, f.ownConfig("a.b"))
	assert.Equal(t, "1000", *made.Configs["retention.ms"].Value)

	for want, c := range map[*kerr.Error]struct {
		name       string
		partitions int32
		replicas   int16
		config     map[string]*string
	}{
		kerr.TopicAlreadyExists:       {"a.b", -1, -1, nil},
		kerr.InvalidTopicException:    {"a_b", -1, -1, nil},
		kerr.InvalidPartitions:        {"c", 0, -1, nil},
		kerr.InvalidReplicationFactor: {"c", -1, 3, nil},
		kerr.InvalidConfig:            {"c", -1, -1, map[string]*string{"retention.mss": new("1")}},
	} {
		_, err := admin.CreateTopic(ctx, c.partitions, c.replicas, c.config, c.name)
		assert.ErrorIs(t, err, want)
	}
	tried, err := admin.ValidateCreateTopics(ctx, -1, -1, nil, "c")
	require.NoError(t, err)
	assert.EqualValues(t, 4, tried["c"].NumPartitions)
	assert.Equal(t, []string{"a.b"}, f.topics())

	for _, c := range []struct {
		count int
		want  error
	}{{2, kerr.InvalidPartitions}, {3, nil}} {
		grown, err := admin.UpdatePartitions(ctx, c.count, "a.b")
		require.NoError(t, err)
		assert.Equal(t, c.want, grown["a.b"].Err)
	}
	assert.Equal(t, "3", f.ownConfig("a.b")["partitions"])

	w, byID := f.dial(), &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: made.ID}}}
	assert.Zero(t, ask[*kmsg.DeleteTopicsResponse](w, byID).Topics[0].ErrorCode)
	assert.Equal(t, kerr.UnknownTopicID.Code, ask[*kmsg.DeleteTopicsResponse](w, byID).Topics[0].ErrorCode)
	assert.Empty(t, f.topics())
}

func TestTopicsAreMadeOnFirstUseIfBothSidesAllow(t *testing.T) {
	use := func(f *fixture, name string, allow bool) error {
		request := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: allow, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
		return kerr.ErrorForCode(ask[*kmsg.MetadataResponse](f.dial(), request).Topics[0].ErrorCode)
	}
	f := newFixture(t)
	assert.Equal(t, kerr.UnknownTopicOrPartition, use(f, "a", false))
	assert.Equal(t, kerr.InvalidTopicException, use(f, "../a", true))
	assert.NoError(t, use(f, "b", true))
	assert.Equal(t, []string{"b"}, f.topics())
	assert.Equal(t, kerr.UnknownTopicOrPartition, use(newFixture(t, "auto.create.topics.enable=false"), "b", true))
}

func TestSettingsChangeTogetherOrNotAtAll(t *testing.T) {
	f := newFixture(t, "segment.ms=1h")
	f.createTopic("t", "partitioner=crc32", "retention.ms=5")
	admin, ctx := kadm.NewClient(f.client()), f.ctx()
	outcome := func(responses kadm.AlterConfigsResponses, err error) error {
		require.NoError(t, err)
		return responses[0].Err
	}
	compact := kadm.AlterConfig{Op: kadm.AppendConfig, Name: "cleanup.policy", Value: new("compact")}
	assert.Equal(t, kerr.InvalidConfig, outcome(admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{compact, {Name: "segment.bytes", Value: new("x")}}, "t")))
	assert.NoError(t, outcome(admin.ValidateAlterTopicConfigs(ctx, []kadm.AlterConfig{compact}, "t")))
	assert.Equal(t, map[string]string{"partitions": "1", "partitioner": "crc32", "retention.ms": "5"}, f.ownConfig("t"))

	assert.NoError(t, outcome(admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{compact, {Op: kadm.DeleteConfig, Name: "retention.ms"}}, "t")))
	assert.Equal(t, map[string]string{"partitions": "1", "partitioner": "crc32", "cleanup.policy": "delete,compact"}, f.ownConfig("t"))
	assert.NoError(t, outcome(admin.AlterTopicConfigsState(ctx, []kadm.AlterConfig{{Name: "flush.ms", Value: new("0")}}, "t")))
	assert.Equal(t, map[string]string{"partitions": "1", "partitioner": "crc32", "flush.ms": "0"}, f.ownConfig("t"))
	assert.Equal(t, kerr.InvalidRequest, outcome(admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "log.roll.ms", Value: new("1")}}, nodeID)))

	sources := func(described kadm.ResourceConfigs, err error) map[string]kmsg.ConfigSource {
		require.NoError(t, err)
		byKey := map[string]kmsg.ConfigSource{}
		for _, config := range described[0].Configs {
			byKey[config.Key] = config.Source
		}
		return byKey
	}
	topic := sources(admin.DescribeTopicConfigs(ctx, "t"))
	assert.Subset(t, topic, map[string]kmsg.ConfigSource{
		"flush.ms": kmsg.ConfigSourceDynamicTopicConfig, "segment.ms": kmsg.ConfigSourceStaticBrokerConfig, "retention.ms": kmsg.ConfigSourceDefaultConfig,
	})
	assert.NotContains(t, topic, "partitioner")
	assert.Equal(t, kmsg.ConfigSourceStaticBrokerConfig, sources(admin.DescribeBrokerConfigs(ctx, nodeID))["log.roll.ms"])
}

func TestKafkasSettingsOutlastARestartAndACopy(t *testing.T) {
	f, backup := newFixture(t), newFixture(t)
	given := map[string]string{
		"remote.storage.enable": "false", "local.retention.ms": "5", "min.insync.replicas": "2", "max.message.bytes": "2147483647",
		"message.format.version": "2.8-IV1", "leader.replication.throttled.replicas": "", "min.cleanable.dirty.ratio": "1.0",
	}
	config := map[string]*string{}
	for key, value := range given {
		config[key] = &value
	}
	admin := kadm.NewClient(f.client())
	_, err := admin.CreateTopic(f.ctx(), 1, 1, config, "t")
	require.NoError(t, err)
	refused, _ := admin.CreateTopic(f.ctx(), 1, 1, map[string]*string{"remote.storage.enable": new("true")}, "tiered")
	assert.Equal(t, kerr.InvalidConfig, refused.Err)
	assert.Contains(t, refused.ErrMessage, "remote.storage.enable")

	f.restart()
	f.copyTo(backup)
	described, err := kadm.NewClient(backup.client()).DescribeTopicConfigs(f.ctx(), "t")
	require.NoError(t, err)
	own := map[string]string{}
	for _, c := range described[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig && c.Key != "retention.ms" { // a copy sets that too
			own[c.Key] = *c.Value
		}
	}
	assert.Equal(t, given, own)
}

func TestAShortRequestCannotAskForAHugeAnswer(t *testing.T) {
	const many = 100_000
	f := newFixture(t, "num.partitions=10")
	f.createTopic("t")
	w := f.dial()
	assert.Len(t, ask[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{
		Version: 12, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("t")}, {Topic: new("missing")}}, many/2),
	}).Topics, 2)
	assert.Len(t, ask[*kmsg.DescribeConfigsResponse](w, &kmsg.DescribeConfigsRequest{
		Version: 4, Resources: slices.Repeat([]kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t"}}, many),
	}).Resources, 1)
	assert.Len(t, ask[*kmsg.OffsetFetchResponse](w, &kmsg.OffsetFetchRequest{
		Version: 8, Groups: slices.Repeat([]kmsg.OffsetFetchRequestGroup{{Group: "g"}}, many),
	}).Groups, 1)

	// Each would be answered with all its settings.
	trial := &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true}
	for i := range many {
		trial.Topics = append(trial.Topics, kmsg.CreateTopicsRequestTopic{Topic: strconv.Itoa(i), NumPartitions: 1, ReplicationFactor: 1})
	}
	w.send(trial)
	w.requireClosed()
	f.awaitLog("turned away")
}

func TestDeleteRecordsAndLogDirs(t *testing.T) {
	f := newFixture(t)
	f.createTopic("t")
	w, records := f.dial(), newBatch(nil, "a", "b", "c")
	w.produce("t", records)
	for _, c := range []struct {
		offset, start int64
		want          error
	}{{4, -1, kerr.OffsetOutOfRange}, {2, 2, nil}, {1, 2, nil}} {
		answer := ask[*kmsg.DeleteRecordsResponse](w, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: c.offset}}},
		}}).Topics[0].Partitions[0]
		assert.Equal(t, c.want, kerr.ErrorForCode(answer.ErrorCode))
		assert.Equal(t, c.start, answer.LowWatermark)
	}
	dir := ask[*kmsg.DescribeLogDirsResponse](w, &kmsg.DescribeLogDirsRequest{Version: 4}).Dirs[0]
	assert.Equal(t, f.dir, dir.Dir)
	assert.EqualValues(t, len(records), dir.Topics[0].Partitions[0].Size)
}

func TestTheClusterKeepsItsIDAndTellsItsAddress(t *testing.T) {
	f := newFixture(t)
	describe := func() *kmsg.DescribeClusterResponse {
		return ask[*kmsg.DescribeClusterResponse](f.dial(), kmsg.NewPtrDescribeClusterRequest())
	}
	first := describe()
	assert.Len(t, first.ClusterID, 22)
	assert.Equal(t, f.address, Address{first.Brokers[0].Host, uint16(first.Brokers[0].Port)}.String())

	f.advertise = Address{"kafka", 9092}
	f.restart()
	assert.Equal(t, first.ClusterID, describe().ClusterID)
	assert.Equal(t, []kmsg.DescribeClusterResponseBroker{{NodeID: nodeID, Host: "kafka", Port: 9092}}, describe().Brokers)

	stored, err := os.ReadFile("testdata/topicfs.cluster")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(f.dir, "topicfs.cluster"), stored, 0o600))
	f.restart()
	assert.Equal(t, "K1uirT_1Rx5Erjf58SRlLA", describe().ClusterID)
}

func (f *fixture) copyTo(dest *fixture) {
	copier := transfer.NewCopier(f.engine, dest.engine)
	copier.Groups = true
	require.NoError(f.t, copier.Run(f.ctx()))
	require.Zero(f.t, copier.Summary().Failed, f.logged())
}
