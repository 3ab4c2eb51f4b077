package schema

import (
	"cmp"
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

func appendProtobuf(dst []byte, descriptor protoreflect.MessageDescriptor, payload []byte, limit int) ([]byte, error) {
	if len(payload) > maxJSONBytes {
		return nil, errTooLarge
	}
	if weight, err := weigh(descriptor, payload, 1); err != nil {
		return nil, err
	} else if weight > maxHeldBytes {
		return nil, errTooLarge
	}
	message := dynamicpb.NewMessage(descriptor)
	if !unmarshal(payload, message) {
		return nil, errMismatch
	}
	w := protobufWriter{out: dst, limit: limit}
	w.message(message)
	if w.err == nil && nestsTooDeep(w.out[len(dst):]) { // lists and maps nest too
		return nil, errTooDeep
	}
	return w.out, w.err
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

// protobufWriter writes a message as JSON. The first failure sticks.
type protobufWriter struct {
	out   []byte
	limit int
	err   error
}

// next starts a field or an item, and reports whether to go on.
func (w *protobufWriter) next() bool {
	if len(w.out) > w.limit {
		w.err = cmp.Or(w.err, errTooLarge)
	}
	if last := w.out[len(w.out)-1]; last != '{' && last != '[' {
		w.out = append(w.out, ',')
	}
	return w.err == nil
}

func (w *protobufWriter) keep(out []byte, err error) {
	w.err = cmp.Or(w.err, err)
	if err == nil {
		w.out = out
	}
}

func (w *protobufWriter) text(s string) { w.keep(appendText(w.out, []byte(s), w.limit)) }

// message writes every field, so that a zero can be selected, but only the chosen one of a oneof.
func (w *protobufWriter) message(m protoreflect.Message) {
	if w.wellKnown(m) {
		return
	}
	w.out = append(w.out, '{')
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		unset := field.HasPresence() && !m.Has(field)
		if oneof := field.ContainingOneof(); unset && oneof != nil && !oneof.IsSynthetic() {
			continue
		}
		if !w.next() {
			return
		}
		w.text(string(field.Name()))
		w.out = append(w.out, ':')
		switch {
		case unset && !field.HasDefault():
			w.out = append(w.out, "null"...)
		case field.IsList():
			w.list(field, m.Get(field).List())
		case field.IsMap():
			w.entries(field, m.Get(field).Map())
		default:
			w.value(field, m.Get(field))
		}
	}
	w.out = append(w.out, '}')
}

func (w *protobufWriter) list(field protoreflect.FieldDescriptor, list protoreflect.List) {
	w.out = append(w.out, '[')
	for i := 0; i < list.Len() && w.next(); i++ {
		w.value(field, list.Get(i))
	}
	w.out = append(w.out, ']')
}

func (w *protobufWriter) entries(field protoreflect.FieldDescriptor, entries protoreflect.Map) {
	keys := make([]protoreflect.MapKey, 0, entries.Len())
	for key := range entries.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
	w.out = append(w.out, '{')
	for i := 0; i < len(keys) && w.next(); i++ {
		w.text(keys[i].String())
		w.out = append(w.out, ':')
		w.value(field.MapValue(), entries.Get(keys[i]))
	}
	w.out = append(w.out, '}')
}

func (w *protobufWriter) value(field protoreflect.FieldDescriptor, v protoreflect.Value) {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		w.message(v.Message())
	case protoreflect.StringKind:
		w.text(v.String())
	case protoreflect.BytesKind:
		w.out = appendBytes(w.out, v.Bytes())
	case protoreflect.BoolKind:
		w.out = strconv.AppendBool(w.out, v.Bool())
	case protoreflect.FloatKind:
		w.out = appendFloat(w.out, v.Float(), 32)
	case protoreflect.DoubleKind:
		w.out = appendFloat(w.out, v.Float(), 64)
	case protoreflect.EnumKind:
		if symbol := field.Enum().Values().ByNumber(v.Enum()); symbol != nil {
			w.text(symbolName(symbol))
		} else {
			w.out = strconv.AppendInt(w.out, int64(v.Enum()), 10)
		}
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.Fixed32Kind, protoreflect.Fixed64Kind:
		w.out = strconv.AppendUint(w.out, v.Uint(), 10)
	default:
		w.out = strconv.AppendInt(w.out, v.Int(), 10)
	}
}

// wellKnown writes a message that stands for a plain value, and reports whether m is one.
func (w *protobufWriter) wellKnown(m protoreflect.Message) bool {
	descriptor := m.Descriptor()
	switch fields := descriptor.Fields(); descriptor.ParentFile().Path() {
	case standardFiles + "wrappers.proto":
		w.value(fields.Get(0), m.Get(fields.Get(0)))
	case standardFiles + "timestamp.proto", standardFiles + "duration.proto",
		standardFiles + "struct.proto", standardFiles + "field_mask.proto":
		text, err := protojson.Marshal(m.Interface())
		if err != nil { // its text may quote the data
			w.keep(nil, fmt.Errorf("a %s is not valid", descriptor.FullName()))
		} else {
			w.keep(appendJSONValue(w.out, text, w.limit))
		}
	default:
		if descriptor.FullName() != "confluent.type.Decimal" {
			return false
		}
		value, scale := fields.ByName("value"), fields.ByName("scale")
		if !isSingle(value, protoreflect.BytesKind) || !isSingle(scale, protoreflect.Int32Kind) {
			return false
		}
		w.keep(appendDecimal(w.out, m.Get(value).Bytes(), int(m.Get(scale).Int())))
	}
	return true
}

func isSingle(field protoreflect.FieldDescriptor, kind protoreflect.Kind) bool {
	return field != nil && field.Kind() == kind && !field.IsList()
}
