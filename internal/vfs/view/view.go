// Package view shows offset ranges of some partitions, in a format, as a seekable
// File or as a Stream. Both give the same bytes for the same records.
//
// Partitions are merged by taking the earliest of their next records, and on a tie
// the one listed first. That orders records by their partition's running maximum
// timestamp, which never falls, so a byte position can be found by searching on time.
package view

import (
	"slices"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/savestate"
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
	// Otherwise it follows, and never ends by itself.
	EndAtOpen bool
}

// partsAfter returns the partitions to add to a view that has the first known ones.
func (s *Spec) partsAfter(known int) []Part {
	parts := slices.Clip(s.Parts[min(known, len(s.Parts)):])
	if s.AllPartitions {
		for number, count := known+len(parts), s.Topic.Info().Partitions; number < count; number++ {
			parts = append(parts, Part{Number: number, Partition: s.Topic.Reader(number), To: source.NoEnd})
		}
	}
	return parts
}

// The bits of a saved spec's first field.
const (
	savedAllPartitions = 1 << iota
	savedWindows       // each part's offsets are followed by its window
)

// fields is the spec's offsets in the takeover state. It assigns to s, so a spec that is in use is saved from a copy.
func (s *Spec) fields(c savestate.Codec) {
	var flags int64
	if s.AllPartitions {
		flags |= savedAllPartitions
	}
	if slices.ContainsFunc(s.Parts, func(p Part) bool { return p.Window != batch.Window{} }) {
		flags |= savedWindows
	}
	savestate.Int(c, &flags)
	s.AllPartitions = flags&savedAllPartitions != 0
	c.Bool(&s.EndAtOpen)
	for i := range savestate.Len(c, &s.Parts) {
		part := &s.Parts[i]
		savestate.Int(c, &part.Number)
		savestate.Int(c, &part.From)
		savestate.Int(c, &part.To)
		if flags&savedWindows != 0 {
			savestate.Int(c, &part.Window.From)
			savestate.Int(c, &part.Window.To)
		}
	}
}

// findPartitions gives each part that was read from saved state its Partition: that of a known part, or else the topic's.
func (s *Spec) findPartitions(known []Part) (err error) {
	for i := 0; err == nil && i < len(s.Parts); i++ {
		if i < len(known) {
			s.Parts[i].Partition = known[i].Partition
		} else {
			s.Parts[i].Partition, err = s.Topic.Partition(s.Parts[i].Number)
		}
	}
	return err
}
