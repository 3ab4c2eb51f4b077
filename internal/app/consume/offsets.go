package consume

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// offsetRange is some offsets of a partition. It includes last, and may have gaps.
type offsetRange struct{ first, last int64 }

// ranges holds a range that is not empty for each of some partitions.
type ranges map[int]offsetRange

func (r ranges) partitions() []int { return slices.Sorted(maps.Keys(r)) }

func (r ranges) has(partition int) bool {
	_, found := r[partition]
	return found
}

// of returns the ranges of some of the partitions.
func (r ranges) of(partitions []int) ranges {
	some := ranges{}
	for _, partition := range partitions {
		if r.has(partition) {
			some[partition] = r[partition]
		}
	}
	return some
}

// only returns the range, if there is just one.
func (r ranges) only() (partition int, offsets offsetRange, ok bool) {
	for partition, offsets = range r {
		break
	}
	return partition, offsets, len(r) == 1
}

// count is the number of offsets, which compaction and transactions make more than that of records.
func (r ranges) count() (count int64) {
	for _, offsets := range r {
		count += offsets.last - offsets.first + 1
	}
	return count
}

// extend takes in an offset that lies above the others of its partition.
func (r ranges) extend(partition int, offset int64) {
	offsets, begun := r[partition]
	offsets.last = offset
	if !begun {
		offsets.first = offset
	}
	r[partition] = offsets
}

// after returns what follows done.
func (r ranges) after(done ranges) ranges {
	rest := ranges{}
	for partition, offsets := range r {
		if taken, ok := done[partition]; ok {
			offsets.first = taken.last + 1
		}
		if offsets.first <= offsets.last {
			rest[partition] = offsets
		}
	}
	return rest
}

// String gives the form "0:5-9 2:0-0".
func (r ranges) String() string {
	var words []string
	for _, partition := range r.partitions() {
		words = append(words, fmt.Sprintf("%d:%d-%d", partition, r[partition].first, r[partition].last))
	}
	return strings.Join(words, " ")
}

// commits gives "PARTITION OFFSET" for each last offset, followed by the separator.
func (r ranges) commits(separator string) (text []byte) {
	for partition, offsets := range r {
		text = fmt.Appendf(text, "%d %d%s", partition, offsets.last, separator)
	}
	return text
}

// commitsAlone gives "PARTITION FIRST-LAST", which commits no earlier offset.
func (r ranges) commitsAlone(separator string) (text []byte) {
	for partition, offsets := range r {
		text = fmt.Appendf(text, "%d %d-%d%s", partition, offsets.first, offsets.last, separator)
	}
	return text
}
