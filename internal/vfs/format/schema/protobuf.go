package schema

import (
	"context"
	"embed"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io/fs"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// builtIn has the files that a schema may import without a reference, beside Protobuf's own.
//
//go:embed builtin
var builtIn embed.FS

const (
	rootFile      = "(schema).proto"
	standardFiles = "google/protobuf/"
)

func compileProtobuf(d definition) (decoder, error) {
	texts := map[string]string{rootFile: d.text}
	for _, reference := range d.references {
		// The standard types are rendered by name, so they must be the real ones.
		if !strings.HasPrefix(reference.name, standardFiles) {
			texts[reference.name] = reference.text
		}
	}
	compiler := protocompile.Compiler{
		MaxParallelism: 1, // so that a schema with several faults always gives the same one
		Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
			return findProto(texts, path)
		})),
	}
	files, err := compiler.Compile(context.Background(), rootFile)
	if err != nil {
		return nil, err
	}
	return func(dst, payload []byte, limit int) ([]byte, error) {
		message, payload, err := cutMessageIndexes(files[0], payload)
		if err != nil {
			return nil, err
		}
		return appendProtobuf(dst, message, payload, limit)
	}, nil
}

// findProto takes a file as source, or as its descriptor in base64, which is how Python's serializer registers it.
func findProto(texts map[string]string, path string) (protocompile.SearchResult, error) {
	text, found := texts[path]
	if !found {
		source, err := builtIn.ReadFile("builtin/" + path)
		if err != nil {
			return protocompile.SearchResult{}, &fs.PathError{Op: "import", Path: path, Err: errors.New("the schema has no such reference")}
		}
		text = string(source)
	}
	file := new(descriptorpb.FileDescriptorProto)
	if encoded, err := base64.StdEncoding.DecodeString(text); err == nil && proto.Unmarshal(encoded, file) == nil {
		file.Name = &path
		nameFields(file.MessageType)
		return protocompile.SearchResult{Proto: file}, nil
	}
	return protocompile.SearchResult{Source: strings.NewReader(text)}, nil
}

// nameFields fills in the JSON names, which generated code leaves out of its descriptor and the compiler needs.
func nameFields(messages []*descriptorpb.DescriptorProto) {
	for _, message := range messages {
		for _, field := range message.Field {
			field.JsonName = field.Name
		}
		nameFields(message.NestedType)
	}
}

// cutMessageIndexes reads the part of the framing that says which of a file's messages follows.
func cutMessageIndexes(file protoreflect.FileDescriptor, payload []byte) (message protoreflect.MessageDescriptor, rest []byte, err error) {
	next := func() int64 {
		v, n := binary.Varint(payload)
		if n <= 0 {
			return -1
		}
		payload = payload[n:]
		return v
	}
	count, within := next(), file.Messages()
	for range max(count, 1) {
		index := min(count, 0) // an empty list is short for the first message
		if count > 0 {
			index = next()
		}
		if index < 0 || index >= int64(within.Len()) {
			return nil, nil, errors.New("the message indexes name no message of the schema")
		}
		message = within.Get(int(index))
		within = message.Messages()
	}
	return message, payload, nil
}
