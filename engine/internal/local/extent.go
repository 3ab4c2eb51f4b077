package local

import "topicfs/internal/base/disk"

// Extent is segment.Segment.Extent for the segment that holds an offset. It is for a
// reader who passes batches on as they are stored.
func (p *part) Extent(from, maxBytes int64) (disk.Extent, error) {
	log, err := p.open()
	if err != nil {
		return disk.Extent{}, err
	}
	s := log.SegmentAt(from)
	if from < s.Base() { // retention has just overtaken the reader, who learns so from the bounds
		return disk.Extent{}, nil
	}
	return s.Extent(from, maxBytes)
}
