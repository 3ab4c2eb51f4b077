package conformance

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const timeoutMillis = 60_000

// setting splits KEY=VALUE. Without the "=", the value is null.
func setting(line string) (key string, value *string) {
	if key, text, found := strings.Cut(line, "="); found {
		return key, &text
	}
	return line, nil
}

func newTopic(name string, partitions int32, config ...string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, line := range config {
		key, value := setting(line)
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: value})
	}
	return topic
}

func creation(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: timeoutMillis}
}

func (s *session) create(name string, partitions int32, config ...string) (id [16]byte) {
	made := ask[*kmsg.CreateTopicsResponse](s, "", creation(newTopic(name, partitions, config...))).Topics[0]
	require.Zero(s.t, made.ErrorCode, name)
	s.settle()
	return made.TopicID
}

func deletion(names ...string) *kmsg.DeleteTopicsRequest {
	request := &kmsg.DeleteTopicsRequest{TopicNames: names, TimeoutMillis: timeoutMillis}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return request
}

func metadata(names ...string) *kmsg.MetadataRequest {
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

func describe(topic string, keys ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: keys},
	}}
}

func alter(topic string, op kmsg.IncrementalAlterConfigOp, config ...string) *kmsg.IncrementalAlterConfigsRequest {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, line := range config {
		key, value := setting(line)
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: op, Value: value})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
}

func replace(topic string, config ...string) *kmsg.AlterConfigsRequest {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, line := range config {
		key, value := setting(line)
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: value})
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}
}

// with returns a request once edit has changed it.
func with[R kmsg.Request](request R, edit func(R)) R {
	edit(request)
	return request
}

func askOfTheCluster(s *session) {
	s.askIn(0, "v0", &kmsg.ApiVersionsRequest{})
	s.askIn(4, "v4", &kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1"})
	s.askIn(4, "with an illegal name", &kmsg.ApiVersionsRequest{ClientSoftwareName: "a b", ClientSoftwareVersion: "1"})
	s.askInEveryVersion("of brokers", &kmsg.DescribeClusterRequest{EndpointType: 1})
	s.ask("with operations", &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true})
	s.ask("of controllers", &kmsg.DescribeClusterRequest{EndpointType: 2})
	s.ask("of no known kind", &kmsg.DescribeClusterRequest{EndpointType: 9})
	s.ask("of no topic", metadata())
	s.ask("of everything", &kmsg.MetadataRequest{})

}

func askToMakeTopics(s *session) {
	assigned := func(partitions int32, replicas map[int32][]int32) kmsg.CreateTopicsRequestTopic {
		topic := newTopic("assigned", partitions)
		for partition, brokers := range replicas {
			topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: brokers})
		}
		return topic
	}
	s.askInEveryVersion("only to validate", with(creation(newTopic("made.here", 2)), func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }))
	s.ask("with defaults", creation(newTopic("default", -1)))
	s.ask("with settings", creation(newTopic("made.here", 2, "retention.ms=5", "cleanup.policy=", "min.cleanable.dirty.ratio=1", "remote.storage.enable=false")))
	s.ask("that exists", creation(newTopic("made.here", 1)))
	s.ask("that collides", creation(newTopic("made_here", 1)))
	s.ask("with illegal names", creation(newTopic("", 1), newTopic("..", 1), newTopic("a/b", 1), newTopic(strings.Repeat("x", 250), 1)))
	s.ask("named twice", creation(newTopic("twice", 1), newTopic("twice", 2), newTopic("once", 0)))
	s.ask("of the metadata log", creation(newTopic("__cluster_metadata", 1)))
	s.ask("without partitions", creation(newTopic("none", 0), newTopic("negative", -2)))
	s.ask("with replicas", creation(kmsg.CreateTopicsRequestTopic{Topic: "two", NumPartitions: 1, ReplicationFactor: 2}, kmsg.CreateTopicsRequestTopic{Topic: "none", NumPartitions: 1}))
	s.ask("with bad settings", creation(newTopic("unknown", 1, "no.such.key=1"), newTopic("null", 1, "retention.ms"), newTopic("bad", 1, "min.insync.replicas=x"),
		newTopic("tiered", 1, "remote.storage.enable=true"), newTopic("lags", 1, "min.compaction.lag.ms=2", "max.compaction.lag.ms=1")))
	s.ask("assigned and counted", creation(assigned(1, map[int32][]int32{0: {1}})))
	s.ask("assigned elsewhere", creation(assigned(-1, map[int32][]int32{0: {2}})))
	s.ask("assigned with a gap", creation(assigned(-1, map[int32][]int32{0: {1}, 2: {1}})))
	s.ask("assigned", creation(assigned(-1, map[int32][]int32{0: {1}, 1: {1}})))
	s.settle()
	s.ask("of what was made", metadata("default", "made.here", "made_here", "twice", "assigned", "bad", "tiered"))
}

func askForMetadata(s *session) {
	id := s.create("described", 2)
	byID := func(id [16]byte) *kmsg.MetadataRequest {
		return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}
	}
	creating := func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true }
	s.askInEveryVersion("of a topic", metadata("described"))
	s.ask("named twice", metadata("described", "described", "missing", "missing"))
	s.ask("by id", byID(id))
	s.ask("by an unknown id", byID([16]byte{1}))
	s.askIn(10, "with operations", with(metadata("described", "missing"), func(r *kmsg.MetadataRequest) {
		r.IncludeClusterAuthorizedOperations, r.IncludeTopicAuthorizedOperations = true, true
	}))
	s.ask("of illegal names", metadata("", "a b", ".."))
	s.ask("that would make an illegal name", with(metadata("a b"), creating))
	s.ask("that makes a topic", with(metadata("used"), creating))
}

func askToChangeTopics(s *session) {
	id := s.create("changed", 1)
	grow := func(count int32, brokers []int32, names ...string) *kmsg.CreatePartitionsRequest {
		request := &kmsg.CreatePartitionsRequest{TimeoutMillis: timeoutMillis}
		for _, name := range names {
			topic := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
			for _, broker := range brokers {
				topic.Assignment = append(topic.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: []int32{broker}})
			}
			request.Topics = append(request.Topics, topic)
		}
		return request
	}
	s.askInEveryVersion("only to validate", with(grow(9, nil, "changed"), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }))
	s.ask("to two", grow(2, nil, "changed", "missing", "a b"))
	s.ask("to as many", grow(2, nil, "changed"))
	s.ask("to fewer", grow(1, nil, "changed"))
	s.ask("assigned", grow(3, []int32{1}, "changed"))
	s.ask("assigned elsewhere", grow(4, []int32{2}, "changed"))
	s.ask("assigned in part", grow(5, []int32{1}, "changed"))
	s.ask("named twice", grow(6, nil, "changed", "changed"))
	s.settle()
	s.ask("of what has grown", metadata("changed"))

	deleteBy := func(topics ...kmsg.DeleteTopicsRequestTopic) *kmsg.DeleteTopicsRequest {
		return &kmsg.DeleteTopicsRequest{Topics: topics, TimeoutMillis: timeoutMillis}
	}
	s.askInEveryVersion("that are missing", deletion("missing", "a b"))
	s.ask("named twice", deletion("assigned", "assigned"))
	s.ask("by name and id", deleteBy(kmsg.DeleteTopicsRequestTopic{Topic: new("default"), TopicID: id}))
	s.ask("by neither", deleteBy(kmsg.DeleteTopicsRequestTopic{}))
	s.ask("by name", deletion("made.here"))
	s.ask("by id", deleteBy(kmsg.DeleteTopicsRequestTopic{TopicID: id}))
	s.settle()
	s.ask("by an unknown id", deleteBy(kmsg.DeleteTopicsRequestTopic{TopicID: id}))
	s.ask("of what was deleted", metadata("changed", "made.here", "assigned", "default"))
}

func askOfSettings(s *session) {
	s.create("configured", 1, "segment.ms=5000", "cleanup.policy=compact,delete")
	all := ask[*kmsg.DescribeConfigsResponse](s, "of a topic", describe("configured")).Resources[0].Configs
	s.askInEveryVersion("by key", describe("configured", "segment.ms", "no.such.key"))
	s.ask("with synonyms", with(describe("configured", "segment.ms", "max.message.bytes"), func(r *kmsg.DescribeConfigsRequest) { r.IncludeSynonyms = true }))
	s.ask("with documentation", with(describe("configured", "preallocate"), func(r *kmsg.DescribeConfigsRequest) { r.IncludeDocumentation = true }))
	s.ask("of a missing topic", describe("missing"))
	s.ask("of an illegal name", describe("a b"))
	ofBroker := func(name string, keys ...string) *kmsg.DescribeConfigsRequest {
		return with(describe(name, keys...), func(r *kmsg.DescribeConfigsRequest) { r.Resources[0].ResourceType = kmsg.ConfigResourceTypeBroker })
	}
	s.ask("of the broker", ofBroker("1", "message.max.bytes", "log.cleanup.policy", "num.partitions", "min.insync.replicas", "delete.topic.enable",
		"log.segment.delete.delay.ms", "group.min.session.timeout.ms", "socket.request.max.bytes", "producer.id.expiration.ms", "default.replication.factor"))
	s.ask("of all brokers", ofBroker("", "message.max.bytes"))
	s.ask("of another broker", ofBroker("2"))

	// Every setting is tried at its default, as MirrorMaker would send it, and around the bounds that any has.
	keys := []string{"message.format.version", "message.downconversion.enable", "message.timestamp.difference.max.ms", "partitioner"}
	var defaults []string
	for _, config := range all {
		keys, defaults = append(keys, config.Name), append(defaults, config.Name+"="+*config.Value)
	}
	s.ask("with every setting", creation(newTopic("every", 1, defaults...)))
	for _, key := range slices.Sorted(slices.Values(keys)) {
		for _, value := range []string{"", "x", "true", "-131073", "-3", "-2", "-1", "0", "1", "4", "10", "18", "23", "1024", "2147483647", "2147483648"} {
			s.ask(key+"="+value, with(alter("configured", kmsg.IncrementalAlterConfigOpSet, key+"="+value), onlyValidate))
		}
	}
	for _, line := range []string{
		"retention.ms=7d", "retention.ms= 5 ", "compression.type=GZIP", "compression.type=none", "preallocate=TRUE", "cleanup.policy=compact,compact",
		"message.format.version=2.8", "partitioner=crc32", "internal.segment.bytes=100", "log.retention.ms=1",
		"leader.replication.throttled.replicas=*", "leader.replication.throttled.replicas=0:1, 1:1", "leader.replication.throttled.replicas=*,0:1",
	} {
		s.ask(line, with(alter("configured", kmsg.IncrementalAlterConfigOpSet, line), onlyValidate))
	}
}

func onlyValidate(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true }

func askToChangeSettings(s *session) {
	const (
		set, remove      = kmsg.IncrementalAlterConfigOpSet, kmsg.IncrementalAlterConfigOpDelete
		add, subtract    = kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract
		topic, throttled = "altered", "follower.replication.throttled.replicas"
	)
	s.create(topic, 1, "segment.ms=5000")
	show := func(name string) {
		s.settle()
		s.ask(name, describe(topic, "segment.ms", "cleanup.policy", "max.message.bytes", "min.insync.replicas", "flush.ms", throttled))
	}
	s.askInEveryVersion("that sets", alter(topic, set, "max.message.bytes=2147483647", "min.insync.replicas=2"))
	s.ask("that appends", alter(topic, add, "cleanup.policy=compact,delete", throttled+"=0:1,1:1"))
	s.ask("with one bad value", alter(topic, set, "flush.ms=1", "segment.ms=0"))
	s.ask("that sets null", alter(topic, set, "flush.ms"))
	s.ask("that appends null", alter(topic, add, "cleanup.policy"))
	s.ask("that appends to a number", alter(topic, add, "flush.ms=1"))
	s.ask("with a key twice", alter(topic, set, "flush.ms=1", "flush.ms=2"))
	s.ask("with no known operation", alter(topic, 9, "flush.ms=1"))
	s.ask("with a topic twice", with(alter(topic, set, "flush.ms=1"), func(r *kmsg.IncrementalAlterConfigsRequest) { r.Resources = slices.Repeat(r.Resources, 2) }))
	s.ask("of a missing topic", alter("missing", set, "flush.ms=1"))
	s.ask("of the broker", with(with(alter("1", set, "log.roll.ms=5000"), onlyValidate), func(r *kmsg.IncrementalAlterConfigsRequest) {
		r.Resources[0].ResourceType = kmsg.ConfigResourceTypeBroker
	}))
	show("after setting")
	s.ask("that subtracts", alter(topic, subtract, "cleanup.policy=compact,delete", throttled+"=0:1"))
	s.ask("that deletes", alter(topic, remove, "segment.ms", "flush.ms"))
	s.ask("that deletes an unknown key", alter(topic, remove, "no.such.key"))
	show("after deleting")
	s.ask("that appends to nothing", alter(topic, add, "cleanup.policy=compact"))
	show("after appending")

	s.askInEveryVersion("that replaces", replace(topic, "flush.ms=3"))
	s.ask("with a bad value", replace(topic, "flush.ms=x"))
	s.ask("with null", replace(topic, "flush.ms"))
	s.ask("with a key twice", replace(topic, "flush.ms=1", "flush.ms=2"))
	s.ask("only to validate", with(replace(topic), func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true }))
	s.ask("of a missing topic", replace("missing"))
	show("after replacing")
}
