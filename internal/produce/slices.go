package produce

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"sync/atomic"

	"topicfs/internal/base/batch"
)

// A large text is cut into slices. A second goroutine encodes the later ones, while the caller's own stores
// the earlier ones, in order. The caller encodes a slice itself whenever it has nothing to store, so both stay
// busy whichever step is the slower, and it never waits for a goroutine that has yet to get a processor.

const (
	// minSlicedBytes is the size of text from which a second core repays the time that it takes to wake.
	minSlicedBytes = 256 << 10
	// plainSliceBytes repays the cost of a write to a file, which is that of about 100 KiB more.
	plainSliceBytes = 256 << 10
	// minShareBytes is the least that a partition's share of a text may be, since slicing cuts it into tiny batches.
	minShareBytes = 8 << 10
)

// errNeedsTurn stops a slice at a record without a key. The round robin must place those in the order of the text.
var errNeedsTurn = errors.New("a slice does not spread records that have no key")

// slicedTexts counts the texts that are being added in slices. Each keeps two processors busy.
var slicedTexts atomic.Int32

// Parser adds to a producer the records that start in text[from:to]. It returns where the last of
// them ends, or where the first that it cannot add starts. Two goroutines may call it at once.
type Parser func(p *Producer, from, to int) (end int)

// slice is a part of a text that begins and ends with a line.
type slice struct {
	from, to int
	encoded  chan struct{} // closed once records and end are set
	records  *pending
	end      int
}

// slicedText hands out each slice of a text once.
type slicedText struct {
	slices []slice
	taken  atomic.Int32
	encode func(*slice)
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
	defer slicedTexts.Add(-1)
	if int(slicedTexts.Add(1)) > runtime.GOMAXPROCS(0)/2 {
		return 0
	}
	own := p.begin()
	info, shape, now, staged := own.info, own.shape, own.now, own.staged
	t := &slicedText{slices: cutAtLines(text, count), encode: func(s *slice) {
		s.records, _ = pendingPool.Get().(*pending)
		s.records.start(info, shape, now)
		s.records.staged = staged
		s.end = parse(&Producer{topic: p.topic, partition: p.partition, pending: s.records, ofSlice: true}, s.from, s.to)
		s.records.finish()
	}}
	t.taken.Store(1)
	defer t.release()
	go t.encodeAll()
	go func() {}() // an idle processor takes any goroutine at once but the newest, for which it waits 50 µs

	// The first slice joins what was added before it, such as the line that the last write had begun.
	used = parse(p, 0, t.slices[0].to)
	inSteps := p.mayStoreInSteps()
	if inSteps {
		p.storeAhead(ctx, own)
	}
	// A slice is of no use if the one before it has stopped early, or has run on into it with a record of several lines.
	for i := 1; i < len(t.slices) && used == t.slices[i].from && p.failure == nil; i++ {
		s := t.await(i)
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
	if textBytes < minSlicedBytes || p.opts.Receipt != nil || p.topic.traits.LargeBatches {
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
	return max((textBytes+sliceBytes-1)/sliceBytes, 2)
}

// mayStoreInSteps is false where the records stand or fall together, and where steps would cost more than they
// save: each might be synced, or would make a small write to every partition. The slices are then joined.
func (p *Producer) mayStoreInSteps() bool {
	s := p.pending.info.Settings
	return p.expectedEnd == nil && p.stage == nil && p.hasOnePartition() && s.FlushMs != 0 && s.FlushMessages == math.MaxInt64
}

// cutAtLines makes about count slices of a text that ends in a newline.
func cutAtLines(text []byte, count int) []slice {
	slices := make([]slice, 0, count)
	for from := 0; from < len(text); {
		to := min(from+len(text)/count, len(text)-1)
		to += bytes.IndexByte(text[to:], '\n') + 1
		slices = append(slices, slice{from: from, to: to, encoded: make(chan struct{})})
		from = to
	}
	return slices
}

// encodeNext encodes the first slice that nobody has taken, and reports whether there was one.
func (t *slicedText) encodeNext() bool {
	i := int(t.taken.Add(1)) - 1
	if i >= len(t.slices) {
		return false
	}
	t.encode(&t.slices[i])
	close(t.slices[i].encoded)
	return true
}

func (t *slicedText) encodeAll() {
	for t.encodeNext() {
	}
}

// await returns a slice once it is encoded, and encodes others in the meantime.
func (t *slicedText) await(i int) *slice {
	s := &t.slices[i]
	for {
		select {
		case <-s.encoded:
			return s
		default:
		}
		if !t.encodeNext() {
			<-s.encoded
		}
	}
}

// release withdraws the slices that nobody has taken, and waits for the others, since they read the caller's text.
func (t *slicedText) release() {
	taken := min(int(t.taken.Swap(int32(len(t.slices)))), len(t.slices))
	for i := 1; i < taken; i++ {
		<-t.slices[i].encoded
		t.slices[i].records.release()
	}
}
