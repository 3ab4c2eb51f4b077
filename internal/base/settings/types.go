package settings

import (
	"regexp"
	"slices"
	"strings"

	"topicfs/internal/base/fault"
)

// Type is what a setting's value is to Kafka, numbered as in DescribeConfigs.
type Type int8

// Kafka's types. Zero is an unknown one.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// TypeOf takes a key that Entries, TopicEntries or BrokerEntries gives.
func TypeOf(key string) Type {
	for _, table := range [][]setting{topicSettings, mountSettings} {
		for _, s := range table {
			if s.key == key || len(s.synonyms) > 0 && s.synonyms[0].key == key {
				return s.valueType
			}
		}
	}
	return 0
}

// Items splits a normalized list.
func Items(list string) []string {
	if list == EmptyList || list == "" {
		return nil
	}
	return strings.Split(list, ",")
}

func gzipLevel(value string) (string, error) {
	level, err := count(-1, 9)(value)
	if level == "0" {
		return "", fault.Invalid.Errorf("%s is neither -1 nor from 1 to 9", quote(value))
	}
	return level, err
}

var (
	kafkaVersion = regexp.MustCompile(`^(0\.(8|9|10|11)\.\d|[1-3]\.\d)(\.\d+)?(-IV\d)?$`)
	replica      = regexp.MustCompile(`^(\d+:\d+)?$`)
)

func formatVersion(value string) (string, error) {
	if !kafkaVersion.MatchString(value) {
		return "", fault.Invalid.Errorf("%s is not a version of Kafka before 4, such as 2.8 or 3.0-IV1", quote(value))
	}
	return value, nil
}

func replicas(value string) (string, error) {
	list := strings.Trim(strings.Join(strings.Fields(value), ""), "[]")
	if list == "" {
		return EmptyList, nil
	}
	if list != "*" && slices.ContainsFunc(Items(list), func(item string) bool { return !replica.MatchString(item) }) {
		return "", fault.Invalid.Errorf("%s is neither * nor a list of PARTITION:BROKER, such as 0:1,1:2", quote(value))
	}
	return list, nil
}
