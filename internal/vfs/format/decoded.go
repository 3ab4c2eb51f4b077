package format

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/budget"
	"topicfs/internal/vfs/format/internal/jsontext"
	"topicfs/internal/vfs/format/schema"
)

// Decoded is .decoded as a file's name picks it. It has no registry, so it fails at any record
// that names a schema: render with one from NewDecoded.
var Decoded = NewDecoded(new(schema.Registry))("")

var decodedCount atomic.Int64

// NewDecoded returns a function that gives each topic its .decoded: JSONL, with each key and value decoded by its schema.
func NewDecoded(registry *schema.Registry) func(topic string) Format {
	serial := decodedCount.Add(1)
	return func(topic string) Format { return decoded{registry: registry, serial: serial, topic: topic} }
}

type decoded struct {
	registry *schema.Registry
	serial   int64 // keeps its sizes apart from those under another registry
	topic    string
	// topicField starts each object, unless it is empty.
	topicField string
}

func (decoded) Suffix() string { return ".decoded" }
func (decoded) Bound() Bound   { return Bound{} }

var linePool = sync.Pool{New: func() any { return new([]byte) }}

func (f decoded) Measure(partition int) batch.Measure {
	size := func(ctx context.Context, rec *batch.Record) (int64, error) {
		if isLarge(rec) {
			pieces, err := f.pieces(ctx, rec, partition)
			return pieces.Len(), err
		}
		buffer := linePool.Get().(*[]byte)
		line, err := f.Append(ctx, (*buffer)[:0], rec, partition)
		if cap(line) < largeBytes {
			*buffer = line
			linePool.Put(buffer)
		}
		return int64(len(line)), err
	}
	return batch.Measure{Name: fmt.Sprintf("decoded%dw%d", f.serial, len(f.topicField)+digits(int64(partition))), TrySize: size}
}

// side is a record's key or its value.
type side struct {
	name    string
	raw     []byte
	schema  *schema.Schema // nil unless it is framed
	payload []byte
	problem error // why it could not be decoded
}

// sides finds both schemas before anything is rendered, since only that can fail.
// The caller gives the reserved bytes back to budget.Schemas.
func (f decoded) sides(ctx context.Context, rec *batch.Record, key, value *side) (reserved int, err error) {
	key.name, key.raw, value.name, value.raw = "key", rec.Key, "value", rec.Value
	var keyHeader, valueHeader []byte
	for name, content := range rec.Headers.All() {
		switch string(name) {
		case schema.KeyHeader:
			keyHeader = content
		case schema.ValueHeader:
			valueHeader = content
		}
	}
	if key.schema, key.payload, err = f.registry.Unframe(ctx, schema.Subject{Topic: f.topic, Key: true}, rec.Key, keyHeader); err == nil {
		value.schema, value.payload, err = f.registry.Unframe(ctx, schema.Subject{Topic: f.topic}, rec.Value, valueHeader)
	}
	if err != nil {
		return 0, err
	}
	return f.registry.Reserve(ctx, key.schema, value.schema, key.payload, value.payload)
}

func (f decoded) Append(ctx context.Context, dst []byte, rec *batch.Record, partition int) ([]byte, error) {
	var key, value side
	reserved, err := f.sides(ctx, rec, &key, &value)
	if err != nil {
		return dst, err
	}
	defer budget.Schemas.Give(reserved)
	dst = key.append(append(appendPlace(dst, rec, f.topicField, partition), `"key`...))
	dst = value.append(append(dst, `,"value`...))
	return appendOutcome(appendHeaders(dst, rec.Headers), &key, &value), nil
}

func (f decoded) pieces(ctx context.Context, rec *batch.Record, partition int) (*Pieces, error) {
	var key, value side
	reserved, err := f.sides(ctx, rec, &key, &value)
	if err != nil {
		return nil, err
	}
	defer budget.Schemas.Give(reserved)
	keyJSON, valueJSON := key.decode(nil), value.decode(nil)
	return newPieces(rec, appendPlace(nil, rec, f.topicField, partition), keyJSON, valueJSON, appendOutcome(nil, &key, &value)), nil
}

// append finishes the field's name and adds its content, as appendField does.
func (s *side) append(dst []byte) []byte {
	if out := s.decode(append(dst, `":`...)); out != nil {
		return out
	}
	return appendField(dst, s.raw)
}

// decode appends the JSON, or returns nil if there is none.
func (s *side) decode(dst []byte) []byte {
	if s.schema == nil {
		return nil
	}
	if dst, s.problem = s.schema.AppendJSON(dst, s.payload); s.problem != nil {
		return nil
	}
	return dst
}

// appendOutcome ends a line with the ids of what was decoded, and why anything else that is framed was not.
func appendOutcome(dst []byte, key, value *side) []byte {
	var problems []byte
	for _, s := range [...]*side{key, value} {
		switch {
		case s.schema == nil:
		case s.problem != nil:
			problems = fmt.Appendf(problems, "; %s: schema %s: %v", s.name, s.schema.ID, s.problem)
		case s.schema.ID.Number == 0:
			dst = fmt.Appendf(dst, `,"%s_schema_id":"%s"`, s.name, s.schema.ID)
		default:
			dst = append(append(append(dst, `,"`...), s.name...), `_schema_id":`...)
			dst = strconv.AppendInt(dst, int64(s.schema.ID.Number), 10)
		}
	}
	if problems != nil {
		dst = jsontext.AppendString(append(dst, `,"error":`...), problems[len("; "):])
	}
	return append(dst, "}\n"...)
}

// DecodePlace reads only the partition, the offset and the timestamp of a line that JSONL or Decoded rendered.
func (p *Decoder) DecodePlace(line []byte, rec *batch.Record) (int, error) {
	p.reset(line)
	p.openLine()
	var partition int64
	for i, number := range []*int64{&partition, &rec.Offset, &rec.Timestamp} {
		p.more(i, '}')
		p.name()
		*number = p.integer("the record's place")
	}
	return int(partition), p.err
}
