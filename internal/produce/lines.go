package produce

import (
	"bytes"
	"slices"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
)

// backgroundLines is the end of a large text, which another goroutine encodes while the
// producer's own encodes and stores the beginning.
type backgroundLines struct {
	text    []byte // nil unless there is any
	builder batch.Builder
	encoded sync.WaitGroup
}

// AddLines adds each line of text that ends in a newline as a record without a
// key. It returns the bytes used, which stop before a line that it refuses.
// The text must stay as it is until Flush.
func (p *Producer) AddLines(text []byte) (int, error) {
	b := p.begin()
	single := p.partition != source.AllPartitions || b.info.Partitions == 1
	bulk := single && p.opts.Receipt == nil && !b.info.Settings.Compact
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	// Two cores store in two steps, and a conditional append or a stage must be one.
	maySplit := !p.topic.traits.LargeBatches && p.expectedEnd == nil && p.stage == nil
	if bulk && maySplit && len(text) >= source.TwoCoreBytes && linesAreShort(text, b.maxSafeLine()) {
		p.addLinesOnTwoCores(text)
		return len(text), nil
	}
	for used := 0; ; {
		if bulk {
			used += b.addLines(p.onlyBuilder(), text[used:])
		}
		if used == len(text) {
			return used, nil
		}
		n := bytes.IndexByte(text[used:], '\n')
		if _, err := p.Add(&batch.Record{Timestamp: batch.NoTimestamp, Value: text[used : used+n]}, source.AllPartitions); err != nil {
			return used, err
		}
		used += n + 1
	}
}

// addLines needs no check of each record: a short line without a timestamp breaks no rule, unless the topic is compacted.
func (b *pending) addLines(builder *batch.Builder, text []byte) int {
	return builder.AddLines(text, b.timestamp(), b.maxSafeLine())
}

// maxSafeLine is a length that cannot be over the limit, whatever its framing takes.
func (b *pending) maxSafeLine() int {
	const maxFraming = batch.HeaderBytes + 16
	return int(b.info.Settings.MaxMessageBytes) - maxFraming
}

// linesAreShort reports whether no line can exceed maxLength. Such a line would cover a whole
// stride of half that length, so finding one newline in each stride is enough.
func linesAreShort(text []byte, maxLength int) bool {
	for stride := range slices.Chunk(text, max(maxLength/2, 1)) {
		if bytes.IndexByte(stride, '\n') < 0 {
			return false
		}
	}
	return maxLength > 1
}

func (p *Producer) onlyBuilder() *batch.Builder {
	slot := p.pending.slotOf(max(p.partition, 0))
	return p.pending.builders[slot]
}

func (p *Producer) addLinesOnTwoCores(text []byte) {
	b := p.pending
	// This goroutine gets the smaller share, since it does all the storing.
	cut := len(text) * 2 / 5
	cut += bytes.IndexByte(text[cut:], '\n') + 1
	if background := &b.background; cut < len(text) {
		background.text = text[cut:]
		b.prepare(&background.builder, 0)
		background.encoded.Go(func() {
			b.addLines(&background.builder, background.text)
			background.builder.Finish()
		})
	}
	b.addLines(p.onlyBuilder(), text[:cut])
}

// take waits for the other goroutine, and returns the text that it had.
func (l *backgroundLines) take() (text []byte) {
	l.encoded.Wait()
	text, l.text = l.text, nil
	return text
}
