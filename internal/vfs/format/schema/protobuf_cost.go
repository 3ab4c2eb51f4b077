package schema

import (
	"encoding/base64"
	"fmt"
	"strings"
	"text/scanner"
	"unicode"

	"google.golang.org/protobuf/types/descriptorpb"
)

// The libraries take no limits, so a file is measured before they see it.

const (
	// maxSchemaDepth is twice the nesting of messages that protoc allows.
	maxSchemaDepth = 64
	// maxImportPaths bounds the chains of public imports. The linker walks each separately, which can take exponential time.
	maxImportPaths = 1 << 20

	// These are measured, and TestCompilingCostsNoMoreThanIsCharged checks that they still suffice.
	bytesPerToken, bytesPerTextByte     = 600, 6
	bytesPerComment, bytesPerLine       = 128, 24
	bytesPerDeclaration, bytesPerImport = 1000, 96
)

var (
	errDeepSchema  = fmt.Errorf("it nests more than %d deep", maxSchemaDepth)
	errImportPaths = fmt.Errorf("there are more than %d ways through its public imports", maxImportPaths)
)

// asDescriptor takes a file that is its descriptor in base64, which is how Python's serializer registers it.
func asDescriptor(text string) (encoded []byte, ok bool) {
	if strings.ContainsAny(text, " ;{") {
		return nil, false
	}
	encoded, err := base64.StdEncoding.DecodeString(text)
	return encoded, err == nil
}

// protobufPeakBytes bounds the memory that compiling a file takes.
func protobufPeakBytes(text string) (int, error) {
	if encoded, ok := asDescriptor(text); ok {
		weight, err := weigh(new(descriptorpb.FileDescriptorProto).ProtoReflect().Descriptor(), encoded, 1)
		return 3*weight + bytesPerTextByte*len(text), err
	}
	peak, depth := bytesPerTextByte*len(text)+bytesPerLine*strings.Count(text, "\n"), 0
	tokens := new(scanner.Scanner).Init(strings.NewReader(text))
	tokens.Mode = scanner.ScanIdents | scanner.ScanChars | scanner.ScanStrings | scanner.ScanComments
	// A number counts as a word, since Go's rules would split some of Protobuf's.
	tokens.IsIdentRune = func(r rune, _ int) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	tokens.Error = func(*scanner.Scanner, string) {} // Go's rules for literals are stricter, so only the parser may complain
	for token := tokens.Scan(); token != scanner.EOF; token = tokens.Scan() {
		switch token {
		case scanner.Comment:
			peak += bytesPerComment
			continue
		case '{', '[', '<', '(':
			depth++
			if depth > maxSchemaDepth {
				return 0, errDeepSchema
			}
		case '}', ']', '>', ')':
			depth = max(depth-1, 0)
		}
		peak += bytesPerToken
	}
	return peak, nil
}

// scope is the length and the depth of a full name, of which each declaration within it gets a copy.
type scope struct{ bytes, depth int }

// linkedSize adds up what a file's declarations take once they are linked. The first failure sticks.
type linkedSize struct {
	bytes int
	err   error
}

func (l *linkedSize) declare(parent scope, name string) scope {
	own := scope{parent.bytes + 1 + len(name), parent.depth + 1 + strings.Count(name, ".")}
	l.bytes += bytesPerDeclaration + own.bytes + 2*len(name)
	if own.bytes > maxNameBytes {
		l.err = errLongName
	} else if own.depth > maxSchemaDepth {
		l.err = errDeepSchema
	}
	return own
}

func (l *linkedSize) addFile(file *descriptorpb.FileDescriptorProto) error {
	l.add(l.declare(scope{}, file.GetPackage()), file.MessageType, file.EnumType)
	if l.err == nil && l.bytes > maxCompiledBytes {
		return fmt.Errorf("it would take more than %d MiB once compiled", maxCompiledBytes>>20)
	}
	return l.err
}

func (l *linkedSize) add(parent scope, messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto) {
	for _, enum := range enums {
		l.declare(parent, enum.GetName())
		for _, value := range enum.Value {
			l.declare(parent, value.GetName())
		}
	}
	for _, message := range messages {
		own := l.declare(parent, message.GetName())
		for _, field := range message.Field {
			l.declare(own, field.GetName())
			l.bytes += 2 * len(field.GetDefaultValue())
		}
		for _, oneof := range message.OneofDecl {
			l.declare(own, oneof.GetName())
		}
		l.add(own, message.NestedType, message.EnumType)
	}
}
