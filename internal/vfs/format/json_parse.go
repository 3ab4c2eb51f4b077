package format

import (
	"bytes"
	"encoding/base64"
	"math"
	"slices"
	"strconv"
	"time"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
)

// MaxHeaders is how many headers a .jsonl line may give a record.
const MaxHeaders = 10_000

// MaxJSONLine is a size that no storable record exceeds once rendered.
func MaxJSONLine(maxMessageBytes int64) int64 {
	const escaped, header, otherFields = len(`\u0000`), len(`{"key_base64": "", "value_base64": ""}, `), 4 << 10
	return int64(escaped)*maxMessageBytes + int64(header*MaxHeaders+otherFields)
}

// fields is a set of the names that a line may hold.
type fields uint32

const (
	keyField fields = 1 << iota
	keyBase64Field
	valueField
	valueBase64Field
	payloadField
	timestampField
	tsField
	headersField
	partitionField
	offsetField
	topicField
	tsTypeField
	brokerField
	leaderEpochField
	keySchemaField
	keySchemaIDField
	valueSchemaField
	valueSchemaIDField

	keyFields    = keyField | keyBase64Field
	valueFields  = valueField | valueBase64Field | payloadField
	timeFields   = timestampField | tsField
	headerFields = keyFields | valueField | valueBase64Field
	schemaFields = keySchemaField | keySchemaIDField | valueSchemaField | valueSchemaIDField
	lineFields   = valueSchemaIDField<<1 - 1
)

// fieldNamed knows our own spellings, and those that foreignField folds names to.
func fieldNamed(name []byte) fields {
	switch string(name) {
	case "key":
		return keyField
	case "key_base64", "keybase64":
		return keyBase64Field
	case "value":
		return valueField
	case "value_base64", "valuebase64":
		return valueBase64Field
	case "payload":
		return payloadField
	case "timestamp":
		return timestampField
	case "ts":
		return tsField
	case "headers":
		return headersField
	case "partition":
		return partitionField
	case "offset":
		return offsetField
	case "topic":
		return topicField
	case "tstype", "timestamptype":
		return tsTypeField
	case "broker":
		return brokerField
	case "leaderepoch":
		return leaderEpochField
	case "keyschema":
		return keySchemaField
	case "keyschemaid":
		return keySchemaIDField
	case "valueschema":
		return valueSchemaField
	case "valueschemaid":
		return valueSchemaIDField
	default:
		return 0
	}
}

// object is what a line or one of its headers has said so far.
type object struct {
	named, given fields // given leaves out those that are null
	key, value   []byte
	partition    int64
	capitalKey   bool
}

// NoPartition is the choice of a line that leaves the partition to the topic.
const NoPartition = -1

// Decoder turns .jsonl lines into records. The zero value is ready.
type Decoder struct {
	jsonScanner
	rec            *batch.Record
	maxHeaderBytes int // a bound on the buffer behind rec.Headers
}

// Parse fills rec, whose bytes last until the next call, and returns the partition
// that the line chooses, or NoPartition. The line may have its newline.
func (p *Decoder) Parse(line []byte, rec *batch.Record) (chosen int, err error) {
	p.reset(line)
	p.rec, rec.Timestamp = rec, batch.NoTimestamp
	rec.Headers.Reset()
	var o object
	p.openLine()
	p.object(&o, lineFields)
	if err := p.closeLine(); err != nil {
		return 0, err
	}
	rec.Key, rec.Value = o.key, o.value
	switch {
	case o.value == nil && o.named&(valueField|payloadField) == 0:
		return 0, fault.Invalid.Errorf("the object has no value or value_base64").
			Remedy(`add one; "value":null makes a tombstone`)
	case o.given&(partitionField|offsetField) != partitionField:
		return NoPartition, nil
	case o.partition < 0 || o.partition > math.MaxInt32:
		return 0, fault.Invalid.Errorf("there is no partition %d", o.partition)
	}
	return int(o.partition), nil
}

// object reads fields up to the closing brace.
func (p *Decoder) object(o *object, allowed fields) {
	for i := 0; p.more(i, '}'); i++ {
		name := p.name()
		field := fieldNamed(name)
		if field == 0 {
			field, o.capitalKey = foreignField(name), o.capitalKey || string(name) == "Key"
		}
		field &= allowed
		switch {
		case p.err != nil:
		case field == 0:
			p.fail(errUnknownField(name, i, allowed))
		case o.named&field != 0:
			p.fail(fault.Invalid.Errorf("the field %q is given twice", string(name)))
		case p.takeWord("null"):
		case field&schemaFields != 0:
			p.fail(errDecoded(name))
		default:
			p.field(o, field)
		}
		o.named |= field
	}
}

// field reads the value of a field that is not null.
func (p *Decoder) field(o *object, field fields) {
	rivals, spellings := fields(0), ""
	switch field {
	case keyField, keyBase64Field:
		o.key = p.content(field == keyBase64Field)
		rivals, spellings = keyFields, "key and key_base64"
	case valueField, valueBase64Field, payloadField:
		o.value = p.content(field == valueBase64Field)
		rivals, spellings = valueFields, "value, value_base64 and payload"
	case timestampField, tsField:
		p.rec.Timestamp = p.timestamp()
		rivals, spellings = timeFields, "timestamp and ts"
	case headersField:
		p.headers()
	case partitionField:
		o.partition = p.integer("partition")
	case offsetField:
		p.rec.Offset = p.integer("offset")
	default: // it only says where the line came from
		p.typed()
	}
	if o.given&rivals != 0 {
		p.fail(fault.Invalid.Errorf("only one of %s may be given", spellings))
	}
	o.given |= field
}

// content reads a key or a value that is not null.
func (p *Decoder) content(inBase64 bool) []byte {
	if p.peek() != '"' && !inBase64 {
		return p.compacted(p.typed())
	}
	start := p.at
	text := p.text()
	if !inBase64 || len(text) == 0 {
		return text
	}
	first := len(p.scratch)
	encoding := base64.StdEncoding
	if len(text)%4 != 0 && bytes.IndexByte(text, '=') < 0 {
		encoding = base64.RawStdEncoding
	}
	var err error
	if p.scratch, err = encoding.AppendDecode(p.scratch, text); err != nil {
		p.fail(fault.Invalid.Errorf("the string at byte %d is not standard base64", start+1))
	}
	if len(p.scratch) == first {
		return text[:0]
	}
	return p.scratch[first:]
}

func (p *Decoder) timestamp() int64 {
	const dateBytes = len("2006-01-02")
	if p.peek() != '"' {
		return p.integer("the timestamp, in milliseconds,")
	}
	text, first := p.text(), len(p.scratch)
	// RFC 3339 allows lower case and a space, and the time package does not.
	for i, c := range text {
		if c == 't' || c == 'z' {
			c -= 'a' - 'A'
		} else if c == ' ' && i == dateBytes {
			c = 'T'
		}
		p.scratch = append(p.scratch, c)
	}
	// date +%z and strftime leave the colon out of the zone.
	if zone := len(p.scratch) - len("+0530"); zone > first+dateBytes && (p.scratch[zone] == '+' || p.scratch[zone] == '-') {
		p.scratch = slices.Insert(p.scratch, zone+len("+05"), ':')
	}
	var when time.Time
	if when.UnmarshalText(p.scratch[first:]) != nil {
		p.fail(fault.Invalid.Errorf("the timestamp is a string, but not in RFC 3339").
			Remedy(`give a number of milliseconds, or a time with its zone such as "2026-12-25T10:30:00Z"`))
	} else if when.UnixMilli() < 0 {
		p.fail(fault.Invalid.Errorf("the timestamp is before 1970"))
	}
	return when.UnixMilli()
}

// headers reads a list of objects, kcat's flat list of names and values, or one object.
func (p *Decoder) headers() {
	p.maxHeaderBytes = max(p.maxHeaderBytes, len(p.line))
	if p.take('{') {
		p.headerObject()
		return
	}
	if !p.take('[') {
		p.fail(fault.Invalid.Errorf("headers is not a list or an object").Remedy(`write "headers":[{"key":"name","value":"text"}]`))
	}
	for i := 0; p.more(i, ']'); i++ {
		var header object
		if p.take('{') {
			p.object(&header, headerFields)
			if header.capitalKey {
				p.checkCapitalKey(header.key)
			}
		} else {
			header.key = p.text()
			if !p.take(',') {
				p.expected("a comma and the header's value")
			}
			if !p.takeWord("null") {
				header.value = p.content(false)
			}
		}
		p.addHeader(i, &header)
	}
}

func (p *Decoder) addHeader(place int, header *object) {
	switch {
	case header.key == nil:
		p.fail(fault.Invalid.Errorf("header %d has no key", place+1))
	case place == MaxHeaders:
		p.fail(fault.Invalid.Errorf("the record has more than %d headers", MaxHeaders))
	default:
		p.rec.Headers.Add(header.key, header.value)
	}
}

// errUnknownField shows the name only if it looks like one, since it may be data.
func errUnknownField(name []byte, place int, allowed fields) error {
	const longestShown = 32
	odd := func(r rune) bool { return r != '_' && r != '-' && (r|0x20 < 'a' || r|0x20 > 'z') }
	shown := "number " + strconv.Itoa(place+1)
	if len(name) <= longestShown && !bytes.ContainsFunc(name, odd) {
		shown = strconv.Quote(string(name))
	}
	if allowed == headerFields {
		return fault.Invalid.Errorf("a header has an unknown field, %s", shown).
			Remedy("use key or key_base64, and value or value_base64")
	}
	return fault.Invalid.Errorf("the object has an unknown field, %s", shown).
		Remedy("use key, value, headers, timestamp and partition; to store whole objects, use append or jq -c '{value: .}'")
}

// Release lets go of the last line, and of buffers above maxBytes, rec's among them.
func (p *Decoder) Release(rec *batch.Record, maxBytes int) {
	p.line, rec.Key, rec.Value = nil, nil, nil
	if cap(p.scratch) > maxBytes {
		p.scratch = nil
	}
	if p.maxHeaderBytes > maxBytes {
		rec.Headers, p.maxHeaderBytes = batch.Headers{}, 0
	}
}
