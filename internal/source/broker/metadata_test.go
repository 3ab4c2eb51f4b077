package broker

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"

	"topicfs/internal/base/settings"
	"topicfs/internal/source/broker/kraft"
)

var ordersID = [16]byte{1}

const beginTransactionRecord, endTransactionRecord, abortTransactionRecord = 23, 24, 25

// recordHeader starts a record: the frame's version, the record's type and its version.
func recordHeader(kind byte) []byte { return []byte{1, kind, 0} }

// topicRecord is a TopicRecord.
func topicRecord(name string, id [16]byte) []byte {
	return kbin.AppendUuid(kbin.AppendCompactString(recordHeader(2), name), id)
}

// partitionRecord is a PartitionRecord.
func partitionRecord(id [16]byte, number int32, replicas ...int32) []byte {
	return appendBrokers(kbin.AppendUuid(kbin.AppendInt32(recordHeader(3), number), id), replicas)
}

// configRecord is a ConfigRecord. A nil value removes the key.
func configRecord(topic, key string, value *string) []byte {
	record := kbin.AppendCompactString(kbin.AppendCompactString(append(recordHeader(4), 2), topic), key)
	return kbin.AppendCompactNullableString(record, value)
}

// reassignRecord is a PartitionChangeRecord with one tagged field, the replicas.
func reassignRecord(id [16]byte, number int32, replicas ...int32) []byte {
	field := appendBrokers(nil, replicas)
	return append(append(kbin.AppendUuid(kbin.AppendInt32(recordHeader(5), number), id), 1, 2, byte(len(field))), field...)
}

// removeTopicRecord is a RemoveTopicRecord.
func removeTopicRecord(id [16]byte) []byte { return kbin.AppendUuid(recordHeader(9), id) }

func appendBrokers(dst []byte, ids []int32) []byte {
	dst = kbin.AppendCompactArrayLen(dst, len(ids))
	for _, id := range ids {
		dst = kbin.AppendInt32(dst, id)
	}
	return dst
}

func imageOf(t *testing.T, records ...[]byte) *kraft.Image {
	image := kraft.NewImage()
	for _, record := range records {
		require.NoError(t, image.Apply(record))
	}
	return image
}

func TestMetadataRecordsBuildTheImage(t *testing.T) {
	t.Parallel()
	created := [][]byte{
		topicRecord("orders", ordersID), partitionRecord(ordersID, 0, 1, 2), partitionRecord(ordersID, 1, 2, 3),
		reassignRecord(ordersID, 1, 4),
		configRecord("orders", "retention.ms", new("5")), configRecord("orders", "segment.ms", new("6")),
		configRecord("orders", "segment.ms", nil),
	}
	image := imageOf(t, created...)
	assert.Equal(t, &kraft.Topic{Name: "orders", ID: ordersID, Replicas: map[int][]int32{0: {1, 2}, 1: {4}}}, image.Topics["orders"])
	assert.Equal(t, map[string]string{"retention.ms": "5"}, image.TopicConfig("orders"))

	require.NoError(t, image.Apply(removeTopicRecord(ordersID)))
	assert.Empty(t, image.Topics)
	assert.Empty(t, image.ByID)
	assert.Empty(t, image.TopicConfig("orders"))
}

func TestAMetadataTransactionCountsOnlyFromItsEnd(t *testing.T) {
	t.Parallel()
	begin, topic := recordHeader(beginTransactionRecord), topicRecord("orders", ordersID)
	end, abort := recordHeader(endTransactionRecord), recordHeader(abortTransactionRecord)
	assert.Empty(t, imageOf(t, begin, topic).Topics)
	assert.Empty(t, imageOf(t, begin, topic, abort, begin, end).Topics)
	assert.Contains(t, imageOf(t, begin, topic, end).Topics, "orders")
}

func FuzzMetadataRecords(f *testing.F) {
	f.Add(partitionRecord(ordersID, 3, 1, 2), reassignRecord(ordersID, 3, 4))
	f.Add(configRecord("orders", "retention.ms", new("5")), removeTopicRecord(ordersID))
	f.Add(recordHeader(beginTransactionRecord), topicRecord("other", [16]byte{2})[:9])
	f.Fuzz(func(t *testing.T, first, second []byte) {
		image := imageOf(t, topicRecord("orders", ordersID))
		for _, record := range [][]byte{first, second, recordHeader(endTransactionRecord)} {
			_ = image.Apply(record) // a bad record is refused, and must leave a sound image
		}
		for name, topic := range image.Topics {
			require.Equal(t, name, topic.Name)
			for partition, replicas := range topic.Replicas {
				require.True(t, 0 <= partition && partition < settings.MaxPartitions)
				require.NotEmpty(t, replicas)
			}
		}
	})
}

func TestMetadataGivesPartitionsAndSettings(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.write("orders-0", 0, plain(0, "a"))
	f.put("orders-0/partition.metadata", []byte("version: 0\ntopic_id: "+base64.RawURLEncoding.EncodeToString(ordersID[:])))
	// The log starts after the snapshot, as it does once the controller has cleaned it.
	footer := control(3, -1, 4)
	f.put(metadataFolder+"/00000000000000000010-0000000001.checkpoint", append(encode(0, -1, 0, values(
		topicRecord("orders", ordersID), partitionRecord(ordersID, 0, 1), partitionRecord(ordersID, 1, 2),
	)...), footer...))
	f.write(metadataFolder, 10, encode(10, -1, 0, values(configRecord("orders", "cleanup.policy", new("compact")))...))

	orders := f.topic(f.open(), "orders")
	assert.Equal(t, 2, orders.Info().Partitions)
	assert.Equal(t, map[int]bool{1: true}, orders.Info().Absent)
	assert.True(t, orders.Info().Settings.Compact)
	assert.Contains(t, f.log.String(), "the brokers [2] hold them")

	f.write(metadataFolder, 10, encode(11, -1, 0, values(configRecord("orders", "retention.ms", new("5")))...))
	entries, err := orders.Config(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "partitions=2\nreplication.factor=1\ncleanup.policy=compact\nretention.ms=5\n", string(settings.Render(entries)))
}

func TestMetadataIsReadAgainOnceItsFolderIsBack(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.write("orders-0", 0, plain(0, "a"))
	f.write(metadataFolder, 0, encode(0, -1, 0, values(
		topicRecord("orders", ordersID), configRecord("orders", "cleanup.policy", new("compact")),
	)...))
	s := f.open()
	require.True(t, f.topic(s, "orders").Info().Settings.Compact)

	here, away := filepath.Join(f.dir, metadataFolder), filepath.Join(t.TempDir(), metadataFolder)
	require.NoError(t, os.Rename(here, away))
	require.False(t, f.topic(s, "orders").Info().Settings.Compact)
	require.NoError(t, os.Rename(away, here))
	assert.True(t, f.topic(s, "orders").Info().Settings.Compact)
}

func TestRecordsAreReadWithoutUsableMetadata(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.write("orders-0", 0, plain(0, "a"))
	f.put(metadataFolder+"/00000000000000000010-0000000001.checkpoint", encode(0, -1, 0, values(topicRecord("orders", ordersID))...))
	f.write(metadataFolder, 10, encode(10, -1, 0, values(configRecord("orders", "cleanup.policy", new("compact")))...))

	orders := f.topic(f.open(), "orders")
	assert.Equal(t, "0:a", f.read(orders))
	assert.False(t, orders.Info().Settings.Compact)
	assert.Contains(t, f.log.String(), "passed over a snapshot") // it has no footer
}
