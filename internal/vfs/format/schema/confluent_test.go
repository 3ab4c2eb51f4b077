package schema

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These schemas are spelt as Kafka Connect's converters, Debezium and Java's serializer register theirs.

func TestWhatConnectRegistersAsAvro(t *testing.T) {
	connectDecimal := func(precision, scale string) string {
		return `{"type":"bytes","scale":` + scale + `,"precision":` + precision + `,"connect.version":1,"connect.parameters":{"scale":"` + scale +
			`"},"connect.name":"org.apache.kafka.connect.data.Decimal","logicalType":"decimal"}`
	}
	row := func(typ string) string {
		return `{"type":"record","name":"Row","fields":[{"name":"n","type":["null",` + typ + `],"default":null}]}`
	}
	const twoBytes = "\x02\x04\x2f\x12"
	for _, c := range []struct{ schema, payload, want string }{
		{row(connectDecimal("64", "2")), twoBytes, `{"n":120.50}`},
		{row(connectDecimal("64", "127")), twoBytes, `{"n":"LxI="}`}, // Oracle's NUMBER
		{row(connectDecimal("64", "-127")), twoBytes, `{"n":"LxI="}`},
		{row(connectDecimal("0", "0")), twoBytes, `{"n":"LxI="}`},
		{row(connectDecimal(`"many"`, "2")), twoBytes, `{"n":"LxI="}`},
		{row(`{"type":"bytes","logicalType":"decimal","scale":2}`), twoBytes, `{"n":"LxI="}`},
		{row(`{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":38}`), "\x02\x2f\x12", `{"n":"LxI="}`},
		{row(`{"type":"long","logicalType":7}`), longs(1, 5), `{"n":5}`},
		{connectDecimal("9", "2"), "\x2f\x12", `120.50`}, // a key, which has no length
		{connectDecimal("9", "0"), "\x02\x01", `513`},
		{
			`{"type":"record","name":"Envelope","namespace":"db-1.shop.stock","fields":[
			{"name":"before","type":["null",{"type":"record","name":"Value","fields":[
				{"name":"id","type":{"type":"int","connect.default":0},"default":0},
				{"name":"seen","type":[{"type":"string","connect.version":1,"connect.default":"1970-01-01T00:00:00Z","connect.name":"io.debezium.time.ZonedTimestamp"},"null"],"default":"1970-01-01T00:00:00Z"},
				{"name":"weight","type":{"type":"record","name":"VariableScaleDecimal","namespace":"io.debezium.data","fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}],"connect.doc":"Variable scaled decimal"}}],
				"connect.name":"db-1.shop.stock.Value"}],"default":null},
			{"name":"after","type":["null","Value"],"default":null},
			{"name":"transaction","type":["null",{"type":"record","name":"block","namespace":"event","fields":[{"name":"id","type":"string"}]}],"default":null},
			{"name":"op","type":"string"}],"connect.version":2}`,
			longs(0, 1, 7, 1, 1, 1) + "\x05" + longs(0, 1) + "c",
			`{"before":null,"after":{"id":7,"seen":null,"weight":{"scale":1,"value":"BQ=="}},"transaction":null,"op":"c"}`,
		},
	} {
		assert.Equal(t, c.want, render(mustCompile(t, "AVRO", c.schema), c.payload), c.schema)
	}
}

func TestWhatTheRegistryStoresAsProtobuf(t *testing.T) {
	const (
		first   = "\x00"
		text    = "\x0a\x01x"
		anEntry = "\x0a\x06\x0a\x01k\x12\x01v"
		nested  = `message Paid { string invoice = 1; } message Refunded { string reason = 1; }`
	)
	entry := func(name, key string) string {
		return `message ` + name + ` { option map_entry = true; ` + key + ` key = 1; string value = 2; }`
	}
	for _, c := range []struct{ what, schema, payload, want string }{
		{"a map from Java", `package a.b; message M { repeated .a.b.M.MyTagsEntry my_tags = 1;` + entry("MyTagsEntry", "string") + `}`, first + anEntry, `{"my_tags":{"k":"v"}}`},
		{"a map from Connect", `message ConnectDefault1 { repeated ConnectDefault2Entry tags = 1;` + entry("ConnectDefault2Entry", "string") + `}`, first + anEntry, `{"tags":{"k":"v"}}`},
		{"an entry that no map has", `message M { repeated E tags = 1;` + entry("E", "bytes") + `}`, first + anEntry, `{"tags":[{"key":"aw==","value":"v"}]}`},
		{"map<> takes no index", `message M { map<string, string> tags = 1;` + nested + `}`, longs(2, 0, 1) + text, `{"reason":"x"}`},
		{"and has none", `message M { map<string, string> tags = 1;` + nested + `}`, longs(2, 0, 2) + text, "the message indexes name no message of the schema"},
		{"a declared entry takes one", `message M { repeated TagsEntry tags = 1;` + entry("TagsEntry", "string") + nested + `}`, longs(2, 0, 1) + text, `{"invoice":"x"}`},
		{"an enum takes none", `enum E { A = 0; } message M { enum F { B = 0; }` + nested + `}`, longs(2, 0, 1) + text, `{"reason":"x"}`},
		{
			"Connect's options, without their import",
			`import "confluent/type/decimal.proto"; option (confluent.file_meta).doc = "d";
			message M { confluent.type.Decimal price = 1 [(confluent.field_meta) = { params: [{ value: "2", key: "scale" }] }]; }`,
			first + "\x0a\x06\x0a\x02\x2f\x12\x18\x02", `{"price":120.50}`,
		},
		{
			"options and services of files that are not there",
			`import "validate/validate.proto"; option no_such = 1; message M { option (x).y = true; string a = 1 [(validate.rules).string.min_len = 1, packed = true]; }
			service S { rpc Get (Missing) returns (M); } extend google.protobuf.FieldOptions { string tag = 5000; }`,
			first + text, `{"a":"x"}`,
		},
		{"a shared symbol", `message M { A a = 1; B b = 2; } enum A { UNKNOWN = 0; on = 1; ON = 2; } enum B { UNKNOWN = 0; }`, first + "\x08\x01", `{"a":"on","b":"UNKNOWN"}`},
		{"an alias without its option", `message M { A a = 1; } enum A { NO = 0; OFF = 0; }`, first, `{"a":"NO"}`},
		{"a normalized enum", `message M { A a = 1; A b = 2; } enum A { BAD = -1; NONE = 0; }`, first + "\x10\xff\xff\xff\xff\x0f", `{"a":"NONE","b":"BAD"}`},
		{"one JSON name", `message M { string user_id = 1; string userId = 2 [json_name = "user_id"]; reserved "userId"; }`, first + text, `{"user_id":"x","userId":""}`},
		{"a phone number", `import "google/type/phone_number.proto"; message M { google.type.PhoneNumber p = 1; }`, first + "\x0a\x03" + text, `{"p":{"e164_number":"x","extension":""}}`},
		{"a standard enum", `import "google/protobuf/struct.proto"; message M { google.protobuf.NullValue n = 1; }`, first, `{"n":"NULL_VALUE"}`},
		{"only a public import", `import public "other.proto";`, first + text, `{"theirs":"x"}`},
	} {
		other := namedText{"other.proto", `syntax = "proto3"; package other; message O { string theirs = 1; }`}
		assert.Equal(t, c.want, render(mustCompile(t, "PROTOBUF", `syntax = "proto3"; `+c.schema, other), c.payload), c.what)
	}

	old := `message M { optional group G = 1 {} optional E e = 2 [default = B]; enum E { A = 1; B = 2; } message N { optional string s = 1 [default = "d"]; } }`
	assert.Equal(t, `{"g":null,"e":"B"}`, render(mustCompile(t, "PROTOBUF", old), first))
	assert.Equal(t, `{"s":"d"}`, render(mustCompile(t, "PROTOBUF", old), longs(2, 0, 0)))
	const edition = `edition = "2023"; option features.field_presence = IMPLICIT; message M { int32 a = 1; int32 b = 2 [features.field_presence = EXPLICIT]; }`
	assert.Equal(t, `{"a":0,"b":null}`, render(mustCompile(t, "PROTOBUF", edition), first))

	for schema, cause := range map[string]string{
		`import "gone.proto"; message M { optional Gone g = 1; }`: "no reference for the import gone.proto",
		`import "loop.proto";`: "loop.proto imports itself",
	} {
		_, err := definition{"PROTOBUF", schema, []namedText{{"loop.proto", `import "loop.proto";`}}}.compile()
		assert.ErrorContains(t, err, cause)
	}
}

// The registry looks in other contexts only for a subject, and a reference lies in the context of what has it.
func TestASchemaIsFoundInItsSubjectsContext(t *testing.T) {
	record := func(name, field, typ string) string {
		return fmt.Sprintf(`{"type":"record","name":%q,"fields":[{"name":%q,"type":%q}]}`, name, field, typ)
	}
	answers := map[string]registered{
		"/schemas/ids/7?subject=orders-value": {Subject: ":.linked:orders-value", Schema: record("Order", "total", "Money"), References: []reference{{"Money", "money", 1}}},
		"/subjects/:.linked:money/versions/1": {Schema: record("Money", "cents", "long")},
		"/subjects/money/versions/1":          {Schema: record("Money", "wrong", "long")},
		"/schemas/ids/7?subject=orders-key":   {Schema: record("Key", "id", "long")},
		"/schemas/ids/7":                      {Schema: record("User", "age", "long")},
	}
	r, warnings := NewRegistry(map[string]string{
		"bearer.auth.token": "t", "bearer.auth.logical.cluster": "lsrc-1", "bearer.auth.identity.pool.id": "pool-1",
		"schema.registry.url": serve(t, func(w http.ResponseWriter, request *http.Request) {
			answer, found := answers[strings.TrimSuffix(request.URL.RequestURI(), "?deleted=true")]
			switch {
			case request.Header.Get("target-sr-cluster") != "lsrc-1" || request.Header.Get("Confluent-Identity-Pool-Id") != "pool-1":
				w.WriteHeader(http.StatusUnauthorized)
			case found:
				assert.NoError(t, json.NewEncoder(w).Encode(answer))
			default:
				http.Error(w, `{"error_code":40403}`, http.StatusNotFound)
			}
		}),
	})
	require.Empty(t, warnings)
	for range 2 {
		for subject, want := range map[Subject]string{
			{Topic: "orders"}: `{"total":{"cents":1}}`, {Topic: "orders", Key: true}: `{"id":1}`, {Topic: "a-copy"}: `{"age":1}`, {Topic: "another"}: `{"age":1}`,
		} {
			s, payload, err := r.Unframe(t.Context(), subject, []byte("\x00\x00\x00\x00\x07\x02"), nil)
			require.NoError(t, err)
			assert.Equal(t, want, render(s, string(payload)), subject)
		}
	}
	assert.Len(t, r.compiled, 3, "topics share what they have in common")
}
