package schema

import (
	"encoding/base64"
	"fmt"
	"strings"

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
	for rest := text; len(rest) > 0; {
		switch rest[0] {
		case ' ', '\t', '\r', '\n':
			rest = rest[1:]
			continue
		case '{', '[', '<', '(':
			depth++
			if depth > maxSchemaDepth {
				return 0, errDeepSchema
			}
		case '}', ']', '>', ')':
			depth = max(depth-1, 0)
		}
		n, cost := tokenBytes(rest), bytesPerToken
		if rest[0] == '/' && n > 1 {
			cost = bytesPerComment
		}
		peak, rest = peak+cost, rest[n:]
	}
	return peak, nil
}

// tokenBytes is the length of the word, string, comment or sign that a text starts with.
func tokenBytes(text string) (n int) {
	through := func(end string) int {
		if at := strings.Index(text[2:], end); at >= 0 {
			return 2 + at + len(end)
		}
		return len(text)
	}
	switch first := text[0]; {
	case strings.HasPrefix(text, "//"):
		return through("\n")
	case strings.HasPrefix(text, "/*"):
		return through("*/")
	case first == '"' || first == '\'':
		for n = 1; n < len(text) && text[n] != first && text[n] != '\n'; n++ {
			if text[n] == '\\' {
				n++
			}
		}
		return min(n+1, len(text))
	}
	for n < len(text) && (text[n] == '_' || text[n]|0x20-'a' < 26 || text[n]-'0' < 10) {
		n++
	}
	return max(n, 1)
}

// scope is the length and the depth of a full name, of which each declaration within it gets a copy.
type scope struct{ bytes, depth int }

func (s scope) enter(name string) scope {
	return scope{s.bytes + 1 + len(name), s.depth + 1 + strings.Count(name, ".")}
}

// linkedSize adds up what a file's declarations take once they are linked. The first failure sticks.
type linkedSize struct {
	bytes int
	err   error
}

func (l *linkedSize) declare(parent scope, name string) scope {
	own := parent.enter(name)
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
