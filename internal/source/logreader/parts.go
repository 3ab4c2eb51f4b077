package logreader

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/partition"
	"topicfs/segment"
)

func (r *Reader) PartOffsets(context.Context) (offsets []int64, err error) {
	log, err := r.Log()
	if err != nil {
		return nil, err
	}
	segments := log.Segments()
	start, stable := log.Bounds()
	offsets = []int64{start}
	for _, s := range segments {
		// Segments past an open transaction wait, so that only the newest part grows.
		if s.Base > start && s.Base <= stable {
			offsets = append(offsets, s.Base)
		}
	}
	return offsets, nil
}

func (r *Reader) Part(_ context.Context, first int64) (source.Part, error) {
	log, s, err := r.FindPart(first)
	if err != nil {
		return source.Part{}, err
	}
	return r.PartOf(log, s, first), nil
}

// FindPart returns the segment whose retained records start at first.
func (r *Reader) FindPart(first int64) (*partition.Log, *segment.Segment, error) {
	log, err := r.Log()
	if err != nil {
		return nil, nil, err
	}
	s := log.SegmentAt(first)
	if start, stable := log.Bounds(); first != max(start, s.Base()) || first > min(stable, s.Summary().Next) {
		return nil, nil, fault.NotFound.Errorf("no part of %s starts at offset %d", filepath.Base(r.Dir), first)
	}
	return log, s, nil
}

// PartOf describes a segment that FindPart has found.
func (r *Reader) PartOf(log *partition.Log, s *segment.Segment, first int64) source.Part {
	return source.Part{
		Version:  r.recordsVersion(s.Summary()),
		Modified: func() time.Time { return modified(s) },
		Closed: func() bool {
			_, stable := log.Bounds()
			return log.SegmentAt(stable).Base() > s.Base()
		},
		Open: func(measure batch.Measure) source.Range { return r.rangeOf(log, log.SegmentRange(s, first, measure)) },
	}
}

// recordsVersion goes by a segment's records, and not by how they are packed in its file.
// A segment as first written only grows, and packing keeps all of it. Any other rewrite can only drop records, each of which
// takes at least a byte as a line, or add the offsets of the segments that follow.
func (r *Reader) recordsVersion(s segment.Summary) (version string) {
	if r.ReadUncommitted { // such readers also see the aborted records, which packing drops
		version = "uncommitted "
	}
	if s.Generation == 0 || s.Generation == s.PackedGeneration() && !r.ReadUncommitted {
		return version
	}
	return version + fmt.Sprintf("%d-%d %d", s.Base, s.Next, s.LineBytes)
}

// modified falls back on the newest timestamp if the file is lost.
func modified(s *segment.Segment) time.Time {
	if at, err := s.Modified(); err == nil {
		return at
	}
	return time.UnixMilli(max(s.Summary().MaxTimestamp, 0))
}
