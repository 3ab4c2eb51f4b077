// Package schema turns keys and values in Confluent's framing into plain JSON, with the
// Avro, Protobuf and JSON schemas of a registry.
//
// The sizes of rendered records are remembered, so the same bytes must always give the same
// text. An error is therefore one of two things. One from a Schema is lasting, and becomes
// part of the text. One from the Registry may pass, and fails the read.
package schema

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

const (
	// maxDepth is how deep a value may nest. It is within what jq reads.
	maxDepth = 120
	// A value's JSON may take expansion times its bytes plus spareBytes, up to maxJSONBytes.
	expansion, spareBytes, maxJSONBytes = 256, 256 << 10, 64 << 20
)

var (
	errTooDeep  = fmt.Errorf("the data nests more than %d deep", maxDepth)
	errTooLarge = errors.New("the data expands past the limit")
	errNotText  = errors.New("a string is not UTF-8")
)

// Schema is what the registry has said about an id, which may be that there is no such schema.
type Schema struct {
	ID ID

	subject Subject
	compiled
}

// compiled is a definition, ready for use.
type compiled struct {
	decoder decoder
	problem error // in place of a decoder
}

// decoder appends a payload's JSON. It may give up once dst is longer than limit.
type decoder func(dst, payload []byte, limit int) ([]byte, error)

// AppendJSON appends what follows the framing as JSON on one line. No error holds any of the data.
func (s *Schema) AppendJSON(dst, payload []byte) ([]byte, error) {
	if s.problem != nil {
		return nil, s.problem
	}
	limit := len(dst) + min(expansion*len(payload)+spareBytes, maxJSONBytes)
	dst, err := s.decoder(dst, payload, limit)
	if err == nil && len(dst) > limit {
		return nil, errTooLarge
	}
	return dst, err
}

// definition is a schema's text with that of all that it refers to, each after what it needs.
type definition struct {
	kind       string
	text       string
	references []namedText
}

type namedText struct{ name, text string }

// hash tells definitions apart, so that one which many topics use is compiled and held once.
func (d definition) hash() [sha256.Size]byte { return sha256.Sum256(fmt.Appendf(nil, "%q", d)) }

func (d definition) compile() (_ decoder, err error) {
	defer func() {
		if cause := recover(); cause != nil { // of a library, over text that anyone may have registered
			err = fmt.Errorf("the parser failed: %v", cause)
		}
	}()
	switch d.kind {
	case "", "AVRO":
		return compileAvro(d)
	case "PROTOBUF":
		return compileProtobuf(d)
	case "JSON":
		return appendJSONValue, nil
	}
	return nil, fmt.Errorf("its type, %.40q, is not AVRO, PROTOBUF or JSON", d.kind)
}

// appendJSONValue needs no schema, since such a payload is JSON already.
func appendJSONValue(dst, payload []byte, _ int) ([]byte, error) {
	if len(payload) > maxJSONBytes {
		return nil, errTooLarge
	}
	out := bytes.NewBuffer(dst)
	if !utf8.Valid(payload) || json.Compact(out, payload) != nil {
		return nil, errors.New("the data is not JSON")
	}
	if nestsTooDeep(payload) {
		return nil, errTooDeep
	}
	return out.Bytes(), nil
}

func nestsTooDeep(valid []byte) bool {
	depth, inString := 0, false
	for i := 0; i < len(valid) && depth <= maxDepth; i++ {
		switch c := valid[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > maxDepth
}
