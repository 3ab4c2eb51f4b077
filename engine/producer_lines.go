package engine

import (
	"bytes"
	"slices"
	"sync"

	"topicfs/engine/internal/backend"
	"topicfs/internal/base/batch"
)

// laterLines is the end of a large text, which another goroutine encodes while the
// producer's own encodes and stores the beginning.
type laterLines struct {
	text    []byte // nil unless there is any
	builder batch.Builder
	encoded sync.WaitGroup
}

// AddLines adds each line of text that ends in a newline as a record without a
// key. It returns the bytes used, which stop before a line that it refuses.
// The text must stay as it is until Flush.
func (p *Producer) AddLines(text []byte) (int, error) {
	r := p.begin()
	single := p.partition != AllPartitions || r.info.Partitions == 1
	bulk := single && p.receipt == nil && !r.info.Settings.Compact
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	// Two cores store in two steps, and a conditional append must be one.
	if bulk && !p.largeBatches && p.expectedEnd == nil && len(text) >= backend.TwoCoreBytes && linesAreShort(text, r.longestSafeLine()) {
		p.addLinesOnTwoCores(text)
		return len(text), nil
	}
	for used := 0; ; {
		if bulk {
			used += p.onlyBuilder().AddLines(text[used:], r.now, r.longestSafeLine())
		}
		if used == len(text) {
			return used, nil
		}
		n := bytes.IndexByte(text[used:], '\n')
		if err := p.Add(&batch.Record{Timestamp: batch.NoTimestamp, Value: text[used : used+n]}, AllPartitions); err != nil {
			return used, err
		}
		used += n + 1
	}
}

// longestSafeLine is a length that cannot be over the limit, whatever its framing takes.
func (r *round) longestSafeLine() int {
	const mostFraming = batch.HeaderBytes + 16
	return int(r.info.Settings.MaxMessageBytes) - mostFraming
}

// linesAreShort looks at little of the text: a longer line would fill a whole stride.
func linesAreShort(text []byte, longest int) bool {
	for stride := range slices.Chunk(text, max(longest/2, 1)) {
		if bytes.IndexByte(stride, '\n') < 0 {
			return false
		}
	}
	return longest > 1
}

func (p *Producer) onlyBuilder() *batch.Builder {
	slot := p.round.slotOf(max(p.partition, 0))
	return p.round.builders[slot]
}

func (p *Producer) addLinesOnTwoCores(text []byte) {
	r := p.round
	// This goroutine gets the smaller share, since it does all the storing.
	cut := len(text) * 2 / 5
	cut += bytes.IndexByte(text[cut:], '\n') + 1
	if later := &r.later; cut < len(text) {
		later.text = text[cut:]
		r.prepare(&later.builder)
		later.encoded.Go(func() {
			later.builder.AddLines(later.text, r.now, r.longestSafeLine())
			later.builder.Finish()
		})
	}
	p.onlyBuilder().AddLines(text[:cut], r.now, r.longestSafeLine())
}

// take waits for the other goroutine, and returns the text that it had.
func (l *laterLines) take() (text []byte) {
	l.encoded.Wait()
	text, l.text = l.text, nil
	return text
}
