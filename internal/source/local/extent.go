package local

import "topicfs/internal/base/disk"

// Extent is segment.Segment.Extent for the first segment that holds records from an
// offset on. It is for a reader who passes batches on as they are stored.
func (p *part) Extent(from, maxBytes int64) (disk.Extent, error) {
	log, err := p.open()
	if err != nil {
		return disk.Extent{}, err
	}
	for {
		s := log.SegmentAt(from)
		if from < s.Base() { // retention has just overtaken the reader, who learns so from the bounds
			return disk.Extent{}, nil
		}
		extent, err := s.Extent(from, maxBytes)
		if err != nil || extent.Size > 0 || extent.Next == from {
			return extent, err
		}
		from = extent.Next
	}
}
