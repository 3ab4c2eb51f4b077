package segment

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
)

// Kafka's time index says where a time is first reached, but not whether an older record comes later.
// So a segment also keeps the earliest and the latest timestamp of each block of its batches.

const (
	blocksExt       = "times1"
	blockBytes      = 128 << 10
	blockEntryBytes = 4 * 8
	// A segment below minSavedBytes gets no file, since reading it costs no more.
	minSavedBytes = 16 << 10
	// unread is the earliest timestamp of a block that no index has, until it has been read.
	unread = math.MinInt64
)

// timeBlock is some batches, which reach from the block before them up to the offset next.
type timeBlock struct{ next, earliest, latest, bytes int64 }

// timeBlocks is the blocks that are in memory. Those before them are in the file, or unread.
type timeBlocks struct {
	from int64
	list []timeBlock
	// earliest is the least timestamp below from, if isKnown. It spares most searches the file.
	earliest int64
	isKnown  bool
}

// appendBlock adds to the last block while that is small.
func appendBlock(blocks []timeBlock, b timeBlock) []timeBlock {
	last := len(blocks) - 1
	if last < 0 || blocks[last].bytes+b.bytes > blockBytes || blocks[last].earliest == unread || b.earliest == unread {
		return append(blocks, b)
	}
	was := blocks[last]
	blocks[last] = timeBlock{b.next, min(was.earliest, b.earliest), max(was.latest, b.latest), was.bytes + b.bytes}
	return blocks
}

func earliestOf(blocks []timeBlock) int64 {
	earliest := int64(math.MaxInt64)
	for _, b := range blocks {
		earliest = min(earliest, b.earliest)
	}
	return earliest
}

// AppendSpans adds the stretches of [from, to) that may hold a record which is stamped in a window.
// It reads only the batches that no index has, and a broker's never.
func (s *Segment) AppendSpans(ctx context.Context, spans []batch.Span, from, to int64, window batch.Window) ([]batch.Span, error) {
	summary := s.Summary()
	from, to = max(from, s.base), min(to, summary.Next)
	if from >= to || summary.MaxTimestamp < window.From && summary.LineBytes > 0 {
		return spans, nil
	}
	if !s.mode.lineIndex {
		return batch.AppendSpan(spans, batch.Span{From: from, To: to}), nil
	}
	blocks, err := s.blocksBefore(ctx, window.To)
	if errors.Is(err, errArchived) {
		blocks, err = s.archivedTimeBlocks(ctx)
	}
	start := s.base
	for _, b := range blocks {
		span := batch.Span{From: max(start, from), To: min(b.next, to), Whole: window.From <= b.earliest && b.latest < window.To}
		start = b.next
		// A block without records joins the span before it, so that it does not look like a gap.
		follows := len(spans) > 0 && spans[len(spans)-1].To == span.From
		isEmpty, overlaps := b.earliest > b.latest, b.earliest < window.To && b.latest >= window.From
		if span.From < span.To && (isEmpty && follows || overlaps) {
			spans = batch.AppendSpan(spans, span)
		}
	}
	return spans, err
}

// blocksBefore returns all the segment's blocks, or none if no record is stamped before a time.
func (s *Segment) blocksBefore(ctx context.Context, timestamp int64) ([]timeBlock, error) {
	s.blocksMu.Lock()
	defer s.blocksMu.Unlock()
	if s.IsArchived() {
		return nil, errArchived
	}
	held := s.heldBlocks()
	if held.isKnown && min(held.earliest, earliestOf(held.list)) >= timestamp {
		return nil, nil
	}
	older := s.olderBlocks(held.from)
	if earliestOf(older) != unread {
		s.changeBlocks(held.from, func(b *timeBlocks) { b.earliest, b.isKnown = earliestOf(older), true })
		return append(older, held.list...), nil
	}
	if s.findArchived() {
		return nil, errArchived
	}
	older, err := s.readUnread(ctx, older)
	if err != nil {
		return nil, err
	}
	// They stay in memory until the next checkpoint saves them.
	s.changeBlocks(held.from, func(b *timeBlocks) { *b = timeBlocks{from: s.base, list: slices.Concat(older, b.list)} })
	return append(older, held.list...), nil
}

func (s *Segment) heldBlocks() timeBlocks {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.content.blocks
	held.list = slices.Clone(held.list)
	return held
}

// changeBlocks does nothing if a rebuild has replaced the blocks since they started at from.
func (s *Segment) changeBlocks(from int64, change func(*timeBlocks)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.content.blocks.from == from {
		change(&s.content.blocks)
	}
}

// olderBlocks returns the blocks up to an offset. Whatever the file lacks, for any reason, is an unread one.
func (s *Segment) olderBlocks(end int64) (blocks []timeBlock) {
	if end == s.base {
		return nil
	}
	content, _ := disk.ReadFile(s.folder.Pool.disk, s.positionsPath(blocksExt))
	entries, _ := withoutTrailer(content)
	covered := s.base
	for entry := range slices.Chunk(entries[:len(entries)-len(entries)%blockEntryBytes], blockEntryBytes) {
		field := func(i int) int64 { return int64(binary.BigEndian.Uint64(entry[8*i:])) }
		if covered == end {
			break
		}
		// A writer may have gone further than this reader, whose part of the block lies within its bounds.
		covered = min(field(0), end)
		blocks = append(blocks, timeBlock{covered, field(1), field(2), field(3)})
	}
	if covered < end {
		blocks = append(blocks, timeBlock{next: end, earliest: unread, latest: math.MaxInt64})
	}
	return blocks
}

// readUnread replaces the unread blocks. Damage may hide a record of any age.
func (s *Segment) readUnread(ctx context.Context, blocks []timeBlock) (read []timeBlock, err error) {
	var records batch.Reader
	start := s.base
	for _, block := range blocks {
		scanner := s.Scan(start)
		start = block.next
		if block.earliest != unread {
			read = append(read, block)
			continue
		}
		for b, err := range scanner.All(ctx, block.next) {
			if IsDamage(err) {
				read = append(read, timeBlock{min(scanner.Offset(), block.next), batch.NoTimestamp, math.MaxInt64, blockBytes})
				continue
			} else if err != nil {
				return nil, err
			}
			digest, err := records.Digest(b)
			if err != nil {
				return nil, err
			}
			read = appendBlock(read, timeBlock{b.NextOffset(), digest.MinTimestamp, b.MaxTimestamp(), int64(len(b))})
		}
	}
	return read, nil
}

// saveBlocks writes the blocks below an offset that no crash can cut the log back from, and frees their memory.
func (s *Segment) saveBlocks(durable Summary) error {
	if s.mode.readOnly || durable.Bytes < minSavedBytes || s.folder.shortOfRoom() || !s.blocksMu.TryLock() {
		return nil // a later checkpoint finds them
	}
	defer s.blocksMu.Unlock()
	held := s.heldBlocks()
	fresh := slices.DeleteFunc(held.list, func(b timeBlock) bool { return b.next > durable.Next })
	if len(fresh) == 0 || s.Closed() {
		return nil
	}
	blocks := s.olderBlocks(held.from)
	for _, b := range fresh {
		blocks = appendBlock(blocks, b)
	}
	var entries []byte
	for _, b := range blocks {
		entries, _ = binary.Append(entries, binary.BigEndian, []int64{b.next, b.earliest, b.latest, b.bytes})
	}
	last := fresh[len(fresh)-1]
	trailer := encodeTrailer(boundary{offset: last.next}, crc32.Checksum(entries, castagnoli))
	if err := disk.WriteAtomic(s.folder.Pool.disk, s.positionsPath(blocksExt), append(entries, trailer...)); err != nil {
		return err
	}
	s.changeBlocks(held.from, func(b *timeBlocks) {
		// The last of them may have grown meanwhile, and then stays.
		for len(b.list) > 0 && b.list[0].next <= last.next {
			b.from, b.list = b.list[0].next, b.list[1:]
		}
		b.list, b.earliest, b.isKnown = slices.Clone(b.list), earliestOf(blocks), true
	})
	return nil
}
