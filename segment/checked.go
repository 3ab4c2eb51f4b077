package segment

import (
	"cmp"
	"slices"
	"time"

	"topicfs/internal/base/batch"
)

const (
	// Each reader makes one stretch grow, and stretches that meet are joined, so few are needed.
	maxCheckedStretches = 16
	// A disk can go bad under a process that runs for months, so a check does not hold for ever.
	checkLifetime = time.Hour
)

// checked remembers which of a segment's batches this process has written or verified.
type checked struct {
	stretches []stretch // in order, and apart
	since     time.Time
	traits    traits // of all their batches
}

// stretch is a run of batches.
type stretch struct{ from, to boundary }

// traits says whether a fetch must look at some batches one by one, rather than send them as they lie in the file.
type traits struct {
	gaps     bool   // some offsets have no record
	maxEpoch uint32 // unsigned, so that a negative one is above any that is in use
}

func traitsOf(b batch.Batch) traits {
	return traits{gaps: int64(b.Count()) != b.Span(), maxEpoch: uint32(b.LeaderEpoch())}
}

func (t traits) with(other traits) traits {
	return traits{gaps: t.gaps || other.gaps, maxEpoch: max(t.maxEpoch, other.maxEpoch)}
}

// at returns the stretch that holds a position.
func (c *checked) at(position int64) (stretch, bool) {
	for _, s := range c.stretches {
		if s.from.position <= position && position < s.to.position {
			return s, true
		}
	}
	return stretch{}, false
}

func (c *checked) add(added stretch, t traits) {
	if len(c.stretches) == 0 {
		c.since = time.Now()
	}
	c.traits = c.traits.with(t)
	first := 0
	for first < len(c.stretches) && c.stretches[first].to.position < added.from.position {
		first++
	}
	last := first
	for ; last < len(c.stretches) && c.stretches[last].from.position <= added.to.position; last++ {
		met := c.stretches[last]
		if met.from.position < added.from.position {
			added.from = met.from
		}
		if met.to.position > added.to.position {
			added.to = met.to
		}
	}
	c.stretches = slices.Replace(c.stretches, first, last, added)
	if len(c.stretches) > maxCheckedStretches {
		shortest := slices.MinFunc(c.stretches, func(a, b stretch) int {
			return cmp.Compare(a.to.position-a.from.position, b.to.position-b.from.position)
		})
		c.stretches = slices.DeleteFunc(c.stretches, func(s stretch) bool { return s == shortest })
	}
}

// stillChecked returns a copy of what may be taken as sound now.
func (s *Segment) stillChecked() checked {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.checked.since) > checkLifetime {
		s.checked = checked{}
	}
	known := s.checked
	known.stretches = slices.Clone(known.stretches)
	return known
}

func (s *Segment) noteChecked(added stretch, t traits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checked.add(added, t)
}

// noteDamage withdraws the trust in a segment that has gone bad since it was checked.
func (s *Segment) noteDamage(position int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, trusted := s.checked.at(position); trusted {
		s.checked = checked{}
	}
}
