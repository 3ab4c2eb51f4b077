package source

// CopyCheckpointName is the file in which a copy notes how far it has filled a topic.
const CopyCheckpointName = "copy"

// Promoter is a topic that is not cleaned while it is a copy, since it may then hold
// the only records that its source has lost.
type Promoter interface {
	// AwaitsPromotion reports whether a copy has filled the topic since it was last promoted.
	AwaitsPromotion() (bool, error)
	// Promote durably lets retention and compaction run.
	Promote() error
	// Demote durably undoes Promote. A copy calls it before it stores anything.
	Demote() error
}
