package schema

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io/fs"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"pgregory.net/rapid"
)

func mustCompile(t testing.TB, kind, text string, references ...namedText) *Schema {
	c, err := definition{kind, text, references}.compile()
	require.NoError(t, err, text)
	return &Schema{compiled: c}
}

// render returns the JSON, or else the error's text.
func render(s *Schema, payload string) string {
	text, err := s.AppendJSON([]byte("{"), []byte(payload))
	if err != nil {
		return err.Error()
	}
	return string(text[1:])
}

func longs(values ...int64) string {
	var b []byte
	for _, v := range values {
		b = binary.AppendVarint(b, v)
	}
	return string(b)
}

const linkedList = `{"type":"record","name":"List","fields":[{"name":"next","type":["null","List"]}]}`

// These are what Python's serializer cannot or does not write.
func TestAvro(t *testing.T) {
	for _, c := range []struct{ schema, payload, want string }{
		{`{"type":"array","items":"int"}`, longs(-2, 2, 1, 2, 1, 3, 0), `[1,2,3]`},
		{`{"type":"long","logicalType":"timestamp-millis"}`, longs(math.MaxInt64), `9223372036854775807`},
		{`{"type":"long","logicalType":"timestamp-nanos"}`, longs(-1), `"1969-12-31T23:59:59.999999999Z"`},
		{`{"type":"int","logicalType":"time-millis"}`, longs(-1), `-1`},
		{`{"type":"string","logicalType":"date"}`, longs(1) + "a", `"a"`},
		{`{"type":"bytes","logicalType":"big-decimal"}`, longs(1) + "\xfb" + longs(3), `-0.005`},
		{`{"type":"fixed","name":"D","size":12,"logicalType":"duration"}`, "\x01\x00\x00\x00\x02\x00\x00\x00\x03\x00\x00\x00", `{"months":1,"days":2,"milliseconds":3}`},
		{`{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`, "0123456789abcdef", `"30313233-3435-3637-3839-616263646566"`},
		{`{"type":"record","name":"R","fields":[{"name":"a","type":["null","int"],"logicalType":"date"}]}`, longs(1, 1), `{"a":"1970-01-02"}`},
		{`{"type":"record","name":"R","fields":[{"name":"a","type":"enum","symbols":["A","B"]}]}`, longs(1), `{"a":"B"}`},
		{`"float"`, "\xcd\xcc\xcc\x3d", `0.1`},
		{`{"type":"record","name":"a-b","fields":[{"name":"default","type":["string","null"],"default":7}]}`, longs(1), `{"default":null}`},

		{`"int"`, longs(1 << 31), errMismatch.Error()},
		{`"int"`, longs(1, 2), errLeftOver.Error()},
		{`"string"`, longs(1) + "\xff", errNotText.Error()},
		{`"string"`, longs(math.MaxInt64), errCutShort.Error()},
		{`{"type":"array","items":"null"}`, longs(math.MinInt64, 0), errTooLarge.Error()},
		{`{"type":"bytes","logicalType":"decimal","precision":5}`, strings.Repeat("1", 1001), errHugeDecimal.Error()},
		{linkedList, strings.Repeat(longs(1), maxDepth-1) + longs(0), strings.Repeat(`{"next":`, maxDepth) + "null" + strings.Repeat("}", maxDepth)},
		{linkedList, strings.Repeat(longs(1), 1<<20), errTooDeep.Error()},
	} {
		assert.Equal(t, c.want, render(mustCompile(t, "AVRO", c.schema), c.payload), c.schema)
	}
}

// A registry gives Protobuf as source, where Python's serializer registers a descriptor.
const protoSource = `syntax = "proto3"; package shop;
	import "kind.proto"; import "confluent/meta.proto"; import "google/type/date.proto"; import "google/protobuf/timestamp.proto";
	message Node { repeated Node nodes = 1; optional int64 big_id = 2 [(confluent.field_meta) = {tags: ["PII"]}]; Kind kind = 3; }
	message Dated { google.type.Date day = 1; google.protobuf.Timestamp at = 2; map<string, Dated> more = 3; }`

var protoReference = namedText{"kind.proto", `syntax = "proto3"; package shop; enum Kind { PLAIN = 0; }`}

func TestProtobuf(t *testing.T) {
	var deep []byte
	for range 1000 {
		deep = protowire.AppendBytes([]byte("\x0a"), deep)
	}
	s := mustCompile(t, "PROTOBUF", protoSource, protoReference)
	for _, c := range []struct{ payload, want string }{
		{"\x00\x10\x07\x18\x05\x78\x01", `{"nodes":[],"big_id":7,"kind":5}`},
		{longs(1, 1) + "\x0a\x02\x10\x0c", `{"day":{"year":0,"month":12,"day":0},"at":null,"more":{}}`},
		{longs(1, 1) + "\x12\x07\x08\xff\xff\xff\xff\xff\x7f", "a google.protobuf.Timestamp is not valid"},
		{longs(1, 2), "the message indexes name no message of the schema"},
		{"\x00\x0a\x05", errMismatch.Error()},
		{longs(1, 1) + "\x1a\x05\x0a\x01k\x08\x01", errMismatch.Error()}, // a map's key, given again as a number
		{"\x00" + string(deep), errTooDeep.Error()},
		{"\x00" + strings.Repeat("\x0a\x00", 500_000), errTooLarge.Error()},
	} {
		assert.Equal(t, c.want, render(s, c.payload))
	}
	old := mustCompile(t, "PROTOBUF", `syntax = "proto2"; message M { required int32 a = 1; optional int32 b = 2 [default = 4]; optional group G = 3 { optional bool c = 4; } }`)
	assert.Equal(t, `{"a":null,"b":4,"g":{"c":true}}`, render(old, "\x00\x1b\x20\x01\x1c"))
}

func TestEveryBuiltInFileCompiles(t *testing.T) {
	var imports strings.Builder
	require.NoError(t, fs.WalkDir(builtIn, "builtin", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".proto") {
			imports.WriteString(`import "` + strings.TrimPrefix(path, "builtin/") + `";`)
		}
		return err
	}))
	mustCompile(t, "PROTOBUF", `syntax = "proto3";`+imports.String()+"message M { google.type.LatLng at = 1; }")
}

func TestJSON(t *testing.T) {
	s := mustCompile(t, "JSON", "{}")
	assert.Equal(t, `{"a":[18446744073709551615,"[\"["]}`, render(s, "{\n\"a\": [18446744073709551615, \"[\\\"[\"]}\n"))
	assert.Equal(t, "the data is not JSON", render(s, `{"a":1}{`))
	assert.Equal(t, errTooDeep.Error(), render(s, strings.Repeat("[", 200)+strings.Repeat("]", 200)))
}

func TestAnyBytesGiveOneLineOfJSONOrAnError(t *testing.T) {
	schemas := []*Schema{
		mustCompile(t, "PROTOBUF", protoSource, protoReference),
		mustCompile(t, "AVRO", `{"type":"record","name":"R","fields":[{"name":"a","type":["null","R","string","boolean",
			{"type":"map","values":"R"},{"type":"array","items":"R"},{"type":"bytes","logicalType":"big-decimal"},{"type":"int","logicalType":"date"}]}]}`),
	}
	rapid.Check(t, func(t *rapid.T) {
		payload := rapid.SliceOfN(rapid.OneOf(rapid.ByteRange(0, 26), rapid.Byte()), 0, 12).Draw(t, "payload")
		for _, s := range schemas {
			for end := range len(payload) + 1 {
				if text, err := s.AppendJSON(nil, payload[:end]); err == nil {
					require.True(t, json.Valid(text) && !bytes.Contains(text, []byte("\n")), "%s", text)
				}
			}
		}
	})
}
