package schema

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// Confluent's registry stores schemas that protoc would refuse. Most of protoc's rules serve generated
// code and say nothing about the data, so before a file is linked it is cut down to what describes the data.

const optional, repeated = descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL, descriptorpb.FieldDescriptorProto_LABEL_REPEATED

func relaxFile(file *descriptorpb.FileDescriptorProto) {
	file.Service, file.Extension, file.SourceCodeInfo, file.WeakDependency = nil, nil, nil, nil
	file.Options = &descriptorpb.FileOptions{Features: file.GetOptions().GetFeatures()}
	proto3 := file.GetSyntax() == "proto3"
	relaxEnums(file.EnumType, proto3)
	relaxMessages(file.MessageType, proto3)
}

func relaxMessages(messages []*descriptorpb.DescriptorProto, proto3 bool) {
	for _, m := range messages {
		m.Extension, m.ExtensionRange, m.ReservedRange, m.ReservedName = nil, nil, nil, nil
		byType := map[string][]*descriptorpb.FieldDescriptorProto{}
		for _, field := range m.Field {
			relaxField(field)
			name := simpleName(field.GetTypeName())
			byType[name] = append(byType[name], field)
		}
		for _, nested := range m.NestedType {
			if nested.GetOptions().GetMapEntry() {
				fitMapEntry(nested, byType[nested.GetName()])
			}
		}
		relaxEnums(m.EnumType, proto3)
		relaxMessages(m.NestedType, proto3)
	}
}

func relaxField(field *descriptorpb.FieldDescriptorProto) {
	// Before linking, the parser cannot tell that a default names an enum's symbol.
	for _, option := range field.GetOptions().GetUninterpretedOption() {
		if name := option.Name; len(name) == 1 && !name[0].GetIsExtension() && name[0].GetNamePart() == "default" {
			field.DefaultValue = option.IdentifierValue
		}
	}
	if field.TypeName != nil && field.DefaultValue != nil {
		field.DefaultValue = new(uniqueSymbol(simpleName(field.GetTypeName()), field.GetDefaultValue()))
	}
	field.JsonName, field.Options = nil, &descriptorpb.FieldOptions{Features: field.GetOptions().GetFeatures()}
}

func simpleName(typeName string) string { return string(protoreflect.FullName(typeName).Name()) }

// fitMapEntry renames a map's entry to the name that Protobuf demands. The registry spells out the entry of every map
// that Java or Python registers, under any name. An entry that no map could have makes its field a list of entries.
func fitMapEntry(entry *descriptorpb.DescriptorProto, users []*descriptorpb.FieldDescriptorProto) {
	if len(users) != 1 || users[0].GetLabel() != repeated || !hasShapeOfEntry(entry) {
		entry.Options.MapEntry = nil
		return
	}
	var name strings.Builder
	for word := range strings.SplitSeq(users[0].GetName(), "_") {
		name.WriteString(strings.ToUpper(word[:min(len(word), 1)]) + word[min(len(word), 1):])
	}
	name.WriteString("Entry")
	entry.Name, users[0].TypeName = new(name.String()), new(name.String())
}

func hasShapeOfEntry(entry *descriptorpb.DescriptorProto) bool {
	if len(entry.Field) != 2 || len(entry.OneofDecl)+len(entry.NestedType)+len(entry.EnumType) > 0 {
		return false
	}
	for i, name := range []string{"key", "value"} {
		field := entry.Field[i]
		if field.GetName() != name || int(field.GetNumber()) != i+1 || field.GetLabel() != optional {
			return false
		}
	}
	key := entry.Field[0]
	return key.TypeName == nil && !slices.Contains([]descriptorpb.FieldDescriptorProto_Type{
		descriptorpb.FieldDescriptorProto_TYPE_BYTES, descriptorpb.FieldDescriptorProto_TYPE_FLOAT,
		descriptorpb.FieldDescriptorProto_TYPE_DOUBLE,
	}, key.GetType())
}

func relaxEnums(enums []*descriptorpb.EnumDescriptorProto, proto3 bool) {
	for _, enum := range enums {
		numbers := map[int32]bool{}
		for _, value := range enum.Value {
			value.Name, numbers[value.GetNumber()] = new(uniqueSymbol(enum.GetName(), value.GetName())), true
		}
		enum.ReservedRange, enum.ReservedName = nil, nil
		enum.Options = &descriptorpb.EnumOptions{Features: enum.GetOptions().GetFeatures(), AllowAlias: new(len(numbers) < len(enum.Value))}
		// proto3 wants 0 first, but a registry that normalizes sorts the symbols by number, and so puts negative ones before it.
		zero := slices.IndexFunc(enum.Value, func(v *descriptorpb.EnumValueDescriptorProto) bool { return v.GetNumber() == 0 })
		if proto3 && zero > 0 {
			enum.Value = slices.Concat(enum.Value[zero:zero+1], enum.Value[:zero], enum.Value[zero+1:])
		}
	}
}

// uniqueSymbol adds a suffix. For the sake of C++, Protobuf lets no two enums in a scope share a symbol.
func uniqueSymbol(enum, symbol string) string {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(enum + "." + symbol))
	return fmt.Sprintf("%s_%08x", symbol, hash.Sum32())
}

// symbolName undoes uniqueSymbol.
func symbolName(symbol protoreflect.EnumValueDescriptor) string {
	name := string(symbol.Name())
	if strings.HasPrefix(symbol.ParentFile().Path(), standardFiles) {
		return name
	}
	return name[:strings.LastIndexByte(name, '_')]
}
