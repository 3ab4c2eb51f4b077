// Package view shows offset ranges of some partitions, in a format, as a seekable
// File or as a Stream. Both give the same bytes for the same records.
//
// Partitions are merged by taking the earliest of their next records, and on a tie
// the one listed first. That orders records by their partition's running maximum
// timestamp, which never falls, so a byte position can be found by searching on time.
package view

import (
	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/source"
	"topicfs/internal/vfs/format"
)

// Part is the offsets [From, To) of one partition. To may be source.NoEnd.
type Part struct {
	Number    int
	Partition source.Reader
	From, To  int64
	// Window, unless it is zero, leaves out the records that are stamped outside it. To must then have been reached.
	Window batch.Window
}

// Records returns the partition as the part shows it.
func (p Part) Records() source.Reader {
	if p.Window == (batch.Window{}) {
		return p.Partition
	}
	return windowed{p.Partition, p.Window, p.To}
}

// Spec says what a view shows.
type Spec struct {
	Topic  *engine.Topic
	Parts  []Part
	Format format.Format
	// AllPartitions says that Parts holds every partition, in order, and that the
	// view includes the whole of those that are added later.
	AllPartitions bool
	// EndAtOpen makes a Stream end with the records that are there when it is opened.
	EndAtOpen bool
}

// partsAfter returns the partitions to add to a view that has the first known ones.
func (s *Spec) partsAfter(known int) ([]Part, error) {
	parts := s.Parts[min(known, len(s.Parts)):len(s.Parts):len(s.Parts)]
	if !s.AllPartitions {
		return parts, nil
	}
	for number, count := known+len(parts), s.Topic.Info().Partitions; number < count; number++ {
		partition, err := s.Topic.Partition(number)
		if err != nil {
			return nil, err
		}
		parts = append(parts, Part{Number: number, Partition: partition, To: source.NoEnd})
	}
	return parts, nil
}
