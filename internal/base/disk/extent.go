package disk

import "io"

// Extent is whole batches of one segment, as they are to be sent.
type Extent struct {
	Pieces        []Piece
	Size, Records int64
	// Next is the offset that follows the last batch, and any offsets without records after it.
	Next int64
	// WithFile keeps the file open while use runs. It fails once the segment has been unlinked.
	WithFile func(use func(io.ReaderAt) error) error
}

// Piece is some bytes in memory, if any, followed by a stretch of the file.
type Piece struct {
	Head           []byte
	Position, Size int64
}

// Add appends a piece, and joins it to the last one if it goes straight on.
func (e *Extent) Add(p Piece, records int64) {
	e.Size, e.Records = e.Size+int64(len(p.Head))+p.Size, e.Records+records
	if last := len(e.Pieces) - 1; last >= 0 && p.Head == nil && e.Pieces[last].Position+e.Pieces[last].Size == p.Position {
		e.Pieces[last].Size += p.Size
	} else {
		e.Pieces = append(e.Pieces, p)
	}
}
