package source

import (
	"context"

	"topicfs/internal/base/batch"
)

// ConditionalAppender is a cluster's Topic, for a writer that is alone in it and may be killed.
type ConditionalAppender interface {
	// NewProducerID returns an id that the writer keeps from one process to the next.
	NewProducerID(ctx context.Context) (int64, error)
	// AppendAt stores batches without gaps from the offset end on, and may change their bytes. It fails with
	// fault.Exists if the log ends elsewhere. If this producer's own records made it so, nothing is stored twice.
	AppendAt(ctx context.Context, producerID int64, partition int, end int64, batches *batch.Set) error
}
