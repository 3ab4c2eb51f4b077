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
	Topic     int // among those of the Spec
	Number    int
	Partition source.Reader
	From, To  int64
	// Filter, unless it is zero, leaves out the records that it does not pick. With a window, To must have been reached.
	Filter batch.Filter
}

// Records returns the partition as the part shows it.
func (p Part) Records() source.Reader {
	if p.Filter == (batch.Filter{}) {
		return p.Partition
	}
	return filtered{p.Partition, p.Filter, p.To}
}

// Topic is a topic of a view, with the format of its records there. The formats of one view have the same suffix.
type Topic struct {
	*engine.Topic
	Format format.Format
}

// Spec says what a view shows.
type Spec struct {
	Topics []Topic
	Parts  []Part
	// AllPartitions says that Parts holds every partition, each topic's in order, and that the
	// view includes the whole of those that are added later.
	AllPartitions bool
	// Key, unless it is empty, is that of every part's filter.
	Key string
	// EndAtOpen makes a Stream end with the records that are there when it is opened.
	// Otherwise it follows, and never ends by itself.
	EndAtOpen bool
}

// Measure gives the size of a part's records in the view.
func (s *Spec) Measure(part Part) batch.Measure {
	return s.Topics[part.Topic].Format.Measure(part.Number)
}

// withAdded returns the parts, followed by the partitions that have been added since.
func (s *Spec) withAdded() []Part {
	parts, all := slices.Clip(s.Parts), 0
	for _, topic := range s.Topics {
		all += topic.Info().Partitions
	}
	if !s.AllPartitions || all == len(parts) {
		return parts
	}
	known := make([]int, len(s.Topics))
	for _, part := range parts {
		known[part.Topic]++
	}
	for i, topic := range s.Topics {
		for number, count := known[i], topic.Info().Partitions; number < count; number++ {
			parts = append(parts, Part{Topic: i, Number: number, Partition: topic.Reader(number), To: source.NoEnd, Filter: batch.Filter{Key: s.Key}})
		}
	}
	return parts
}

func (s *Spec) anyDeleted() bool {
	return slices.ContainsFunc(s.Topics, func(t Topic) bool { return t.Info().Deleted })
}

// The bits of a saved spec's first field.
const (
	savedAllPartitions = 1 << iota
	savedWindows       // each part's offsets are followed by its window
	savedTopics        // and then by its topic
)

// fields is the spec's offsets in the takeover state. It assigns to s, so a spec that is in use is saved from a copy.
func (s *Spec) fields(c savestate.Codec) {
	var flags int64
	if s.AllPartitions {
		flags |= savedAllPartitions
	}
	if slices.ContainsFunc(s.Parts, func(p Part) bool { return p.Filter.Window != batch.Window{} }) {
		flags |= savedWindows
	}
	if len(s.Topics) > 1 {
		flags |= savedTopics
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
			savestate.Int(c, &part.Filter.Window.From)
			savestate.Int(c, &part.Filter.Window.To)
		}
		if flags&savedTopics != 0 {
			savestate.Int(c, &part.Topic)
		}
	}
}

// findPartitions completes the parts that were read from saved state. Each gets the Partition of a known part, or else its topic's.
func (s *Spec) findPartitions(known []Part) (err error) {
	for i := 0; err == nil && i < len(s.Parts); i++ {
		part := &s.Parts[i]
		if part.Filter.Key = s.Key; i < len(known) {
			part.Partition = known[i].Partition
		} else {
			part.Partition, err = s.Topics[part.Topic].Partition(part.Number)
		}
	}
	return err
}
