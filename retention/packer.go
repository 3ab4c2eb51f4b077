package retention

import (
	"topicfs/internal/base/batch"
	"topicfs/internal/base/settings"
)

// packer gathers a new segment's batches, which cover every offset, into large writes.
type packer struct {
	write   func(*batch.Set) error
	policy  *settings.Topic
	written int64

	ready   batch.Set
	builder batch.Builder // what follows ready
	codec   batch.Codec   // the builder's
	epoch   int32         // the leader epoch of the builder's offsets
	started bool          // whether epoch is known yet
}

func (k *packer) reset(write func(*batch.Set) error, policy *settings.Topic, first int64) {
	k.write, k.policy, k.written, k.epoch, k.started = write, policy, 0, 0, false
	k.ready = batch.Set{Data: k.ready.Data[:0], Digests: k.ready.Digests[:0]}
	k.restart(first)
}

func (k *packer) restart(next int64) {
	k.builder.Reset(batch.ShapeFor(k.codec.String(), k.policy.MaxMessageBytes, k.policy.SegmentBytes), next)
}

// seal moves the builder's batches to ready, covering all offsets below end.
func (k *packer) seal(end int64) {
	k.builder.SkipTo(end)
	set := k.builder.Finish()
	set.SetLeaderEpoch(k.epoch)
	k.ready.Data = append(k.ready.Data, set.Data...)
	k.ready.Digests = append(k.ready.Digests, set.Digests...)
	k.restart(end)
}

// reach comes before anything of a batch is added. Each offset keeps its leader epoch, even
// if its record goes, since consumers tell by the epochs whether the log has lost its tail.
func (k *packer) reach(b batch.Batch) {
	if k.started && b.LeaderEpoch() != k.epoch {
		k.seal(b.BaseOffset())
	}
	k.epoch, k.started = b.LeaderEpoch(), true
}

func (k *packer) addRecord(rec *batch.Record, codec batch.Codec, stamp batch.Stamp) error {
	if codec != k.codec {
		k.codec = codec
		k.seal(k.builder.NextOffset())
	}
	k.builder.SetStamp(stamp)
	k.builder.SkipTo(rec.Offset)
	k.builder.Add(rec)
	if k.builder.Len() > 2*writeBytes { // the batch that it comes from is a large one
		return k.writeIfFull()
	}
	return nil
}

// addBatch copies a batch as it is, except that committed records become ordinary ones.
func (k *packer) addBatch(b batch.Batch, digest batch.Digest) {
	k.seal(b.BaseOffset())
	k.ready.Data = append(k.ready.Data, b...)
	if b.Transactional() && !b.Control() {
		batch.Batch(k.ready.Data[len(k.ready.Data)-len(b):]).LeaveTransaction()
	}
	k.ready.Digests = append(k.ready.Digests, digest)
	k.restart(b.NextOffset())
}

const writeBytes = 512 << 10

func (k *packer) writeIfFull() error {
	if len(k.ready.Data)+k.builder.Len() < writeBytes {
		return nil
	}
	return k.finish(k.builder.NextOffset())
}

// finish writes all that has been added, and covers the offsets below end.
func (k *packer) finish(end int64) error {
	k.seal(end)
	if len(k.ready.Data) == 0 {
		return nil
	}
	err := k.write(&k.ready)
	k.written += int64(len(k.ready.Data))
	k.ready = batch.Set{Data: k.ready.Data[:0], Digests: k.ready.Digests[:0]}
	return err
}
