package produce

import (
	"bytes"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

// AddLines adds each line of text that ends in a newline as a record without a
// key. It returns the bytes used, which stop before a line that it refuses.
func (p *Producer) AddLines(text []byte) (int, error) {
	b := p.begin()
	// A short line without a timestamp breaks no rule unless the topic is compacted, so it needs no check of its own.
	bulk := p.hasOnePartition() && p.opts.Receipt == nil && !b.info.Settings.Compact
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	for used := 0; used < len(text); {
		if bulk {
			slot := b.slotOf(max(p.partition, 0))
			used += b.builders[slot].AddLines(text[used:], b.timestamp(), b.maxSafeBytes())
		}
		if used == len(text) {
			break
		}
		n := bytes.IndexByte(text[used:], '\n')
		if _, err := p.Add(&batch.Record{Timestamp: batch.NoTimestamp, Value: text[used : used+n]}, source.AllPartitions); err != nil {
			return used, err
		}
		used += n + 1
	}
	return len(text), nil
}

// MaxPairs is how many lines AddPairs takes at a time.
const MaxPairs = 64

// AddPairs adds the first of some lines of a text as a key and a value, less any CR at the line's end, and returns how many.
// It stops at a line without a key or a TAB, or one so long that it might break a rule. The caller gives that to Add.
func (p *Producer) AddPairs(text []byte, lines []batch.Line) (added int) {
	b := p.begin()
	if p.opts.Receipt != nil {
		return 0
	}
	var pairs [MaxPairs]batch.Pair
	partition, spread, maxBytes := max(p.partition, 0), !p.hasOnePartition(), b.maxSafeBytes()
	for _, line := range lines[:min(len(lines), MaxPairs)] {
		if line.Tab == line.Start || line.Tab == line.End || line.End-line.Start > maxBytes {
			break
		}
		if text[line.End-1] == '\r' {
			line.End--
		}
		if spread {
			partition, _ = source.PartitionOfKey(text[line.Start:line.Tab], b.info.Settings.Partitioner, b.info.Partitions)
		}
		slot := b.slots[partition] - 1
		if slot < 0 {
			slot = b.slotOf(partition)
		}
		pairs[added] = batch.Pair{Line: line, To: b.builders[slot]}
		added++
	}
	batch.AddPairs(text, pairs[:added], b.timestamp())
	return added
}

// maxSafeBytes is a size of key and value that cannot be over the limit, whatever their framing takes.
func (b *pending) maxSafeBytes() int {
	const maxFraming = batch.HeaderBytes + 24
	return int(b.info.Settings.MaxMessageBytes) - maxFraming
}
