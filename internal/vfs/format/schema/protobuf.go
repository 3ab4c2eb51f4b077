package schema

import (
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/ast"
	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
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

func compileProtobuf(d definition) (compiled, error) {
	l := linker{texts: map[string]string{}, begun: map[string]bool{}, publicPaths: map[string]int{}}
	for _, source := range d.sources() {
		l.texts[source.name] = source.text
	}
	file, err := l.link(rootFile)
	if err != nil {
		return compiled{}, err
	}
	// A schema that is only a public import has the imported file's messages.
	for file.Messages().Len() == 0 && file.Imports().Len() == 1 && file.Imports().Get(0).IsPublic {
		file = file.Imports().Get(0).FileDescriptor
	}
	decode := func(d *decoding) { decodeProtobuf(d, file) }
	weighPayload := func(payload []byte) int {
		_, _, weight, _ := inspect(file, payload)
		return weight
	}
	return compiled{decoder: decode, weigh: weighPayload, heldBytes: l.size.bytes}, nil
}

// linker turns a schema's files into descriptors.
type linker struct {
	texts map[string]string
	begun map[string]bool
	files protoregistry.Files

	size linkedSize
	// publicPaths counts, for each file, the chains of public imports that start at it. paths is their sum over all imports.
	publicPaths map[string]int
	paths       int
}

var errNoReference = errors.New("the schema has no such reference")

func (l *linker) link(path string) (file protoreflect.FileDescriptor, err error) {
	if file, err := l.files.FindFileByPath(path); err == nil {
		return file, nil
	}
	if l.begun[path] {
		return nil, fmt.Errorf("%s imports itself", path)
	}
	l.begun[path] = true
	defer delete(l.begun, path)
	// The standard types are rendered by name, so they must be the real ones.
	if strings.HasPrefix(path, standardFiles) {
		file, err = findStandardFile(path)
	} else {
		file, err = l.build(path)
	}
	if err != nil {
		return nil, err
	}
	return file, l.files.RegisterFile(file)
}

func findStandardFile(path string) (protoreflect.FileDescriptor, error) {
	found, err := protocompile.WithStandardImports(protocompile.CompositeResolver{}).FindFileByPath(path)
	if err != nil {
		return nil, errNoReference
	}
	return found.Desc, nil
}

func (l *linker) build(path string) (protoreflect.FileDescriptor, error) {
	text, found := l.texts[path]
	if !found {
		source, err := builtIn.ReadFile("builtin/" + path)
		if err != nil {
			return nil, errNoReference
		}
		text = string(source)
	}
	file, err := l.parse(path, text)
	if err != nil {
		return nil, err
	}
	relaxFile(file)
	missing, err := l.linkImports(file)
	if err != nil {
		return nil, err
	}
	linked, err := protodesc.NewFile(file, &l.files)
	if err != nil {
		// The library varies the spaces in its errors on purpose, but this error becomes part of a record's text, which must not vary.
		err = errors.New(strings.Join(strings.Fields(err.Error()), " "))
	}
	if err != nil && len(missing) > 0 {
		return nil, fmt.Errorf("it has no reference for the import %s: %w", strings.Join(missing, " and "), err)
	}
	return linked, err
}

// linkImports leaves out those that have no reference, since they may serve only options.
func (l *linker) linkImports(file *descriptorpb.FileDescriptorProto) (missing []string, err error) {
	imports, public := file.Dependency, file.PublicDependency
	file.Dependency, file.PublicDependency = nil, nil
	seen := map[string]bool{}
	slices.Sort(public)
	for i, path := range imports {
		if seen[path] {
			continue
		}
		seen[path] = true
		if _, err := l.link(path); errors.Is(err, errNoReference) {
			missing = append(missing, path)
			continue
		} else if err != nil {
			return nil, err
		}
		l.paths += 1 + l.publicPaths[path]
		if l.paths > maxImportPaths {
			return nil, errImportPaths
		}
		if _, isPublic := slices.BinarySearch(public, int32(i)); isPublic {
			file.PublicDependency = append(file.PublicDependency, int32(len(file.Dependency)))
			l.publicPaths[file.GetName()] += 1 + l.publicPaths[path]
		}
		file.Dependency, l.size.bytes = append(file.Dependency, path), l.size.bytes+bytesPerImport
	}
	return missing, nil
}

// parse takes a file as source or as its descriptor.
func (l *linker) parse(path, text string) (*descriptorpb.FileDescriptorProto, error) {
	file := new(descriptorpb.FileDescriptorProto)
	if encoded, ok := asDescriptor(text); ok && proto.Unmarshal(encoded, file) == nil {
		file.Name = &path
		return file, l.size.addFile(file)
	}
	syntax, err := parser.Parse(path, strings.NewReader(text), reporter.NewHandler(nil))
	if err != nil {
		return nil, err
	}
	parsed, err := parser.ResultFromAST(syntax, false, reporter.NewHandler(nil))
	if err != nil {
		return nil, err
	}
	file = parsed.FileDescriptorProto()
	if err := l.size.addFile(file); err != nil {
		return nil, err
	}
	putDeclaredFirst(parsed, file.MessageType)
	_, err = options.InterpretUnlinkedOptions(parsed)
	return file, err
}

// putDeclaredFirst moves the types that the parser has made for maps and groups to the end.
// Confluent's message indexes count only the messages that the text declares.
func putDeclaredFirst(parsed parser.Result, messages []*descriptorpb.DescriptorProto) {
	rank := func(m *descriptorpb.DescriptorProto) int {
		if _, declared := parsed.MessageNode(m).(*ast.MessageNode); declared {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(messages, func(a, b *descriptorpb.DescriptorProto) int { return rank(a) - rank(b) })
	for _, m := range messages {
		putDeclaredFirst(parsed, m.NestedType)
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
		if index < 0 || index >= int64(within.Len()) || within.Get(int(index)).IsMapEntry() {
			return nil, nil, errors.New("the message indexes name no message of the schema")
		}
		message = within.Get(int(index))
		within = message.Messages()
	}
	return message, payload, nil
}
