package schema

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// fuzzData demands one line of JSON or an error, and the same again for the same bytes, since sizes are remembered.
func fuzzData(f *testing.F, s *Schema, seeds ...string) {
	for _, seed := range seeds {
		_, err := s.AppendJSON(nil, []byte(seed))
		require.NoError(f, err, "%q", seed)
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		if text, err := s.AppendJSON(nil, payload); err == nil {
			require.True(t, json.Valid(text) && utf8.Valid(text) && !bytes.Contains(text, []byte("\n")), "%q", text)
		}
		require.Equal(t, render(s, string(payload)), render(s, string(payload)))
	})
}

func FuzzAvroData(f *testing.F) {
	s := mustCompile(f, "AVRO", `{"type":"record","name":"R","fields":[{"name":"a","type":[
		"null", "R", "string", {"type":"map","values":"R"}, {"type":"array","items":"R"}, {"type":"bytes","logicalType":"big-decimal"},
		{"type":"int","logicalType":"date"}, {"type":"long","logicalType":"timestamp-micros"}, {"type":"int","logicalType":"time-millis"},
		{"type":"bytes","logicalType":"decimal","precision":30,"scale":4}, {"type":"enum","name":"E","symbols":["A","B"]},
		{"type":"fixed","name":"D","size":12,"logicalType":"duration"}, {"type":"fixed","name":"U","size":16,"logicalType":"uuid"},
		"boolean", "float", "double", "bytes"]}]}`)
	fuzzData(f, s, longs(1, 0), longs(2, 2)+"\n\"", longs(3, 1, 1)+"k"+longs(0, 0), longs(4, -2, 2, 0, 0, 0),
		longs(5, 3, 1)+"\xfb"+longs(3), longs(6, 20_000), longs(7, -1), longs(9, 9)+"123456789", longs(12)+"0123456789abcdef")
}

func FuzzProtobufData(f *testing.F) {
	s := mustCompile(f, "PROTOBUF", `syntax = "proto2";
		import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
		import "google/protobuf/wrappers.proto"; import "google/protobuf/field_mask.proto"; import "confluent/type/decimal.proto";
		message M {
			map<string, M> by_name = 1; map<int32, E> by_number = 2; repeated sint64 packed = 3; optional group G = 4 { optional M m = 1; }
			oneof o { string s = 5; bytes b = 6; double d = 7; } optional E e = 8 [default = B]; enum E { A = 0; B = 1; }
			optional google.protobuf.Value v = 9; optional google.protobuf.Timestamp t = 10; optional google.protobuf.Duration u = 11;
			optional google.protobuf.FloatValue f = 12; optional google.protobuf.FieldMask k = 13; optional confluent.type.Decimal n = 14;
			message N { required bool x = 1; }
		}`)
	const first = "\x00"
	fuzzData(f, s, first+"\x0a\x05\x0a\x01k\x12\x00", first+"\x12\x04\x08\x01\x10\x07", first+"\x1a\x02\x01\x02", first+"\x23\x0a\x00\x24",
		first+"\x2a\x01x", first+"\x4a\x06\x32\x04\x0a\x02\x20\x01", first+"\x52\x02\x08\x01", first+"\x6a\x03\x0a\x01a",
		first+"\x72\x05\x0a\x01\x01\x18\x02", longs(2, 0, 0)+"\x08\x01")
}
