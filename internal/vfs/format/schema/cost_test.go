package schema

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/budget"
)

// repeat joins n copies of a text, each with its number in place of #.
func repeat(n int, text string) string {
	if !strings.Contains(text, "#") {
		return strings.Repeat(text, n)
	}
	var all strings.Builder
	for i := range n {
		all.WriteString(strings.ReplaceAll(text, "#", fmt.Sprint(i+1)))
	}
	return all.String()
}

func protobuf(text string) definition {
	return definition{kind: "PROTOBUF", text: `syntax="proto3";` + text}
}

// layers has two files in each layer, which both import those of the layer below.
func layers(n int, how string) (d definition) {
	imports := ""
	for i := range n {
		for _, side := range "ab" {
			d.references = append(d.references, namedText{fmt.Sprintf("%c%d", side, i), imports})
		}
		imports = fmt.Sprintf(`import %s "a%d"; import %[1]s "b%[2]d";`, how, i)
	}
	d.kind, d.text = "PROTOBUF", imports+"message M{}"
	return d
}

func avroChain(n int, fields string) (d definition) {
	below := "null"
	for i := range n {
		name := fmt.Sprint("R", i)
		d.references = append(d.references, namedText{name, fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.ReplaceAll(fields, "#", below))})
		below = name
	}
	d.text = fmt.Sprintf("%q", below)
	return d
}

// shapes gives schemas of n parts, each as costly for its size as can be.
func shapes(n int) map[string]definition {
	long := strings.Repeat("x", 500)
	record := func(namespace, fields string) definition {
		return definition{text: `{"type":"record","name":"R","namespace":"` + namespace + `","fields":[` + fields + `{"name":"z","type":"int"}]}`}
	}
	return map[string]definition{
		"messages":        protobuf(repeat(n, "message M#{}")),
		"fields":          protobuf("message M{" + repeat(n, "int32 f#=10#;") + "}"),
		"optional fields": protobuf("message M{" + repeat(n, "optional M f#=10#;") + "}"),
		"a oneof":         protobuf("message M{oneof o{" + repeat(n, "M f#=10#;") + "}}"),
		"maps":            protobuf("message M{" + repeat(n, "map<int32,M> f#=10#;") + "}"),
		"symbols":         protobuf("enum E{Z=0;" + repeat(n, "S#=#;") + "}"),
		"semicolons":      protobuf(repeat(n, ";") + "message M{}"),
		"comments":        protobuf(repeat(n, "/**/")),
		"lines":           protobuf(repeat(n, "\n\n\n\n\n\n\n\n")),
		"options":         protobuf(repeat(n, "option (o#)=1;")),
		"unknown options": protobuf(repeat(n, "option o#=1;")),
		"known options":   protobuf(repeat(n, "option deprecated=true;")),
		"fields' options": protobuf("message M{" + repeat(n, "int32 f#=10#[o=1];") + "}"),
		"bad features":    protobuf("message M{" + repeat(n, "int32 f#=10#[features.o=1];") + "}"),
		"imports":         protobuf(repeat(n, `import public "i#";`)),
		"reserved":        protobuf("message M{" + repeat(n, "reserved #;") + "}"),
		"a long package":  protobuf("package " + long + ";" + repeat(n, "message M#{}")),
		"a deep package":  protobuf("package " + repeat(60, "pack_#.") + "p;message M{" + repeat(n, "M f#=10#;") + "}"),
		"a dotted name":   protobuf("option (" + repeat(n, "a.") + "a)" + repeat(n, ".a") + "=1;"),
		"strings":         protobuf("option o=" + repeat(n, `"abc"`) + ";"),
		"diamonds":        layers(n/20, ""),
		"a descriptor": {kind: "PROTOBUF", text: base64.StdEncoding.EncodeToString([]byte(func() (all string) {
			for i := range n {
				all += fmt.Sprintf("\x22\x08\x0a\x06M%05d", i)
			}
			return all
		}()))},

		"Avro's fields":   record("", repeat(n, `{"name":"f#","type":["null","int"]},`)),
		"Avro's types":    record(long, repeat(n, `{"name":"f#","type":{"type":"fixed","name":"F#","size":1}},`)),
		"Avro's symbols":  {text: `{"type":"enum","name":"E","symbols":[` + repeat(n, `"S#",`) + `"Z"]}`},
		"Avro's branches": {text: `[` + repeat(n, `"int",`) + `"int"]`},
		"Avro's nesting":  {text: repeat(n/2, `{"type":"array","items":`) + `"int"` + repeat(n/2, "}")},
		"Avro's extras":   {text: `{"type":"int","x":[` + repeat(n, `{"":0},[],`) + `0]}`},
		"Avro's chain":    avroChain(n/10, `{"name":"a","type":["null","#"]}`),
		"Avro's diamonds": avroChain(n/10, `{"name":"a","type":"#"},{"name":"b","type":"#"}`),
	}
}

// cost compiles a schema, and returns the bytes that this allocated and those that stay.
func cost(t *testing.T, d definition) (c compiled, allocated, held int) {
	var before, after runtime.MemStats
	settle := func(stats *runtime.MemStats) {
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(stats)
	}
	settle(&before)
	c, err := d.compile()
	require.NoError(t, err)
	settle(&after)
	runtime.KeepAlive(d)
	return c, int(after.TotalAlloc - before.TotalAlloc), int(after.HeapAlloc) - int(before.HeapAlloc)
}

func TestCompilingCostsNoMoreThanIsCharged(t *testing.T) {
	const slack = 128 << 10
	small := shapes(200)
	for name, d := range shapes(2000) {
		t.Run(name, func(t *testing.T) {
			peak, err := d.peakBytes()
			require.NoError(t, err)
			_, tenth, _ := cost(t, small[name])
			c, allocated, held := cost(t, d)
			assert.Less(t, allocated, 15*tenth)
			assert.Less(t, held, c.heldBytes+slack)
			assert.Less(t, allocated, 2*peak+slack, "half of it is garbage at once")
		})
	}
}

func TestWhatWouldCostTooMuchIsRefused(t *testing.T) {
	for cause, definitions := range map[error][]definition{
		errDeepSchema: {
			protobuf(repeat(100_000, "message M{") + repeat(100_000, "}")),
			protobuf("option o=" + repeat(100_000, "{a:") + "1" + repeat(100_000, "}") + ";"),
			protobuf("package " + repeat(90, "p.") + "p;"),
		},
		errCostly: {
			protobuf(repeat(300_000, "message M#{}")),
			{kind: "PROTOBUF", text: base64.StdEncoding.EncodeToString([]byte(repeat(1_000_000, "\x22\x00")))},
			{text: "[" + repeat(1_000_000, "{},") + "{}]"},
		},
		errImportPaths: {layers(100, "public")},
		errLongName: {
			protobuf("message " + repeat(100_000, "x") + "{" + repeat(1000, "message M#{}") + "}"),
			{text: `{"type":"record","name":"R","namespace":"` + repeat(100_000, "x") + `","fields":[]}`},
		},
	} {
		for _, d := range definitions {
			r, _ := NewRegistry(nil)
			c, err := r.compile(t.Context(), &d)
			require.NoError(t, err)
			assert.ErrorContains(t, c.problem, cause.Error(), "%.60s", d.text)
		}
	}
	mustCompile(t, "PROTOBUF", "/*"+repeat(100, "{")+"*/ // "+repeat(100, "{")+"\n"+`option o = "\"`+repeat(100, "{")+`";`)
}

func TestSchemasAreChargedAndCompiledAgainOnceEvicted(t *testing.T) {
	fetches := 0
	r, _ := NewRegistry(map[string]string{"schema.registry.url": serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fetches++
		assert.NoError(t, json.NewEncoder(w).Encode(registered{SchemaType: "PROTOBUF", Schema: protobuf(repeat(2000, "message M#{repeated M1 m=1;}")).text}))
	})})
	find := func(ctx context.Context) (*Schema, error) {
		s, _, err := r.Unframe(ctx, Subject{Topic: "t"}, []byte("\x00\x00\x00\x00\x07"), nil)
		return s, err
	}
	s, err := find(t.Context())
	require.NoError(t, err)
	assert.Greater(t, r.charged.Load(), int64(2<<20))

	// With no room left, a large message waits for it, and the compiled schemas make way.
	room := budget.Schemas.Room()
	budget.Schemas.Force(room)
	over, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = r.Reserve(over, nil, s, nil, []byte("\x00"+repeat(100_000, "\x0a\x00")))
	budget.Schemas.Give(room)
	require.ErrorIs(t, err, context.Canceled)
	assert.Less(t, r.charged.Load(), int64(100<<10))

	s, err = find(t.Context())
	require.NoError(t, err)
	assert.JSONEq(t, `{"m":[]}`, render(s, "\x00"))
	assert.Equal(t, 1, fetches)
}
