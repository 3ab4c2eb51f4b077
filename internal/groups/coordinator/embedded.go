package coordinator

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file reads the subscriptions and assignments that classic consumers embed in their requests. It reads only
// their starts, so the rest may be of a newer version. kmsg would make a struct for each topic that the bytes claim to have.

func subscribedTopics(protocolType string, protocols []protocol) []string {
	if protocolType != consumerType {
		return nil
	}
	topics := map[string]bool{}
	for _, p := range protocols {
		readTopics(&kbin.Reader{Src: p.Metadata}, func(topic string) { topics[topic] = true })
	}
	return slices.Sorted(maps.Keys(topics))
}

func readTopics(subscription *kbin.Reader, visit func(topic string)) {
	subscription.Int16() // the version
	for range subscription.ArrayLen() {
		if topic := subscription.String(); subscription.Ok() {
			visit(topic)
		}
	}
}

// SubscriptionEntries is the most topics that a request can subscribe to, found without reading them.
func SubscriptionEntries(request *kmsg.JoinGroupRequest) (entries int) {
	for _, p := range request.Protocols {
		if r := (kbin.Reader{Src: p.Metadata}); request.ProtocolType == consumerType {
			r.Int16() // the version
			entries += max(int(r.ArrayLen()), 0)
		}
	}
	return entries
}

// ownedPartitions is nil for version 0, whose clients give up all before they join.
func ownedPartitions(subscription []byte) map[string][]int32 {
	r := kbin.Reader{Src: subscription}
	readTopics(&r, func(string) {})
	r.NullableBytes() // the assignor's own data
	return readPartitions(&r)
}

func readAssignment(assignment []byte) (byTopic map[string][]int32, userData []byte) {
	r := kbin.Reader{Src: assignment}
	r.Int16() // the version
	return readPartitions(&r), r.NullableBytes()
}

func readPartitions(r *kbin.Reader) map[string][]int32 {
	byTopic := map[string][]int32{}
	for topics := r.ArrayLen(); topics > 0 && r.Ok(); topics-- {
		topic := r.String()
		for partitions := r.ArrayLen(); partitions > 0 && r.Ok(); partitions-- {
			byTopic[topic] = append(byTopic[topic], r.Int32())
		}
	}
	if !r.Ok() {
		return nil
	}
	return byTopic
}
