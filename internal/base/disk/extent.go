package disk

// Extent is a run of whole batches in a segment's file.
type Extent struct {
	Position, Size int64
	// Next is the offset that follows the last batch.
	Next int64
	// WithFile keeps the file open while use runs. It fails once the segment has been unlinked.
	WithFile func(use func(File) error) error
}
