package schema

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// The library reads the data, and the JSON is written here. protojson would quote 64-bit
// numbers, vary its white space on purpose, and not stop at a limit.

// maxHeldBytes bounds what the library builds for one value, as weigh estimates it.
const maxHeldBytes = 128 << 20

func decodeProtobuf(d *decoding, file protoreflect.FileDescriptor) {
	descriptor, data, _, err := inspect(file, d.takeAll())
	if err != nil {
		d.fail(err)
		return
	}
	message, start := dynamicpb.NewMessage(descriptor), len(d.out)
	if !unmarshal(data, message) {
		d.fail(errMismatch)
		return
	}
	d.message(message)
	if d.err == nil && nestsTooDeep(d.out[start:]) { // lists and maps nest too
		d.fail(errTooDeep)
	}
}

// inspect finds the type of a payload's message, and weighs it. The weight is 0 if it is not to be decoded.
func inspect(file protoreflect.FileDescriptor, payload []byte) (m protoreflect.MessageDescriptor, data []byte, weight int, err error) {
	m, data, err = cutMessageIndexes(file, payload)
	if err == nil && len(data) <= maxJSONBytes {
		weight, err = weigh(m, data, 1)
	}
	if len(data) > maxJSONBytes || weight > maxHeldBytes {
		return nil, nil, 0, errTooLarge
	}
	return m, data, weight, err
}

// unmarshal reports whether the payload is such a message. The library panics at some
// that are not, such as one with a map's key that is repeated in another wire type.
func unmarshal(payload []byte, message proto.Message) (ok bool) {
	defer func() { _ = recover() }()
	return proto.UnmarshalOptions{AllowPartial: true, DiscardUnknown: true}.Unmarshal(payload, message) == nil
}

// weigh estimates the memory that a message takes once it is read. Its size does not tell, since two bytes can be a whole message.
func weigh(descriptor protoreflect.MessageDescriptor, data []byte, depth int) (weight int, err error) {
	const perMessage, perField, perPackedByte = 512, 96, 48
	if depth > maxDepth {
		return 0, errTooDeep
	}
	for weight = perMessage; len(data) > 0; weight += perField {
		number, wire, n := protowire.ConsumeTag(data)
		size := protowire.ConsumeFieldValue(number, wire, data[max(n, 0):])
		if n < 0 || size < 0 {
			return 0, errMismatch
		}
		content := data[n : n+size]
		data = data[n+size:]
		switch wire {
		case protowire.BytesType:
			content, _ = protowire.ConsumeBytes(content)
		case protowire.StartGroupType:
			content, _ = protowire.ConsumeGroup(number, content)
		default:
			continue
		}
		switch field := descriptor.Fields().ByNumber(number); {
		case field == nil:
		case field.Message() != nil:
			inner, err := weigh(field.Message(), content, depth+1)
			if err != nil {
				return 0, err
			}
			weight += inner
		case field.Kind() == protoreflect.StringKind || field.Kind() == protoreflect.BytesKind:
			weight += len(content)
		default:
			weight += perPackedByte * len(content)
		}
	}
	return weight, nil
}

// next starts a field or an item, and reports whether to go on.
func (d *decoding) next() bool {
	if last := d.out[len(d.out)-1]; last != '{' && last != '[' {
		d.out = append(d.out, ',')
	}
	return d.goesOn()
}

// message writes every field, so that a zero can be selected, but only the chosen one of a oneof.
func (d *decoding) message(m protoreflect.Message) {
	if d.wellKnown(m) {
		return
	}
	d.out = append(d.out, '{')
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		unset := field.HasPresence() && !m.Has(field)
		if oneof := field.ContainingOneof(); unset && oneof != nil && !oneof.IsSynthetic() {
			continue
		}
		if !d.next() {
			return
		}
		d.text([]byte(field.Name()))
		d.out = append(d.out, ':')
		switch {
		case unset && !field.HasDefault():
			d.out = append(d.out, "null"...)
		case field.IsList():
			d.list(field, m.Get(field).List())
		case field.IsMap():
			d.entries(field, m.Get(field).Map())
		default:
			d.value(field, m.Get(field))
		}
	}
	d.out = append(d.out, '}')
}

func (d *decoding) list(field protoreflect.FieldDescriptor, list protoreflect.List) {
	d.out = append(d.out, '[')
	for i := 0; i < list.Len() && d.next(); i++ {
		d.value(field, list.Get(i))
	}
	d.out = append(d.out, ']')
}

func (d *decoding) entries(field protoreflect.FieldDescriptor, entries protoreflect.Map) {
	keys := make([]protoreflect.MapKey, 0, entries.Len())
	for key := range entries.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
	d.out = append(d.out, '{')
	for i := 0; i < len(keys) && d.next(); i++ {
		d.text([]byte(keys[i].String()))
		d.out = append(d.out, ':')
		d.value(field.MapValue(), entries.Get(keys[i]))
	}
	d.out = append(d.out, '}')
}

func (d *decoding) value(field protoreflect.FieldDescriptor, v protoreflect.Value) {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		d.message(v.Message())
	case protoreflect.StringKind:
		d.text([]byte(v.String()))
	case protoreflect.BytesKind:
		d.out = appendBytes(d.out, v.Bytes())
	case protoreflect.BoolKind:
		d.out = strconv.AppendBool(d.out, v.Bool())
	case protoreflect.FloatKind:
		d.out = appendFloat(d.out, v.Float(), 32)
	case protoreflect.DoubleKind:
		d.out = appendFloat(d.out, v.Float(), 64)
	case protoreflect.EnumKind:
		if symbol := field.Enum().Values().ByNumber(v.Enum()); symbol != nil {
			d.text([]byte(symbolName(symbol)))
		} else {
			d.out = strconv.AppendInt(d.out, int64(v.Enum()), 10)
		}
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.Fixed32Kind, protoreflect.Fixed64Kind:
		d.out = strconv.AppendUint(d.out, v.Uint(), 10)
	default:
		d.out = strconv.AppendInt(d.out, v.Int(), 10)
	}
}

// wellKnown writes a message that stands for a plain value, and reports whether m is one.
func (d *decoding) wellKnown(m protoreflect.Message) bool {
	descriptor := m.Descriptor()
	switch fields := descriptor.Fields(); descriptor.ParentFile().Path() {
	case standardFiles + "wrappers.proto":
		d.value(fields.Get(0), m.Get(fields.Get(0)))
	case standardFiles + "timestamp.proto", standardFiles + "duration.proto",
		standardFiles + "struct.proto", standardFiles + "field_mask.proto":
		text, err := protojson.Marshal(m.Interface())
		if err != nil { // its text may quote the data
			d.fail(fmt.Errorf("a %s is not valid", descriptor.FullName()))
		} else {
			d.json(text)
		}
	default:
		if descriptor.FullName() != "confluent.type.Decimal" {
			return false
		}
		value, scale := fields.ByName("value"), fields.ByName("scale")
		if !isSingle(value, protoreflect.BytesKind) || !isSingle(scale, protoreflect.Int32Kind) {
			return false
		}
		d.decimal(m.Get(value).Bytes(), int(m.Get(scale).Int()))
	}
	return true
}

func isSingle(field protoreflect.FieldDescriptor, kind protoreflect.Kind) bool {
	return field != nil && field.Kind() == kind && !field.IsList()
}
