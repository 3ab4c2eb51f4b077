package schema

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/avro"

	"topicfs/internal/vfs/format/internal/jsontext"
)

// The Avro library is used only to tell whether a logical type is valid. Its parser copies each referenced type
// into every schema that uses it, which makes a chain of references quadratic, and refuses defaults and decimals
// that registries hold. Its decoder would build each value whole, which is slower and cannot be stopped at a limit.

// avroPeakBytes bounds the memory that compiling a text takes, by counting the JSON's objects and values.
func avroPeakBytes(text string) int {
	const perObject, perValue, perByte = 400, 128, 5
	return perObject*strings.Count(text, "{") + perValue*(strings.Count(text, ",")+strings.Count(text, "[")) + perByte*len(text)
}

func compileAvro(d definition) (compiled, error) {
	c := avroCompiler{named: map[avroName]*decoder{}}
	var root any
	var read decoder
	for _, source := range d.sources() {
		values := json.NewDecoder(strings.NewReader(source.text))
		values.UseNumber()
		root = nil
		err := values.Decode(&root)
		if err == nil {
			read, err = c.compile(root, "")
		}
		if err != nil {
			return compiled{}, err
		}
	}
	if typeOf(root) == "bytes" { // Confluent's serializers write these without a length
		return compiled{heldBytes: c.heldBytes, decoder: func(d *decoding) {
			d.in = append(binary.AppendVarint(nil, int64(len(d.in))), d.in...)
			read(d)
		}}, nil
	}
	return compiled{heldBytes: c.heldBytes, decoder: read}, nil
}

// avroObject is a type or a field, as JSON has it.
type avroObject = map[string]any

func typeOf(node any) string {
	if object, ok := node.(avroObject); ok {
		node = object["type"]
	}
	name, _ := node.(string)
	return name
}

type avroName struct{ namespace, name string }

func fullName(namespace, name string) avroName {
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		return avroName{name[:dot], name[dot+1:]}
	}
	return avroName{namespace, name}
}

type avroCompiler struct {
	// named has a record's entry filled in after its fields, which may refer to it.
	named     map[avroName]*decoder
	heldBytes int
}

// decoderBytes is what one decoder takes, with its place in a list.
const decoderBytes = 64

func (c *avroCompiler) compile(node any, namespace string) (read decoder, err error) {
	c.heldBytes += decoderBytes
	if branches, isUnion := node.([]any); isUnion {
		return c.compileUnion(branches, namespace)
	}
	object, isObject := node.(avroObject)
	kind := typeOf(node)
	if read, primitive := avroPrimitives[kind]; primitive {
		if object["logicalType"] != nil {
			read = withLogicalType(logicalTypeOf(kind, object), read)
		}
		return read, nil
	}
	switch {
	case kind == "":
		return nil, errors.New("a type is missing")
	case !isObject:
	case kind == "record" || kind == "error" || kind == "enum" || kind == "fixed":
		return c.define(kind, object, namespace)
	case kind == "array":
		read, err = c.compile(object["items"], namespace)
		return readBlocks('[', ']', read), err
	case kind == "map":
		read, err = c.compile(object["values"], namespace)
		return readBlocks('{', '}', readEntry(read)), err
	}
	named := cmp.Or(c.named[fullName(namespace, kind)], c.named[fullName("", kind)])
	if named == nil {
		return nil, fmt.Errorf("the type %s is not defined", kind)
	}
	return func(d *decoding) { (*named)(d) }, nil
}

func (c *avroCompiler) compileUnion(nodes []any, namespace string) (_ decoder, err error) {
	branches := make([]decoder, len(nodes))
	for i, node := range nodes {
		if _, nested := node.([]any); nested {
			return nil, errors.New("a union holds a union")
		}
		if branches[i], err = c.compile(node, namespace); err != nil {
			return nil, err
		}
	}
	return readUnion(branches), nil
}

func (c *avroCompiler) define(kind string, object avroObject, namespace string) (read decoder, err error) {
	if own, given := object["namespace"].(string); given {
		namespace = own
	}
	short, _ := object["name"].(string)
	name := fullName(namespace, short)
	if len(name.namespace)+len(name.name) > maxNameBytes {
		return nil, errLongName
	}
	c.named[name] = &read
	switch kind {
	case "fixed":
		return compileFixed(object)
	case "enum":
		return c.compileEnum(object)
	}
	return c.compileRecord(object, name.namespace)
}

func compileFixed(object avroObject) (decoder, error) {
	size, err := strconv.Atoi(fmt.Sprint(object["size"]))
	if err != nil || size < 0 {
		return nil, errors.New("a fixed has no size")
	}
	node := logicalTypeOf("fixed", object)
	node.Size = size
	return withLogicalType(node, func(d *decoding) { d.out = appendBytes(d.out, d.take(int64(size))) }), nil
}

func (c *avroCompiler) compileEnum(object avroObject) (decoder, error) {
	names, isList := object["symbols"].([]any)
	symbols := make([]decoder, len(names))
	for i, symbol := range names {
		name, isText := symbol.(string)
		text := slices.Clone(jsontext.AppendString(nil, []byte(name)))
		symbols[i] = func(d *decoding) { d.out = append(d.out, text...) }
		c.heldBytes += decoderBytes + cap(text)
		isList = isList && isText
	}
	if !isList {
		return nil, errors.New("an enum has no list of symbols")
	}
	return readUnion(symbols), nil
}

func (c *avroCompiler) compileRecord(object avroObject, namespace string) (_ decoder, err error) {
	nodes, isList := object["fields"].([]any)
	if !isList {
		return nil, errors.New("a record has no list of fields")
	}
	fields := make([]avroField, len(nodes))
	for i := range fields {
		field, _ := nodes[i].(avroObject)
		name, named := field["name"].(string)
		if !named {
			return nil, errors.New("a field has no name")
		}
		if i > 0 {
			fields[i].label = []byte(",")
		}
		fields[i].label = append(jsontext.AppendString(fields[i].label, []byte(name)), ':')
		c.heldBytes += cap(fields[i].label)
		if fields[i].read, err = c.compile(typeOfField(field), namespace); err != nil {
			return nil, err
		}
	}
	return readRecord(fields), nil
}

// typeOfField takes the parts of a type that are written into the field itself, as some libraries allow.
func typeOfField(field avroObject) any {
	kind := typeOf(field)
	if kind == "record" && field["fields"] != nil || kind == "enum" && field["symbols"] != nil || kind == "fixed" && field["size"] != nil ||
		kind == "array" && field["items"] != nil || kind == "map" && field["values"] != nil {
		return field
	}
	if field["logicalType"] == nil {
		return field["type"]
	}
	branches, isUnion := field["type"].([]any)
	if !isUnion {
		return annotate(field["type"], field)
	}
	if first := slices.IndexFunc(branches, func(branch any) bool { return typeOf(branch) != "null" }); first >= 0 {
		branches[first] = annotate(branches[first], field)
	}
	return branches
}

// annotate gives a type its field's logical type, unless it has its own.
func annotate(node any, field avroObject) any {
	object, isObject := node.(avroObject)
	if _, primitive := avroPrimitives[typeOf(node)]; !isObject && !primitive {
		return node
	} else if !isObject {
		object = avroObject{"type": node}
	}
	for _, key := range []string{"logicalType", "precision", "scale"} {
		if object[key] == nil {
			object[key] = field[key]
		}
	}
	return object
}

// logicalTypeOf leaves out a decimal whose parameters are not numbers.
func logicalTypeOf(kind string, object avroObject) *avro.SchemaNode {
	node := &avro.SchemaNode{Type: kind}
	node.LogicalType, _ = object["logicalType"].(string)
	if node.LogicalType != "decimal" {
		return node
	}
	for name, value := range map[string]*int{"precision": &node.Precision, "scale": &node.Scale} {
		if object[name] == nil {
			continue
		}
		number, _ := object[name].(json.Number)
		var err error
		if *value, err = strconv.Atoi(string(number)); err != nil {
			node.LogicalType = ""
		}
	}
	return node
}
