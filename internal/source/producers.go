package source

// ProducerIDs is a Source that takes Kafka clients' batches, and so honours Write.Receipt.
type ProducerIDs interface {
	// NewProducerID returns an id that no producer of this source has had.
	NewProducerID() (int64, error)
}
