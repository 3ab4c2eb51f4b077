package enginetest

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"pgregory.net/rapid"

	"topicfs/internal/base/batch"
)

// Bytes draws content that is hard on formats: null, empty, escapes, text and binary.
func Bytes() *rapid.Generator[[]byte] {
	pieces := rapid.SampledFrom([]string{
		"a", "plain words ", "\t", "\n", "\r", `"`, `\`, "\x00", "\x1f", "\x7f", "é", "😀", "\u2028", "\ufffd", "\xff", "\xed\xa0\x80",
	})
	return rapid.Custom(func(t *rapid.T) []byte {
		if rapid.IntRange(0, 9).Draw(t, "null") == 9 {
			return nil
		}
		content := []byte{}
		for _, piece := range rapid.SliceOfN(pieces, 0, 8).Draw(t, "pieces") {
			content = append(content, piece...)
		}
		return bytes.Repeat(content, rapid.SampledFrom([]int{1, 1, 1, 30}).Draw(t, "repeats"))
	})
}

// Record draws a record stamped in the hour before Epoch, with ties and disorder likely.
func Record() *rapid.Generator[batch.Record] {
	content := Bytes()
	return rapid.Custom(func(t *rapid.T) batch.Record {
		rec := batch.Record{
			Timestamp: Epoch - rapid.Int64Range(0, 3_600_000).Draw(t, "age"),
			Key:       content.Draw(t, "key"),
			Value:     content.Draw(t, "value"),
		}
		for range rapid.SampledFrom([]int{0, 0, 0, 1, 3}).Draw(t, "headers") {
			rec.Headers.Add(content.Draw(t, "name"), content.Draw(t, "header"))
		}
		return rec
	})
}

// Merge renders partitions' records, listed by partition, in the order of a topic's
// views. It sorts them by running maximum timestamp, where the views merge.
func Merge(partitions [][]batch.Record, render func(dst []byte, rec *batch.Record, partition int) []byte) []byte {
	type placed struct {
		clock     int64
		partition int
		rec       *batch.Record
	}
	var all []placed
	for number, records := range partitions {
		clock := int64(math.MinInt64)
		for i := range records {
			clock = max(clock, records[i].Timestamp)
			all = append(all, placed{clock, number, &records[i]})
		}
	}
	slices.SortStableFunc(all, func(a, b placed) int { return cmp.Compare(a.clock, b.clock) })
	text := []byte{}
	for _, p := range all {
		text = render(text, p.rec, p.partition)
	}
	return text
}

// Between returns the records whose offsets are in [from, to).
func Between(records []batch.Record, from, to int64) []batch.Record {
	return slices.DeleteFunc(slices.Clone(records), func(rec batch.Record) bool { return rec.Offset < from || rec.Offset >= to })
}
