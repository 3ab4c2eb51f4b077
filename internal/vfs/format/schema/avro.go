package schema

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/twmb/avro"

	"topicfs/internal/base/jsontext"
)

// The library parses schemas. Data is read here, straight into JSON: the library would first
// build each value whole, which is several times slower and cannot be stopped at a limit.

func compileAvro(d definition) (decoder, error) {
	var cache avro.SchemaCache
	types := avroTypes{}
	var root *avro.SchemaNode
	var read avroReader
	for _, source := range append(d.references, namedText{text: d.text}) {
		parsed, err := cache.Parse(withoutReaderParts(source.text), avro.WithLaxNames(nil))
		if err != nil {
			return nil, err
		}
		root = parsed.Root()
		if read, err = types.compile(root, ""); err != nil {
			return nil, err
		}
	}
	if root.Type == "bytes" { // Confluent's serializers write these without a length
		return func(dst, payload []byte, limit int) ([]byte, error) {
			return read.decode(dst, append(binary.AppendVarint(nil, int64(len(payload))), payload...), limit)
		}, nil
	}
	return read.decode, nil
}

// withoutReaderParts drops what only a reader's schema needs. Registries hold many schemas
// with a default of the wrong type or an invalid decimal, for which the library would refuse them.
func withoutReaderParts(text string) string {
	var tree any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&tree) != nil {
		return text // for the library to say what is wrong
	}
	var prune func(node any)
	prune = func(node any) {
		switch node := node.(type) {
		case []any:
			for _, child := range node {
				prune(child)
			}
		case map[string]any:
			dropInvalidLogicalType(node)
			for key, child := range node {
				if key == "default" || key == "aliases" || key == "order" || key == "doc" {
					delete(node, key)
				} else {
					prune(child)
				}
			}
		}
	}
	prune(tree)
	pruned, _ := json.Marshal(tree) // it came from JSON
	return string(pruned)
}

// dropInvalidLogicalType leaves the underlying type, as Avro's specification asks. Kafka Connect
// gives Oracle's NUMBER a scale above its precision, for one.
func dropInvalidLogicalType(node map[string]any) {
	logical, isText := node["logicalType"].(string)
	if isText && logical != "decimal" {
		return // the library passes over the others by itself
	}
	if isText {
		probe := map[string]any{"type": "bytes", "logicalType": logical, "precision": node["precision"], "scale": node["scale"]}
		if node["type"] == "fixed" {
			probe["type"], probe["name"], probe["size"] = "fixed", "Probe", node["size"]
		}
		maps.DeleteFunc(probe, func(_ string, value any) bool { return value == nil })
		text, _ := json.Marshal(probe) // it came from JSON
		if _, err := avro.Parse(string(text)); err == nil {
			return
		}
	}
	delete(node, "logicalType")
}

// avroTypes holds the named types by their full names. A record's entry is filled in after its
// fields, which may refer to it.
type avroTypes map[string]*avroReader

func (t avroTypes) compile(node *avro.SchemaNode, namespace string) (read avroReader, err error) {
	switch node.Type {
	case "record", "error", "enum", "fixed":
		return t.define(node)
	case "array":
		read, err = t.compile(node.Items, namespace)
		return readBlocks('[', ']', read), err
	case "map":
		read, err = t.compile(node.Values, namespace)
		return readBlocks('{', '}', readEntry(read)), err
	case "union":
		branches := make([]avroReader, len(node.Branches))
		for i := range branches {
			if branches[i], err = t.compile(&node.Branches[i], namespace); err != nil {
				return nil, err
			}
		}
		return readUnion(branches), nil
	}
	if read, primitive := avroPrimitives[node.Type]; primitive {
		return withLogicalType(node, read), nil
	}
	named := cmp.Or(t[namespace+"."+node.Type], t[node.Type])
	if named == nil {
		return nil, fmt.Errorf("the type %s is not defined", node.Type)
	}
	return func(d *avroData) { (*named)(d) }, nil
}

func (t avroTypes) define(node *avro.SchemaNode) (read avroReader, err error) {
	name, namespace := node.Name, node.Namespace
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		namespace = name[:dot]
	} else if namespace != "" {
		name = namespace + "." + name
	}
	t[name] = &read
	switch node.Type {
	case "fixed":
		return withLogicalType(node, func(d *avroData) { d.out = appendBytes(d.out, d.take(int64(node.Size))) }), nil
	case "enum":
		symbols := make([]avroReader, len(node.Symbols))
		for i, symbol := range node.Symbols {
			text := jsontext.AppendString(nil, []byte(symbol))
			symbols[i] = func(d *avroData) { d.out = append(d.out, text...) }
		}
		return readUnion(symbols), nil
	}
	fields := make([]avroField, len(node.Fields))
	for i := range fields {
		if i > 0 {
			fields[i].label = []byte(",")
		}
		fields[i].label = append(jsontext.AppendString(fields[i].label, []byte(node.Fields[i].Name)), ':')
		if fields[i].read, err = t.compile(&node.Fields[i].Type, namespace); err != nil {
			return nil, err
		}
	}
	return readRecord(fields), nil
}
