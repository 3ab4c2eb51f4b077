package view

import (
	"context"

	"topicfs/internal/vfs/format"
)

// largeLine is a record whose text may be many times its size, and so is rendered piece by
// piece as it is read. While any of it is left, the merger's text is not empty.
type largeLine struct {
	pieces *format.Pieces // nil unless one is being read
	rank   int
	offset int64
	size   int64 // of all its text
}

// openLarge returns the line of a reader's record, without pieces unless it is a large one.
func (m *merger) openLarge(ctx context.Context, s *partReader) (largeLine, error) {
	pieces, err := format.InPieces(ctx, m.topics[s.topic].Format, &s.rec, s.number)
	return largeLine{pieces: pieces, rank: s.rank, offset: s.rec.Offset, size: pieces.Len()}, err
}

// startLarge takes a reader's record, and renders its first piece.
func (m *merger) startLarge(s *partReader, line largeLine) {
	if !m.canRenderAgain { // a stream may stall for good, and must not keep the batch
		line.pieces.Detach()
	}
	m.large = line
	m.topics[s.topic].records++
	s.take()
	m.pass(0)
}

// resumeLarge goes on with a line of which so many bytes were left.
func (m *merger) resumeLarge(ctx context.Context, s *partReader, was largeLine, left int64) error {
	if err := s.load(ctx); isEOF(err) {
		return errChanged()
	} else if err != nil {
		return err
	}
	line, err := m.openLarge(ctx, s)
	if err != nil {
		return err
	}
	if line.offset != was.offset || line.size != was.size {
		return errChanged()
	}
	m.startLarge(s, line)
	return m.discard(ctx, line.size-left)
}

// pass drops the first n bytes of text. If that empties it, the next piece of a large line is rendered.
func (m *merger) pass(n int) {
	m.text = m.text[n:]
	if len(m.text) > 0 || m.large.pieces == nil {
		return
	}
	m.keep(m.large.pieces.Next(m.spare()))
	if m.large.pieces.Len() == 0 {
		m.large = largeLine{}
	}
}

// give copies into p the text of the records that have been taken, and takes no others.
func (m *merger) give(p []byte) (n int) {
	for n < len(p) && len(m.text) > 0 {
		copied := copy(p[n:], m.text)
		m.pass(copied)
		n += copied
	}
	return n
}

// unread is how much give has left.
func (m *merger) unread() int64 { return int64(len(m.text)) + m.large.pieces.Len() }
