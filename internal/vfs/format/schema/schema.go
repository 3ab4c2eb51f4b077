// Package schema turns keys and values in Confluent's framing into plain JSON, with the
// Avro, Protobuf and JSON schemas of a registry.
//
// The sizes of rendered records are remembered, so the same bytes must always give the same
// text. An error is therefore one of two things. One from a Schema is lasting, and becomes
// part of the text. One from the Registry may pass, and fails the read.
package schema

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	// maxDepth is how deep a value may nest. It is within what jq reads.
	maxDepth = 120
	// A value's JSON may take expansion times its bytes plus spareBytes, up to maxJSONBytes.
	expansion, spareBytes, maxJSONBytes = 256, 256 << 10, 64 << 20
	// maxCompileBytes bounds the memory that compiling a schema with all its references takes.
	maxCompileBytes = 128 << 20
	// maxNameBytes bounds a full name, since each declaration within it gets a copy.
	maxNameBytes = 1000
)

var (
	errTooDeep  = fmt.Errorf("the data nests more than %d deep", maxDepth)
	errTooLarge = errors.New("the data expands past the limit")
	errLongName = fmt.Errorf("a full name is longer than %d bytes", maxNameBytes)
	errCostly   = fmt.Errorf("compiling it would take more than %d MiB", maxCompileBytes>>20)
	errNotText  = errors.New("a string is not UTF-8")
	errCutShort = errors.New("the data ends too soon")
	errMismatch = errors.New("the data does not match the schema")
	errLeftOver = errors.New("there are bytes left after the data")
)

// Schema is what the registry has said about an id, which may be that there is no such schema.
type Schema struct {
	ID ID

	subject Subject
	source  *definition // nil if the registry has given none
	compiled
}

// compiled is a definition, ready for use.
type compiled struct {
	decoder   decoder
	problem   error // in place of a decoder
	heldBytes int
	// weigh estimates the memory that decoding a payload takes. It is nil where that is only the JSON.
	weigh func(payload []byte) int
}

// definition is a schema's text with that of all that it refers to, each after what it needs.
type definition struct {
	kind       string
	text       string
	references []namedText
}

type namedText struct{ name, text string }

// digest tells definitions apart, so that one which many topics use is compiled and held once.
type digest [sha256.Size]byte

func (d definition) hash() digest {
	hash := sha256.New()
	for _, source := range d.sources() {
		_, _ = fmt.Fprintf(hash, "%q %q %d ", d.kind, source.name, len(source.text)) // a hash takes every write
		_, _ = io.WriteString(hash, source.text)
	}
	return digest(hash.Sum(nil))
}

// sources lists the references, and last the schema itself.
func (d definition) sources() []namedText {
	return append(slices.Clip(d.references), namedText{rootFile, d.text})
}

// peakBytes is the most memory that compile takes. An error says that it must not be called.
func (d definition) peakBytes() (peak int, err error) {
	const perSource = 16 << 10
	for _, source := range d.sources() {
		var bytes int
		switch d.kind {
		case "", "AVRO":
			bytes = avroPeakBytes(source.text)
		case "PROTOBUF":
			if bytes, err = protobufPeakBytes(source.text); err != nil {
				return 0, err
			}
		}
		peak += bytes + perSource
		if peak > maxCompileBytes {
			return 0, errCostly
		}
	}
	return peak, nil
}

func (d definition) compile() (_ compiled, err error) {
	defer func() {
		if cause := recover(); cause != nil { // a library may panic on text that anyone can register
			err = fmt.Errorf("the parser failed: %v", cause)
		}
	}()
	switch d.kind {
	case "", "AVRO":
		return compileAvro(d)
	case "PROTOBUF":
		return compileProtobuf(d)
	case "JSON":
		return compiled{decoder: func(d *decoding) { d.json(d.takeAll()) }}, nil // such a payload needs no schema
	}
	return compiled{}, fmt.Errorf("its type, %.40q, is not AVRO, PROTOBUF or JSON", d.kind)
}
