package enginetest

import (
	"bytes"

	"pgregory.net/rapid"

	"topicfs/internal/batch"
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
