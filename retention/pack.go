package retention

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/erasure"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/partition"
	"topicfs/segment"
)

const (
	// A segment is packed if that is estimated to save this share of it, and at least a block of the disk.
	minGain      = 0.2
	minGainBytes = 4 << 10
	// The estimate comes from so many samples of this size, spread evenly over the file.
	samples     = 8
	sampleBytes = 32 << 10
	// So many aborted transactions are reason enough, since the log lists each in memory and in its manifest.
	manyAborted = 1000
)

// Pack rewrites closed segments of small batches into full ones, in the topic's codec, without aborted records. It
// looks at those from an offset on, returns after one commit, and says where to go on: at
// the same offset once nothing is left. It takes no more than half of freeBytes.
//
// A damaged segment is left as it is. The error then comes with the offset after it.
func Pack(ctx context.Context, log *partition.Log, policy *settings.Topic, from, freeBytes int64) (result Result, next int64, err error) {
	segments := log.Segments()
	k := packing{log: log, policy: policy, room: freeBytes / 2, commits: commits{log: log, result: &result, segments: len(segments)}}
	next = from
	for _, s := range cleanable(log, segments[:len(segments)-1]) {
		if s.Next <= from {
			continue
		}
		if err = k.consider(ctx, s); err == nil || errors.Is(err, fault.Damaged) && log.WriteError() == nil {
			next = s.Next
		}
		if err != nil || k.commits.due() {
			break
		}
	}
	if failure := k.commits.commit(ctx); failure != nil {
		return result, from, failure
	}
	return result, next, err
}

// packing is one call of Pack, or the rewrite of one segment.
type packing struct {
	log     *partition.Log
	policy  *settings.Topic
	room    int64
	start   int64           // the records below it are dropped
	erasure erasure.Erasure // and so are those that it picks
	erased  int64           // counts the latter
	commits commits

	out    packer
	codec  batch.Codec
	reader batch.Reader

	afterDeleted bool // whether the last record lay below the log's start
	// marked has the producers of the markers so far. It is nil in the log's first segment.
	marked map[int64]bool
}

func (k *packing) consider(ctx context.Context, s segment.Summary) error {
	// A rewrite of any kind has joined the small batches already. One that has left the disk is not worth fetching.
	if s.Generation != 0 || s.Bytes <= minGainBytes || k.log.SegmentAt(s.Base).IsArchived() {
		return nil
	}
	gain, err := k.estimateGain(ctx, s)
	forced := k.log.SegmentAt(s.Base).AbortedCount() >= manyAborted
	if err != nil || !forced && (gain < minGain || gain*float64(s.Bytes) < minGainBytes) {
		return err
	}
	if s.Bytes > k.room {
		return fmt.Errorf("packing %d bytes would take over half of the disk's room: %w", s.Bytes, syscall.ENOSPC)
	}
	target, err := k.log.Repack(ctx, s.Base)
	if err != nil {
		return err
	}
	_, err = k.copy(ctx, target.Append, s.Base, s.Bytes)
	if err != nil || !forced && k.out.written >= s.Bytes {
		return errors.Join(err, target.Abort())
	}
	k.room -= k.out.written
	k.commits.add(target, []segment.Summary{s}, k.out.written, k.log.CleanedTo())
	return nil
}

// estimateGain returns the share of a segment that packing would save. It samples by
// position, since the few records that were written singly may take most of the room.
func (k *packing) estimateGain(ctx context.Context, s segment.Summary) (gain float64, err error) {
	count, size := int64(samples), int64(sampleBytes)
	if s.Bytes <= count*size {
		count, size = 1, s.Bytes
	}
	for i := range count {
		from, err := k.log.SegmentAt(s.Base).OffsetNear(ctx, (s.Bytes/count*(2*i+1)-size)/2)
		if err != nil {
			return 0, err
		}
		read, err := k.copy(ctx, func(*batch.Set) error { return nil }, from, size)
		if err != nil {
			return 0, err
		}
		gain += float64(read-k.out.written) / float64(max(read, 1)*count)
	}
	return gain, nil
}

// copy packs a segment's batches from an offset on, until it has read size bytes or all. It reads the
// segment itself and not the log, since Pack must keep the records below the log's start, or positions would move.
func (k *packing) copy(ctx context.Context, write func(*batch.Set) error, from, size int64) (read int64, err error) {
	source := k.log.SegmentAt(from)
	scanner := source.Scan(max(from, k.start))
	defer scanner.Close()
	k.codec, k.afterDeleted = batch.ShapeFor(k.policy.Compression, 0, 0).Codec, false
	k.out.reset(write, k.policy, from)
	if k.marked = nil; source != k.log.SegmentAt(0) {
		k.marked = map[int64]bool{}
	}
	for end := source.Summary().Next; read < size && scanner.Offset() < end; {
		b, err := scanner.Next(ctx, end)
		if err == io.EOF { //nolint:errorlint // damage may wrap io.EOF
			err = io.ErrUnexpectedEOF
		}
		if err == nil && (b.Control() || source.IsAborted(b)) {
			err = errors.Join(k.passOver(b), ctx.Err())
		} else if err == nil {
			// The first batch dates its segment, for max.compaction.lag.ms.
			err = errors.Join(k.add(b, b.BaseOffset() == source.Base()), ctx.Err())
		}
		if err != nil {
			return read, err
		}
		read += int64(len(b))
	}
	return read, k.out.finish(scanner.Offset())
}

// passOver drops an aborted batch or a marker. A producer's first marker stays, since an earlier segment may need it.
func (k *packing) passOver(b batch.Batch) error {
	k.out.reach(b)
	if b.Control() && k.marked != nil && !k.marked[b.ProducerID()] {
		k.marked[b.ProducerID()] = true
		k.out.addBatch(b, batch.EmptyDigest())
	} else {
		k.out.builder.SkipTo(b.NextOffset())
	}
	return k.out.writeIfFull()
}

func (k *packing) add(b batch.Batch, whole bool) error {
	var rec batch.Record
	plainBytes, digest, erasedBefore := 0, batch.EmptyDigest(), k.erased
	k.reader.Reset(b)
	again := k.reader // decoding twice keeps no records, of which a batch may hold millions
	for k.reader.Next(&rec) {
		if k.erasure.Picks(&rec) {
			k.erased++
		} else if rec.Offset >= k.start {
			digest.Add(&rec)
			plainBytes += len(rec.Key) + len(rec.Value)
		}
	}
	if err := k.reader.Refusal(); err != nil {
		return err
	}
	if err := k.reader.Err(); err != nil {
		return fault.Damaged.Errorf("the batch at offset %d cannot be packed: %w", b.BaseOffset(), err)
	}
	if k.policy.Compression == "producer" {
		k.codec = b.Codec()
	}
	k.out.reach(b)
	full := max(plainBytes, len(b)) >= batch.ShapeFor(k.codec.String(), k.policy.MaxMessageBytes, k.policy.SegmentBytes).TargetBytes/2
	// An empty batch may still carry a timestamp.
	if b.BaseOffset() >= k.start && k.erased == erasedBefore && (whole || full || b.Count() == 0) {
		k.out.addBatch(b, digest)
		return k.out.writeIfFull()
	}
	logStart, _ := k.log.Bounds()
	for again.Next(&rec) {
		if rec.Offset < k.start || k.erasure.Picks(&rec) {
			continue
		}
		// A fetch sends whole batches, so deleted records must not share one with those that are left.
		deleted := rec.Offset < logStart
		if k.afterDeleted && !deleted {
			k.out.seal(k.out.builder.NextOffset())
		}
		k.afterDeleted = deleted
		if err := k.out.addRecord(&rec, k.codec, b.Stamp()); err != nil {
			return err
		}
	}
	k.out.builder.SkipTo(b.NextOffset())
	return k.out.writeIfFull()
}
