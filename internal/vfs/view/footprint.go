package view

import "topicfs/engine"

// These are roughly the bytes of bookkeeping, as a heap profile shows them.
const (
	// PartBytes is for each part of a File with a Cursor, or of a Stream.
	PartBytes = 512
	// segmentBytes is for each segment that a File pins.
	segmentBytes = 128
	// markBytes is for each mark and each span of a part with a window.
	markBytes = 24
)

// Footprint is about how much memory the file takes, as of its last Size.
func (f *File) Footprint() int { return int(f.footprint.Load()) }

func footprintOf(r engine.Range) int {
	if filtered, ok := r.(*windowRange); ok {
		return footprintOf(filtered.Range) + markBytes*(len(filtered.marks)+len(filtered.spans))
	}
	if pinning, ok := r.(interface{ Segments() int }); ok {
		return PartBytes + segmentBytes*pinning.Segments()
	}
	return PartBytes
}
