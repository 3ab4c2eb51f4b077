package format

import (
	"bytes"
	"context"
	"encoding/base64"
	"unicode/utf8"

	"topicfs/internal/base/batch"
	"topicfs/internal/vfs/format/internal/jsontext"
)

const (
	// largeBytes is the size from which a record's text, which may be many times as long, is not held whole.
	largeBytes = 2 << 20
	// pieceBytes is how much of a record goes into one piece. Base64 needs a multiple of three.
	pieceBytes = 3 << 14
)

// Pieces is the text of a large record, which is rendered as it is read. It points into the
// record's batch until Detach.
type Pieces struct {
	left    int64
	decoded int // bytes of JSON that it holds
	queue   []stretch
	headers batch.Headers // those that are not in the queue yet
	tail    []byte
}

// stretch is some bytes of a line, and how they are written.
type stretch struct {
	bytes  []byte
	encode func(dst, src []byte) []byte
}

func isLarge(rec *batch.Record) bool {
	return len(rec.Key)+len(rec.Value)+rec.Headers.Bytes() >= largeBytes
}

// InPieces stands in for f.Append where that would take much room. Otherwise it returns nil.
func InPieces(ctx context.Context, f Format, rec *batch.Record, partition int) (*Pieces, error) {
	if !isLarge(rec) {
		return nil, nil
	}
	switch f := f.(type) {
	case *lines:
		return plainPieces(rec.Value, []byte("\n")), nil
	case *kv:
		if rec.Value == nil {
			return plainPieces(rec.Key, []byte("\n")), nil
		}
		return plainPieces(rec.Key, []byte("\t"), rec.Value, []byte("\n")), nil
	case *raw:
		return plainPieces(rec.Value), nil
	case *jsonl:
		return newPieces(rec, appendPlace(nil, rec, f.topicField, partition), nil, nil, []byte("}\n")), nil
	case long:
		return f.pieces(rec, partition), nil
	case decoded:
		return f.pieces(ctx, rec, partition)
	}
	return nil, nil
}

// plainPieces returns nil for a short text, as when a record is large only by headers that the format leaves out.
func plainPieces(texts ...[]byte) *Pieces {
	p := new(Pieces)
	for _, text := range texts {
		p.addText(text)
	}
	if p.left < largeBytes {
		return nil
	}
	return p
}

// newPieces takes what comes before the key, the JSON of a key and of a value that are decoded, or nil, and what follows the headers.
func newPieces(rec *batch.Record, place, key, value, tail []byte) *Pieces {
	p := &Pieces{headers: rec.Headers, tail: tail, decoded: len(key) + len(value)}
	p.addText(place)
	p.addField(`"key`, rec.Key, key)
	p.addField(`,"value`, rec.Value, value)
	p.left += int64(headersBytes(rec.Headers) + len(tail))
	if rec.Headers.Len() > 0 {
		p.queue = append(p.queue, stretch{[]byte(`,"headers":[`), appendPlain})
	}
	return p
}

// DecodedBytes is what the pieces hold beside the record.
func (p *Pieces) DecodedBytes() int { return p.decoded }

// Detach copies what is left of the record, so that its batch can be let go.
func (p *Pieces) Detach() {
	for i := range p.queue {
		p.queue[i].bytes = bytes.Clone(p.queue[i].bytes)
	}
	p.headers = p.headers.Clone()
}

func appendPlain(dst, src []byte) []byte { return append(dst, src...) }

func (p *Pieces) addText(text []byte) {
	p.queue, p.left = append(p.queue, stretch{text, appendPlain}), p.left+int64(len(text))
}

func (p *Pieces) addField(start string, b, decoded []byte) {
	if decoded != nil {
		p.addText([]byte(start + `":`))
		p.addText(decoded)
		return
	}
	p.enqueueField(start, b)
	p.left += int64(len(start) + fieldBytes(b))
}

// enqueueField matches appendField.
func (p *Pieces) enqueueField(start string, b []byte) {
	if len(b) < pieceBytes {
		p.queue = append(p.queue, stretch{appendField([]byte(start), b), appendPlain})
		return
	}
	open, encode := `":"`, jsontext.AppendEscaped
	if !utf8.Valid(b) {
		open, encode = `_base64":"`, base64.StdEncoding.AppendEncode
	}
	p.queue = append(p.queue, stretch{[]byte(start + open), appendPlain}, stretch{b, encode}, stretch{[]byte(`"`), appendPlain})
}

// Len is how much text is yet to come. p may be nil.
func (p *Pieces) Len() int64 {
	if p == nil {
		return 0
	}
	return p.left
}

// Next appends the next piece, which is empty only at the end.
func (p *Pieces) Next(dst []byte) []byte {
	start := len(dst)
	for len(dst)-start < pieceBytes && int64(len(dst)-start) < p.left {
		if len(p.queue) == 0 {
			p.refill()
		}
		s := &p.queue[0]
		n := min(len(s.bytes), pieceBytes)
		dst, s.bytes = s.encode(dst, s.bytes[:n]), s.bytes[n:]
		if len(s.bytes) == 0 {
			p.queue = p.queue[1:]
		}
	}
	p.left -= int64(len(dst) - start)
	return dst
}

// refill queues one header at a time, since a record may have millions, and at last the tail.
func (p *Pieces) refill() {
	if p.headers.Len() == 0 {
		p.queue = append(p.queue, stretch{p.tail, appendPlain})
		return
	}
	name, value := p.headers.Pop()
	p.enqueueField(`{"key`, name)
	p.enqueueField(`,"value`, value)
	end := "},"
	if p.headers.Len() == 0 {
		end = "}]"
	}
	p.queue = append(p.queue, stretch{[]byte(end), appendPlain})
}
