package view

import (
	"cmp"
	"slices"

	"topicfs/internal/base/fault"
)

// location is a place in one part: an offset, and the size of the part's text before it.
type location struct{ offset, position int64 }

// extent is a stretch of one part.
type extent struct {
	part     *pinnedPart
	from, to location
}

func (s extent) size() int64 { return s.to.position - s.from.position }

func sizeOf(extents []extent) (size int64) {
	for _, s := range extents {
		size += s.size()
	}
	return size
}

// mergeRun is the bytes [start, end) of a file: some extents, merged among themselves.
// Records that arrive too late for their place in the merge start a new run, which
// is why a file never shifts. The extents are in order of rank, and never change.
type mergeRun struct {
	start, end int64
	extents    []extent
}

// maxLateExtents bounds the memory of a file that stays open while records keep
// arriving out of order. Past it the older of the late runs are forgotten.
const maxLateExtents = 1 << 17

// layout is the merge runs of a file, in order.
type layout struct {
	list        []mergeRun
	size        int64
	lateExtents int // in all runs but the first
}

// add puts extents at the end. If they follow in order, they extend the last run.
func (e *layout) add(extents []extent, inOrder bool) {
	added := mergeRun{start: e.size, end: e.size + sizeOf(extents), extents: extents}
	e.size = added.end
	if last := len(e.list) - 1; last >= 0 && (inOrder || samePartAlone(e.list[last].extents, extents)) {
		added.start, added.extents = e.list[last].start, join(e.list[last].extents, extents)
		if last > 0 {
			e.lateExtents -= len(e.list[last].extents)
		}
		e.list = e.list[:last]
	}
	if len(e.list) > 0 {
		e.lateExtents += len(added.extents)
	}
	e.list = append(e.list, added)
	if e.lateExtents > maxLateExtents {
		kept := 1
		for ; e.lateExtents > maxLateExtents/2 && kept < len(e.list)-1; kept++ {
			e.lateExtents -= len(e.list[kept].extents)
		}
		e.list = slices.Delete(e.list, 1, kept)
	}
}

func samePartAlone(a, b []extent) bool { return len(a) == 1 && len(b) == 1 && a[0].part == b[0].part }

// join returns earlier extents extended by later ones.
func join(earlier, later []extent) []extent {
	joined := slices.Clone(earlier)
	for _, s := range later {
		i, found := slices.BinarySearchFunc(joined, s.part.rank, func(s extent, rank int) int { return cmp.Compare(s.part.rank, rank) })
		if found {
			joined[i].to = s.to
		} else {
			joined = slices.Insert(joined, i, s)
		}
	}
	return joined
}

// at returns the run that holds a position below the size.
func (e *layout) at(position int64) (mergeRun, error) {
	i, _ := slices.BinarySearchFunc(e.list, position+1, func(e mergeRun, end int64) int { return cmp.Compare(e.end, end) })
	if e.list[i].start > position {
		return mergeRun{}, fault.Stale.Errorf("the view has grown out of order so often that its layout at byte %d is forgotten", position).
			Remedy("open the file again")
	}
	return e.list[i], nil
}
