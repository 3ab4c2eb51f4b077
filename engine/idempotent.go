package engine

import (
	"cmp"
	"context"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/producers"
	"topicfs/internal/source"
)

func (e *Engine) clientSource() (source.Store, error) {
	source, ok := e.source.(source.Store)
	if !ok {
		return nil, cmp.Or(e.checkWritable(), error(fault.NotPermitted.Errorf("only a data folder takes a Kafka client's batches")))
	}
	return source, e.checkWritable()
}

// AppendBatches stores a Kafka client's batches whole, in a data folder. The caller has checked
// their records. A batch with a producer id comes alone, and is stored once however often it comes.
func (t *Topic) AppendBatches(ctx context.Context, partition int, set *batch.Set) (producers.Receipt, error) {
	var receipt producers.Receipt
	_, err := t.engine.clientSource()
	if err = cmp.Or(err, t.checkPartition(partition, fault.NotFound)); err != nil {
		return receipt, err
	}
	if len(set.Data) == 0 {
		return receipt, fault.Invalid.Errorf("there is no batch to append")
	}
	if _, err := t.appendBatches(ctx, []source.Write{{Partition: partition, Batches: set, Receipt: &receipt}}); err != nil {
		return producers.Receipt{}, err
	}
	return receipt, nil
}
