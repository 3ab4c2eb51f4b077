package archive

import (
	"context"
	"hash/crc32"
	"io"
	"slices"
	"sort"
	"sync"

	"topicfs/internal/base/fault"
	"topicfs/segment"
)

// span is some bytes of a segment that are to be put in an object.
type span struct {
	id   int64
	name Name
	// local is nil if the folder no longer has the segment. copyOf, unless 0, is a Stored that has the bytes under another id.
	local    *segment.Segment
	copyOf   int64
	from, to segment.Boundary
	// isClosed says that the segment ends with the span, and whole that it is to be a Kafka file of its own.
	isClosed, whole bool
	blocks          blockList // set by describe
}

func (s *span) bytes() int64 { return s.to.Position - s.from.Position }

func totalBytes(spans []*span) (bytes int64) {
	for _, s := range spans {
		bytes += s.bytes()
	}
	return bytes
}

// changeFor returns the change that says where the span now lies.
func (s *span) changeFor(key string, position int64) storedChange {
	change := storedChange{ID: s.id, From: s.from.Position, Extent: extent{key, position, s.bytes()}, Whole: s.whole, Blocks: s.blocks}
	if s.from.Position == 0 {
		change.Name = s.name
	}
	return change
}

func (w *Writer) archivedCopy(s *span) *reader {
	if s.copyOf != 0 {
		return w.readerOf(s.name, s.copyOf)
	}
	return w.readerOf(s.name, s.id)
}

// describe finds a span's blocks. It reads them from the disk, which joins small ones. But bytes that
// the archive has are never replaced with those that the disk has damaged, or no longer has.
func (w *Writer) describe(ctx context.Context, s *span) (err error) {
	archived := w.archivedCopy(s)
	_, stored := archived.lookUp()
	isStored := stored != nil && stored.Bytes >= s.to.Position && s.copyOf == 0
	// Joining those of a restored segment takes one more download, which is worth it only if most are small.
	if s.local != nil && (!isStored || !s.local.IsArchived() || int64(len(stored.Blocks)) > 1+2*stored.Bytes/segment.BlockBytes) {
		var damage error
		if s.blocks, damage, err = s.local.Blocks(ctx, s.from, s.to); err == nil && damage == nil {
			return nil
		} else if damage != nil {
			w.report(damage)
		}
	}
	switch {
	case isStored:
		var blocks blockList
		if blocks, err = archived.Blocks(ctx, s.to.Position); err == nil {
			s.blocks = blocks[blocks.find(s.from.Position):blocks.find(s.to.Position)]
		}
	case err == nil && stored != nil && s.copyOf == 0 && s.from.Position < stored.Bytes:
		s.from, s.whole = stored.boundaryAt(stored.Bytes), false
		s.blocks, _, err = s.local.Blocks(ctx, s.from, s.to)
	}
	return err
}

// readLocal reads a block into buffer, and reports whether the disk still has it as it was.
func readLocal(local *segment.Segment, buffer []byte, from int64, block segment.Block) (data []byte, matches bool) {
	size := int(block.End.Position - from)
	if data = slices.Grow(buffer[:0], size)[:size]; local == nil {
		return data, false
	}
	n, _ := local.ReadLocal(data, from)
	return data, n == size && crc32.Checksum(data, castagnoli) == block.CRC
}

// readBlock reads a span's block into buffer, from the disk or else from the archive.
func (w *Writer) readBlock(ctx context.Context, s *span, i int, buffer []byte) ([]byte, error) {
	from := max(s.blocks.startOf(i), s.from.Position)
	data, matches := readLocal(s.local, buffer, from, s.blocks[i])
	if matches {
		return data, nil
	}
	archived := w.archivedCopy(s)
	if _, stored := archived.lookUp(); stored == nil || stored.Bytes < s.blocks[i].End.Position {
		return nil, fault.Stale.Errorf("the records of %s from offset %d on have gone from the disk", s.name.Log.Folder(), s.from.Offset)
	}
	if err := archived.readFull(ctx, data, from); err != nil {
		return nil, err
	}
	if crc32.Checksum(data, castagnoli) != s.blocks[i].CRC {
		return nil, fault.Damaged.Errorf("the disk and the archive differ in %s from offset %d on", s.name.Log.Folder(), s.from.Offset)
	}
	return data, nil
}

// inline is the spans that a point holds itself.
type inline struct {
	data    []byte
	changes []storedChange
}

// take reads the chosen spans, and returns the others.
func (in *inline) take(ctx context.Context, w *Writer, spans []*span, chosen func(*span) bool) (others []*span, err error) {
	others = slices.DeleteFunc(slices.Clone(spans), chosen)
	in.data = slices.Grow(in.data, int(totalBytes(spans)-totalBytes(others)))
	for _, s := range spans {
		if !chosen(s) {
			continue
		}
		if err := w.describe(ctx, s); err != nil {
			return nil, err
		}
		in.changes = append(in.changes, s.changeFor("", int64(len(in.data))))
		for i := range s.blocks {
			block, err := w.readBlock(ctx, s, i, in.data[len(in.data):])
			if err != nil {
				return nil, err
			}
			in.data = in.data[:len(in.data)+len(block)]
		}
	}
	return others, nil
}

// spansBody is some spans as one object. It holds one verified block at a time.
type spansBody struct {
	read   func(s *span, i int, buffer []byte) ([]byte, error)
	blocks []placedBlock

	mu     sync.Mutex // since a request that has failed may still be reading
	held   int
	buffer []byte
	err    error
}

type placedBlock struct {
	span     *span
	i        int
	position int64 // in the object
}

// createFrom stores an object under a key.
func (w *Writer) createFrom(ctx context.Context, key string, o *object) error {
	body := &spansBody{held: -1, read: func(s *span, i int, buffer []byte) ([]byte, error) { return o.read(ctx, s, i, buffer) }}
	var size int64
	for _, s := range o.spans {
		for i := range s.blocks {
			body.blocks = append(body.blocks, placedBlock{s, i, size + max(s.blocks.startOf(i)-s.from.Position, 0)})
		}
		size += s.bytes()
	}
	err := w.create(ctx, key, io.NewSectionReader(body, 0, size))
	body.mu.Lock()
	defer body.mu.Unlock()
	if err != nil && body.err != nil {
		return body.err
	}
	return err
}

func (b *spansBody) ReadAt(p []byte, position int64) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for n < len(p) {
		at := position + int64(n)
		i := sort.Search(len(b.blocks), func(i int) bool { return b.blocks[i].position > at }) - 1
		if i != b.held {
			b.held = -1
			if b.buffer, b.err = b.read(b.blocks[i].span, b.blocks[i].i, b.buffer); b.err != nil {
				return n, b.err
			}
			b.held = i
		}
		n += copy(p[n:], b.buffer[at-b.blocks[i].position:])
	}
	return n, nil
}
