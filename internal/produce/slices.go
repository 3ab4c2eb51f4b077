package produce

import (
	"bytes"
	"context"
	"errors"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/cores"
)

// A large text is cut into slices. A helper on another core encodes the later ones, while the caller stores the earlier
// ones, in order. The caller encodes a slice itself whenever it has nothing to store, so both stay busy whichever step is the slower.

const (
	// plainSliceBytes repays the cost of a write to a file, which is that of about 100 KiB more.
	plainSliceBytes = 256 << 10
	// minShareBytes is the least that a partition's share of a text may be, since slicing cuts it into tiny batches.
	minShareBytes = 8 << 10
)

// errNeedsTurn stops a slice at a record without a key. The round robin must place those in the order of the text.
var errNeedsTurn = errors.New("a slice does not spread records that have no key")

// Parser adds to a producer the records that start in text[from:to]. It returns where the last of
// them ends, or where the first that it cannot add starts. Two goroutines may call it at once.
type Parser func(p *Producer, from, to int) (end int)

// slice is a part of a text that begins and ends with a line.
type slice struct {
	from, to int
	records  *pending
	end      int // as a Parser gives it
}

// AddSlices adds the first records of a large text on two cores, and returns the bytes that they take. The
// caller adds the rest: all of a small text, or what starts with a refused record, whose error it then gets.
//
// It may store records ahead of Flush, which counts them all the same. If that fails, it
// uses up the text without storing more, and Flush returns the error.
func (p *Producer) AddSlices(ctx context.Context, text []byte, parse Parser) (used int) {
	count := p.sliceCount(len(text))
	if count < 2 {
		return 0
	}
	own, all := p.begin(), cutAtLines(text, count)
	info, shape, now, staged, later := own.info, own.shape, own.now, own.staged, all[1:]
	encoding := cores.Share(len(later), func(i int) {
		s := &later[i]
		s.records, _ = slicePool.Get().(*pending)
		s.records.start(info, shape, now)
		s.records.staged = staged
		s.end = parse(&Producer{topic: p.topic, partition: p.partition, pending: s.records, ofSlice: true}, s.from, s.to)
		s.records.finish()
	})
	if encoding == nil {
		return 0
	}
	defer func() {
		for _, s := range later[:encoding.Close()] {
			s.records.releaseSlice()
		}
	}()

	// The first slice joins what was added before it, such as the line that the last write had begun.
	used = parse(p, 0, all[0].to)
	inSteps := p.mayStoreInSteps()
	if inSteps {
		p.storeAhead(ctx, own)
	}
	// A slice is of no use if the one before it has stopped early, or has run on into it with a record of several lines.
	for i := 0; i < len(later) && used == later[i].from && p.failure == nil; i++ {
		encoding.Await(i)
		s := &later[i]
		if inSteps {
			p.storeAhead(ctx, s.records)
		} else {
			own.join(s.records)
		}
		used = s.end
	}
	if p.failure != nil {
		return len(text)
	}
	return used
}

func (p *Producer) sliceCount(textBytes int) int {
	// Receipts are noted for one append, and a cluster takes one large batch fastest.
	if textBytes < cores.MinBytes || p.opts.Receipt != nil || p.topic.traits.LargeBatches {
		return 1
	}
	b, sliceBytes := p.begin(), plainSliceBytes
	switch {
	case !p.hasOnePartition() && textBytes/b.info.Partitions < minShareBytes:
		return 1
	case !p.hasOnePartition():
		return 2 // each more would cut every partition's share once more
	case b.shape.Codec != batch.Uncompressed:
		// Compressing takes far longer than storing, so the cores finish together with one batch in a slice.
		sliceBytes = max(b.shape.TargetBytes*7/8, minShareBytes) // an eighth is left for the records' framing
	}
	return (textBytes + 2*sliceBytes - 1) / (2 * sliceBytes) * 2 // an even number, so that neither core has the last slice alone
}

// mayStoreInSteps is false where the records stand or fall together, and where steps would cost more than they
// save: each might be synced, or would make a small write to every partition. The slices are then joined.
func (p *Producer) mayStoreInSteps() bool {
	return p.expectedEnd == nil && p.stage == nil && p.hasOnePartition() && !p.pending.info.Settings.AppendsMaySync()
}

// cutAtLines makes about count slices of a text that ends in a newline.
func cutAtLines(text []byte, count int) []slice {
	slices := make([]slice, 0, count)
	for from := 0; from < len(text); {
		to := min(from+len(text)/count, len(text)-1)
		to += bytes.IndexByte(text[to:], '\n') + 1
		slices = append(slices, slice{from: from, to: to})
		from = to
	}
	return slices
}
