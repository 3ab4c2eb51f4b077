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

// AddPair is Add for a record that has just a key and a value, neither of them nil. If it is short, it breaks no rule.
func (p *Producer) AddPair(key, value []byte) error {
	b := p.begin()
	if len(key)+len(value) > b.maxSafeBytes() || p.opts.Receipt != nil {
		_, err := p.Add(&batch.Record{Timestamp: batch.NoTimestamp, Key: key, Value: value}, source.AllPartitions)
		return err
	}
	partition, err := p.route(key)
	if err == nil {
		slot := b.slotOf(partition)
		b.builders[slot].AddPair(key, value, b.timestamp())
	}
	return err
}

// maxSafeBytes is a size of key and value that cannot be over the limit, whatever their framing takes.
func (b *pending) maxSafeBytes() int {
	const maxFraming = batch.HeaderBytes + 24
	return int(b.info.Settings.MaxMessageBytes) - maxFraming
}
