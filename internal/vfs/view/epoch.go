package view

import (
	"cmp"
	"slices"

	"topicfs/internal/base/fault"
)

// mark is a place in one part: an offset, and the size of the part's text before it.
type mark struct{ offset, position int64 }

// span is a stretch of one part.
type span struct {
	part     *pinned
	from, to mark
}

func (s span) size() int64 { return s.to.position - s.from.position }

func sizeOf(spans []span) (size int64) {
	for _, s := range spans {
		size += s.size()
	}
	return size
}

// epoch is the bytes [start, end) of a file: some spans, merged among themselves.
// Records that arrive too late for their place in the merge start a new epoch, which
// is why a file never shifts. The spans are in order of rank, and never change.
type epoch struct {
	start, end int64
	spans      []span
}

// mostLateSpans bounds the memory of a file that stays open while records keep
// arriving out of order. Past it the older of the late epochs are forgotten.
const mostLateSpans = 1 << 17

// epochs is the layout of a file.
type epochs struct {
	list      []epoch
	size      int64
	lateSpans int // in all epochs but the first
}

// add puts spans at the end. If they follow in order, the last epoch takes them.
func (e *epochs) add(spans []span, inOrder bool) {
	added := epoch{start: e.size, end: e.size + sizeOf(spans), spans: spans}
	e.size = added.end
	if last := len(e.list) - 1; last >= 0 && (inOrder || samePartAlone(e.list[last].spans, spans)) {
		added.start, added.spans = e.list[last].start, join(e.list[last].spans, spans)
		if last > 0 {
			e.lateSpans -= len(e.list[last].spans)
		}
		e.list = e.list[:last]
	}
	if len(e.list) > 0 {
		e.lateSpans += len(added.spans)
	}
	e.list = append(e.list, added)
	if e.lateSpans > mostLateSpans {
		kept := 1
		for ; e.lateSpans > mostLateSpans/2 && kept < len(e.list)-1; kept++ {
			e.lateSpans -= len(e.list[kept].spans)
		}
		e.list = slices.Delete(e.list, 1, kept)
	}
}

func samePartAlone(a, b []span) bool { return len(a) == 1 && len(b) == 1 && a[0].part == b[0].part }

// join returns earlier spans extended by later ones.
func join(earlier, later []span) []span {
	joined := slices.Clone(earlier)
	for _, s := range later {
		i, found := slices.BinarySearchFunc(joined, s.part.rank, func(s span, rank int) int { return cmp.Compare(s.part.rank, rank) })
		if found {
			joined[i].to = s.to
		} else {
			joined = slices.Insert(joined, i, s)
		}
	}
	return joined
}

// at returns the epoch that holds a position below the size.
func (e *epochs) at(position int64) (epoch, error) {
	i, _ := slices.BinarySearchFunc(e.list, position+1, func(e epoch, end int64) int { return cmp.Compare(e.end, end) })
	if e.list[i].start > position {
		return epoch{}, fault.Stale.Errorf("the view has grown out of order so often that its layout at byte %d is forgotten", position).
			Remedy("open the file again")
	}
	return e.list[i], nil
}
