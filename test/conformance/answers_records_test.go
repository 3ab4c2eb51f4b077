package conformance

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// draft is a batch before it is encoded.
type draft struct {
	kmsg.RecordBatch
	records []kmsg.Record
	codec   *kgo.CompressionCodec
}

// batch encodes three records, a millisecond apart, after the edits.
func (s *session) batch(edits ...func(*draft)) []byte {
	d := draft{RecordBatch: kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, LastOffsetDelta: 2, NumRecords: 3,
		FirstTimestamp: s.now, MaxTimestamp: s.now + 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}}
	for i := range int32(3) {
		d.records = append(d.records, kmsg.Record{OffsetDelta: i, TimestampDelta64: int64(i), Key: []byte("key"), Value: []byte("value")})
	}
	for _, edit := range edits {
		edit(&d)
	}
	var encoded []byte
	for _, record := range d.records {
		record.Length = int32(len(record.AppendTo(nil)) - 1) // a length of 0 takes one byte
		encoded = record.AppendTo(encoded)
	}
	d.Records = append(encoded, d.Records...)
	if d.codec != nil {
		compressor, err := kgo.DefaultCompressor(*d.codec)
		require.NoError(s.t, err)
		compressed, codec := compressor.Compress(new(bytes.Buffer), d.Records)
		d.Records, d.Attributes = compressed, d.Attributes|int16(codec)
	}
	d.Length = int32(49 + len(d.Records))
	data := d.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func at(timestamp int64) func(*draft) {
	return func(d *draft) { d.FirstTimestamp, d.MaxTimestamp = timestamp, timestamp+2 }
}

func compressed(codec kgo.CompressionCodec) func(*draft) { return func(d *draft) { d.codec = &codec } }

func sequenced(id int64, epoch int16, sequence int32) func(*draft) {
	return func(d *draft) { d.ProducerID, d.ProducerEpoch, d.FirstSequence = id, epoch, sequence }
}

func valueOf(size int) func(*draft) {
	return func(d *draft) { d.records[1].Value = make([]byte, size) }
}

func produce(topic string, partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: timeoutMillis, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}}},
	}}
}

// fetch asks for the first partitions of a topic, each from its offset.
func fetch(topic string, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = int32(i), offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	return request
}

func listOffsets(topic string, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: timestamp}}},
	}}
}

// fill makes a topic whose first two of three partitions hold three batches, ten milliseconds apart.
func (s *session) fill(topic string, config ...string) {
	s.create(topic, 3, config...)
	for i := range int32(6) {
		s.ask("", produce(topic, i%2, s.batch(at(s.now+int64(i/2*10)))))
	}
}

func askToProduce(s *session) {
	const day = 24 * 60 * 60 * 1000
	good, gzip := s.batch(), compressed(kgo.GzipCompression())
	flipped := slices.Clone(good)
	flipped[len(flipped)-2] ^= 1
	cases := []struct {
		name    string
		records []byte
	}{
		{"gzip", s.batch(gzip)},
		{"snappy", s.batch(compressed(kgo.SnappyCompression()))},
		{"lz4", s.batch(compressed(kgo.Lz4Compression()))},
		{"zstd", s.batch(compressed(kgo.ZstdCompression()))},
		{"headers and nulls", s.batch(func(d *draft) { d.records[0] = kmsg.Record{Headers: []kmsg.Header{{Key: "h"}, {Value: []byte("v")}}} })},
		{"a header's key that is not UTF-8", s.batch(func(d *draft) { d.records[0].Headers = []kmsg.Header{{Key: "\xff"}} })},
		{"no bytes", []byte{}},
		{"half a header", good[:30]},
		{"a batch cut short", good[:len(good)-1]},
		{"bytes after the batch", append(slices.Clone(good), 1, 2, 3)},
		{"two batches", slices.Repeat(good, 2)},
		{"a wrong CRC", flipped},
		{"magic 1", s.batch(func(d *draft) { d.Magic = 1 })},
		{"magic 3", s.batch(func(d *draft) { d.Magic = 3 })},
		{"a base offset", s.batch(func(d *draft) { d.FirstOffset = 5 })},
		{"a leader epoch", s.batch(func(d *draft) { d.PartitionLeaderEpoch = 5 })},
		{"no records", s.batch(func(d *draft) { d.records, d.NumRecords, d.LastOffsetDelta = nil, 0, -1 })},
		{"fewer records than counted", s.batch(func(d *draft) { d.records = d.records[:2] })},
		{"more records than counted", s.batch(func(d *draft) { d.NumRecords, d.LastOffsetDelta = 2, 1 })},
		{"a wrong last offset", s.batch(func(d *draft) { d.LastOffsetDelta = 5 })},
		{"offsets out of order", s.batch(func(d *draft) { d.records[1].OffsetDelta = 0 })},
		{"bytes after the records", s.batch(func(d *draft) { d.Records = []byte{0} })},
		{"an unknown codec", s.batch(func(d *draft) { d.Attributes = 5 })},
		{"plain bytes as gzip", s.batch(func(d *draft) { d.Attributes = 1 })},
		{"the flag of append time", s.batch(func(d *draft) { d.Attributes = 8 })},
		{"the flag of a transaction", s.batch(sequenced(1, 0, 0), func(d *draft) { d.Attributes = 16 })},
		{"the flag of control", s.batch(func(d *draft) { d.Attributes = 32 })},
		{"a batch that is too large", s.batch(valueOf(5000))},
		{"a record that inflates too far", s.batch(valueOf(20000), gzip)},
		{"a record that inflates far enough", s.batch(valueOf(9000), gzip)},
		{"a wrong largest timestamp", s.batch(func(d *draft) { d.MaxTimestamp = 0 })},
		{"no timestamps", s.batch(func(d *draft) {
			d.FirstTimestamp, d.MaxTimestamp, d.records[1].TimestampDelta64, d.records[2].TimestampDelta64 = -1, -1, 0, 0
		})},
		{"a timestamp before 1970", s.batch(at(-1000))},
		{"a timestamp too far ahead", s.batch(func(d *draft) { d.records[1].TimestampDelta64, d.MaxTimestamp = day, s.now+day })},
	}
	// Kafka never answers null in place of a batch, so that is no case. Each has a partition to itself,
	// so that one difference causes no others.
	s.create("produced", int32(len(cases)), "max.message.bytes=4000", "max.decompressed.message.bytes=10000", "retention.ms=-1", "segment.index.bytes=1000")
	for i, c := range cases {
		s.ask("of "+c.name, produce("produced", int32(i), c.records))
		s.ask("after "+c.name, with(fetch("produced", 0), func(r *kmsg.FetchRequest) { r.Topics[0].Partitions[0].Partition = int32(i) }))
	}

	s.create("strict", 1, "cleanup.policy=compact", "message.timestamp.before.max.ms=3600000", "min.insync.replicas=2")
	keyless := func(d *draft) { d.records[0].Key, d.records[2].Key = nil, nil }
	s.ask("without keys", produce("strict", 0, s.batch(keyless)))
	s.ask("without keys, compressed", produce("strict", 0, s.batch(keyless, gzip)))
	s.ask("of a timestamp too far back", produce("strict", 0, s.batch(at(s.now-day))))
	s.ask("without keys, too far back", produce("strict", 0, s.batch(keyless, at(s.now-day))))
	s.askInEveryVersion("of a batch", produce("strict", 0, good))
	s.askIn(6, "of zstd in an old version", produce("strict", 0, s.batch(compressed(kgo.ZstdCompression()))))
	s.ask("to a missing topic", produce("missing", 0, good))
	s.ask("to an illegal name", produce("a b", 0, good))
	s.ask("to a missing partition", produce("strict", 1, good))
	s.ask("to a negative partition", produce("strict", -1, good))
	acks := func(n int16, r *kmsg.ProduceRequest) *kmsg.ProduceRequest { r.Version, r.Acks = 9, n; return r }
	s.ask("with acks=2", acks(2, produce("strict", 0, good)))
	s.ask("with acks=1", acks(1, produce("strict", 0, good)))
	s.send(acks(0, produce("strict", 0, good)))
	s.ask("after acks=0", produce("strict", 0, good))
	refused := acks(0, produce("strict", 0, flipped))
	s.send(refused)
	s.receive("of a bad batch with acks=0", refused)

	s.create("stamped", 1, "message.timestamp.type=LogAppendTime", "compression.type=uncompressed")
	s.ask("with append time", produce("stamped", 0, s.batch(at(s.now+day))))
	s.ask("to be decompressed", produce("stamped", 0, s.batch(gzip)))
	s.ask("of append time", fetch("stamped", 0))
}

func askWithSequences(s *session) {
	s.askInEveryVersion("for a new id", kmsg.NewPtrInitProducerIDRequest())
	s.ask("for a new epoch", &kmsg.InitProducerIDRequest{ProducerID: 1})
	s.ask("with an id but no epoch", &kmsg.InitProducerIDRequest{ProducerID: 1, ProducerEpoch: -1})
	s.ask("with an empty transactional id", &kmsg.InitProducerIDRequest{TransactionalID: new(""), ProducerID: -1, ProducerEpoch: -1})

	s.create("sequenced", 2)
	try := func(name string, partition int32, id int64, epoch int16, sequence int32) {
		s.ask(name, produce("sequenced", partition, s.batch(sequenced(id, epoch, sequence))))
	}
	for i := range int32(6) {
		try(fmt.Sprint("of sequence ", 3*i), 0, 1, 1, 3*i)
	}
	try("of the last batch again", 0, 1, 1, 15)
	try("of the fifth last batch again", 0, 1, 1, 3)
	try("of the sixth last batch again", 0, 1, 1, 0)
	try("after a gap", 0, 1, 1, 19)
	try("of an overlap", 0, 1, 1, 16)
	try("in an older epoch", 0, 1, 0, 18)
	try("in a newer epoch, not from 0", 0, 1, 2, 18)
	try("in a newer epoch", 0, 1, 2, 0)
	try("of an unknown producer", 0, 2, 0, math.MaxInt32-1)
	try("after the sequence wraps", 0, 2, 0, 1)
	try("without a sequence", 0, 3, 0, -1)
	s.ask("of sequences", fetch("sequenced", 0))
	try("without an epoch", 0, 4, -1, 0)
	try("of an unknown producer to an empty log", 1, 1, 0, 7)

	s.ask("", deletion("sequenced"))
	s.create("sequenced", 1)
	try("to a topic that was made again", 0, 1, 2, 3)
}

func askToFetch(s *session) {
	s.fill("fetched")
	one := int32(len(s.batch()))
	edited := func(name string, edit func(*kmsg.FetchRequest, *kmsg.FetchRequestTopicPartition)) {
		s.ask(name, with(fetch("fetched", 0, 0), func(r *kmsg.FetchRequest) { edit(r, &r.Topics[0].Partitions[0]) }))
	}
	type (
		request   = *kmsg.FetchRequest
		partition = *kmsg.FetchRequestTopicPartition
	)
	s.askInEveryVersion("of everything", fetch("fetched", 0, 0, 0, 0))
	s.ask("from within a batch, and the end", fetch("fetched", 4, 9))
	s.ask("out of range", fetch("fetched", 10, -1, 1))
	s.ask("of a missing topic", fetch("missing", 0))
	s.ask("of an illegal name", fetch("a b", 0))
	s.ask("of nothing", kmsg.NewPtrFetchRequest())
	s.ask("that waits in vain", with(fetch("fetched", 9), func(r request) { r.MinBytes, r.MaxWaitMillis = 1, 20 }))
	edited("of too few bytes", func(r request, _ partition) { r.MinBytes, r.MaxWaitMillis = 1<<20, 20 })
	edited("with no room", func(r request, _ partition) { r.MaxBytes = 0 })
	edited("with room for four batches", func(r request, _ partition) { r.MaxBytes = 4*one + 20 })
	edited("with no room in a partition", func(_ request, p partition) { p.PartitionMaxBytes = 0 })
	edited("with room for two batches in a partition", func(_ request, p partition) { p.PartitionMaxBytes = 2 * one })
	edited("of committed records", func(r request, _ partition) { r.IsolationLevel = 1 })
	edited("in this epoch", func(_ request, p partition) { p.CurrentLeaderEpoch = 0 })
	edited("in a later epoch", func(_ request, p partition) { p.CurrentLeaderEpoch = 1 })
	edited("after this epoch's records", func(_ request, p partition) { p.LastFetchedEpoch, p.FetchOffset = 0, 3 })
	edited("after records that are lost", func(_ request, p partition) { p.LastFetchedEpoch, p.FetchOffset = 0, 20 })
	edited("in an unknown session", func(r request, _ partition) { r.SessionID, r.SessionEpoch = 5, 1 })
	edited("that opens a session", func(r request, _ partition) { r.SessionEpoch = 0 })

	s.create("zstd", 1, "compression.type=zstd")
	s.askIn(9, "of zstd in an old version", fetch("zstd", 0))
	s.askInEveryVersion("of a topic", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{
		{Topic: "fetched", Partitions: []int32{0, 2, 3}}, {Topic: "missing", Partitions: []int32{0}},
	}})
	s.ask("of nothing", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}})
}

func askForOffsets(s *session) {
	s.fill("listed")
	for _, timestamp := range []int64{-1, -2, -3, -4, -5, -6, -9, 0} {
		s.askInEveryVersion(fmt.Sprint("at ", timestamp), listOffsets("listed", 0, timestamp))
		s.ask(fmt.Sprintf("at %d in an empty log", timestamp), listOffsets("listed", 2, timestamp))
	}
	for _, later := range []int64{1, 5, 22, 23} {
		s.ask(fmt.Sprintf("%d ms later", later), listOffsets("listed", 0, s.now+later))
	}
	s.ask("of a missing topic", listOffsets("missing", 0, -1))
	s.ask("of a missing partition", listOffsets("listed", 3, -1))
	s.ask("of committed records", with(listOffsets("listed", 0, -1), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }))
	s.ask("in a later epoch", with(listOffsets("listed", 0, -1), func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = 1 }))
	s.ask("of a partition twice", with(listOffsets("listed", 0, -1), func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions = slices.Repeat(r.Topics[0].Partitions, 2) }))

	endOf := func(topic string, partition, current, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
		return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: current, LeaderEpoch: epoch}}},
		}}
	}
	s.askInEveryVersion("of this epoch", endOf("listed", 0, 0, 0))
	s.ask("of an empty log", endOf("listed", 2, -1, 0))
	s.ask("of no epoch", endOf("listed", 0, -1, -1))
	s.ask("of a later epoch", endOf("listed", 0, -1, 1))
	s.ask("in a later epoch", endOf("listed", 0, 1, 0))
	s.ask("of a missing topic", endOf("missing", 0, -1, 0))
	s.ask("of a missing partition", endOf("listed", 3, -1, 0))
}

func askToDeleteRecords(s *session) {
	s.fill("trimmed")
	before := func(topic string, partition int32, offset int64) *kmsg.DeleteRecordsRequest {
		return &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMillis, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}}},
		}}
	}
	s.askInEveryVersion("within a batch", before("trimmed", 0, 4))
	s.ask("below the start", before("trimmed", 0, 1))
	s.ask("past the end", before("trimmed", 0, 10))
	s.ask("before -2", before("trimmed", 0, -2))
	s.ask("up to the end", before("trimmed", 1, -1))
	s.ask("of an empty log", before("trimmed", 2, 0))
	s.ask("of a missing topic", before("missing", 0, 0))
	s.ask("of a missing partition", before("trimmed", 3, 0))
	s.ask("of a compacted topic", before("strict", 0, 1))
	s.ask("of deleted records", fetch("trimmed", 3, 8))
	s.ask("from the new start", fetch("trimmed", 4, 9))
	for partition := range int32(2) {
		for _, timestamp := range []int64{-2, -3, 0} {
			s.ask(fmt.Sprintf("at %d in trimmed log %d", timestamp, partition), listOffsets("trimmed", partition, timestamp))
		}
	}
	s.ask("to a trimmed log", produce("trimmed", 0, s.batch()))
}
