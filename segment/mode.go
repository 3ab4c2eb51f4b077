package segment

import (
	"context"

	"topicfs/internal/base/disk"
)

// mode is all that depends on who writes a segment's files: this process, another
// topicfs that it follows, or a Kafka broker.
type mode struct {
	readOnly   bool
	gaps       bool   // batches may skip offsets, and the file may be preallocated
	oldFormats bool   // messages may have the formats v0 and v1
	lineIndex  bool   // a position index of plain lines is kept as batches are added
	remedy     string // for damage

	open           func(*Segment) (disk.File, error) // needs mu
	read           func(s *Segment, p []byte, position int64) (int, error)
	jump           func(*Scanner, indexEntry)
	boundaryBefore func(s *Segment, ctx context.Context, offset int64) (boundary, error)
	check          func(*Segment, context.Context, Checker) (valid bool, err error)
}

// mode is the only reader of the folder's ReadOnly, Broker and Holds flags.
func (f *Folder) mode() *mode {
	m := &mode{
		readOnly: f.ReadOnly, lineIndex: true,
		remedy: "other offsets can still be read; to set the damage aside, unmount and run topicfs check --repair",
		open:   (*Segment).openInPlace, read: (*Segment).readOwn, jump: (*Scanner).jumpToEntry,
		boundaryBefore: (*Segment).boundaryFromLineIndex, check: (*Segment).checkOwn,
	}
	if f.Holds != nil {
		m.open = (*Segment).openAsFollower
	}
	if f.Broker {
		m.gaps, m.oldFormats, m.lineIndex = true, true, false
		m.read = (*Segment).readUntruncated
		m.remedy = "other offsets can still be read; for these, use a replica or a backup"
		m.jump, m.boundaryBefore, m.check = (*Scanner).jumpToHint, (*Segment).boundaryFromOffsetIndex, (*Segment).checkBroker
	}
	return m
}
