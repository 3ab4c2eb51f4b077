package archive

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"
	"sort"

	"topicfs/segment"
)

// Name is a segment's identity in a data folder.
type Name struct {
	Log        LogID  `json:"log"`
	Base       int64  `json:"base"`
	Generation uint32 `json:"generation,omitzero"`
}

func nameOf(log LogID, id segment.Identity) Name { return Name{log, id.Base, id.Generation} }

// Stored says where a segment's bytes lie. They are only ever added to, so an older image takes the first so many.
// A Stored never changes, and is replaced in the catalog.
type Stored struct {
	Name
	Bytes      int64    `json:"bytes"`
	ModifiedMs int64    `json:"modified_ms"`
	Extents    []extent `json:"extents"`
	// Whole says that its one extent is a Kafka file. If it then has no Blocks, they are in an object beside that.
	Whole  bool      `json:"whole,omitzero"`
	Blocks blockList `json:"blocks,omitzero"`
	// Replaces is set if an erasure has made it of another.
	Replaces *replacement `json:"replaces,omitempty"`
}

// extent is whole blocks of a segment, which lie in an object from a position on.
type extent struct {
	// Object is empty in a point's own extents, whose positions count from the end of its frame.
	Object   string `json:"object,omitzero"`
	Position int64  `json:"position,omitzero"`
	Bytes    int64  `json:"bytes"`
}

// storedChange puts an extent in place of a segment's bytes from From on, as far as it reaches.
type storedChange struct {
	ID int64 `json:"id"`
	// Name is needed only in the first change of an id.
	Name       Name      `json:"name,omitzero"`
	From       int64     `json:"from,omitzero"`
	ModifiedMs int64     `json:"modified_ms,omitzero"`
	Extent     extent    `json:"extent"`
	Whole      bool      `json:"whole,omitzero"`
	Blocks     blockList `json:"blocks,omitzero"`
	// Replaces is needed only in the first change of an id.
	Replaces *replacement `json:"replaces,omitempty"`
}

var errMisfit = errors.New("it places bytes that do not fit their segment")

// appliedTo returns the segment after the change. old is nil for a new one.
func (c *storedChange) appliedTo(old *Stored) (*Stored, error) {
	if old == nil {
		old = &Stored{Name: c.Name, Replaces: c.Replaces}
	}
	from, to := c.From, c.From+c.Extent.Bytes
	next := &Stored{Name: old.Name, Bytes: max(old.Bytes, to), ModifiedMs: max(old.ModifiedMs, c.ModifiedMs), Whole: c.Whole, Replaces: old.Replaces}
	before, after := old.Blocks.countTo(from), old.Blocks.countTo(min(to, old.Bytes))
	switch {
	case old.Log == "" || from < 0 || to <= from || (!c.Whole || c.Blocks != nil) && !c.Blocks.covers(from, to):
		return nil, errMisfit
	case c.Whole && from == 0 && to >= old.Bytes:
		next.Extents, next.Blocks = []extent{c.Extent}, c.Blocks
	case c.Whole || old.Whole || before < 0 || after < 0:
		return nil, errMisfit
	case from == old.Bytes: // which takes no copy of what is there
		next.Extents, next.Blocks = append(old.Extents, c.Extent), append(old.Blocks, c.Blocks...)
	default:
		next.Extents = slices.Concat(old.extentsIn(0, from), []extent{c.Extent}, old.extentsIn(to, old.Bytes))
		next.Blocks = slices.Concat(old.Blocks[:before], c.Blocks, old.Blocks[after:])
	}
	return next, nil
}

// extentsIn returns where the bytes [from, to) lie.
func (s *Stored) extentsIn(from, to int64) (found []extent) {
	var start int64
	for _, e := range s.Extents {
		if skip, end := max(from-start, 0), min(to-start, e.Bytes); skip < end {
			found = append(found, extent{e.Object, e.Position + skip, end - skip})
		}
		start += e.Bytes
	}
	return found
}

// boundaryAt returns the boundary between two blocks. The segment's start needs none.
func (s *Stored) boundaryAt(position int64) segment.Boundary {
	if count := s.Blocks.find(position); count > 0 {
		return s.Blocks[count-1].End
	}
	return segment.Boundary{Offset: s.Base}
}

// isWhole reports whether the archive has a closed segment of this size as a Kafka file. It may have more of it, if that was restored as of an earlier time.
func (s *Stored) isWhole(bytes int64) bool {
	return bytes == 0 || s != nil && s.Whole && s.Bytes == bytes
}

// objects lists all that the segment needs.
func (s *Stored) objects() (keys []string) {
	for _, e := range s.Extents {
		keys = append(keys, e.Object)
	}
	if s.Whole && s.Blocks == nil {
		keys = append(keys, blocksKey(s.Extents[0].Object))
	}
	return keys
}

// blockList is stored as its blocks' fields in big-endian order, in Base64.
type blockList []segment.Block

// startOf returns the position at which a block starts.
func (l blockList) startOf(i int) int64 {
	if i == 0 {
		return 0
	}
	return l[i-1].End.Position
}

// find returns the block that holds a position, or else their number.
func (l blockList) find(position int64) int {
	return sort.Search(len(l), func(i int) bool { return l[i].End.Position > position })
}

// countTo counts the blocks before a position, and returns -1 if none ends there.
func (l blockList) countTo(position int64) int {
	if count := l.find(position); l.startOf(count) == position {
		return count
	}
	return -1
}

func (l blockList) covers(from, to int64) bool {
	for _, b := range l {
		if b.End.Position <= from {
			return false
		}
		from = b.End.Position
	}
	return from == to
}

func (l blockList) MarshalText() ([]byte, error) {
	encoded, err := binary.Append(nil, binary.BigEndian, []segment.Block(l))
	return base64.StdEncoding.AppendEncode(nil, encoded), err
}

func (l *blockList) UnmarshalText(text []byte) error {
	encoded, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return err
	}
	*l = make(blockList, len(encoded)/binary.Size(segment.Block{}))
	_, err = binary.Decode(encoded, binary.BigEndian, []segment.Block(*l))
	return err
}
