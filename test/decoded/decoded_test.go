// Package decoded compares .decoded with the serializers and deserializers of PyPI's confluent-kafka.
package decoded

import (
	"encoding/json"
	"math/big"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
	"topicfs/test/internal/kafka"
)

// fixture has a registry, a client's file for it in $F, and the records that serialize.py wrote.
type fixture struct {
	*harness.Box
	url string
}

func newFixture(t *testing.T) *fixture {
	harness.Need(t, "fuse", "jq", "openssl")
	python, f := harness.Python(t), &fixture{Box: harness.New(t)}
	f.Sh(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=registry \
		-addext subjectAltName=IP:127.0.0.1 -keyout registry.key -out registry.crt 2>/dev/null; cat registry.{key,crt} > registry.pem`)
	script := f.Start(`exec "$1" -B "$2"`, python, filepath.Join(harness.Root(), "test", "decoded", "testdata", "serialize.py"))
	harness.Eventually(t, "the registry's URL", func() bool { return strings.HasSuffix(script.Stdout(), "\n") || !script.Running() })
	require.True(t, script.Running(), script.Stderr())
	f.url = strings.TrimSpace(script.Stdout())
	f.WriteFile("client.properties", "schema.registry.url="+f.url+"\nschema.registry.ssl.truststore.location="+f.Path("registry.crt")+
		"\nbasic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=reader:registry-secret\n")
	f.Env = append(f.Env, "F="+f.Path("client.properties"))
	return f
}

func (f *fixture) mount(source, dir string, flags ...string) *harness.Mount {
	return f.Mount(source, dir, append(flags, "-F", f.Path("client.properties"))...)
}

// exact is a number as a fraction, so that 1.50 equals 1.5 and nothing is rounded.
type exact string

func normalize(value any) any {
	switch value := value.(type) {
	case json.Number:
		number, _ := new(big.Rat).SetString(string(value))
		return exact(number.String())
	case []any:
		for i := range value {
			value[i] = normalize(value[i])
		}
	case map[string]any:
		if digits, ok := value["decimal"].(string); ok { // Python's json cannot write a Decimal as a number
			return normalize(json.Number(digits))
		}
		for key := range value {
			value[key] = normalize(value[key])
		}
	}
	return value
}

func (f *fixture) assertDeserialized(t *testing.T, text string) {
	t.Helper()
	parse := func(line string) (fields map[string]any) {
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.UseNumber()
		require.NoError(t, decoder.Decode(&fields), line)
		return normalize(fields).(map[string]any)
	}
	want, got := strings.SplitAfter(f.ReadFile("expected.jsonl"), "\n"), strings.SplitAfter(text, "\n")
	require.Greater(t, len(want), 400)
	require.Equal(t, len(want), len(got))
	for i := range len(want) - 1 {
		fields := parse(got[i])
		require.Nil(t, fields["error"])
		require.Equal(t, parse(want[i]), map[string]any{"key": fields["key"], "value": fields["value"]}, "record %d", i)
		require.NotContains(t, []any{fields["key_schema_id"], fields["value_schema_id"]}, nil)
	}
}

func TestDecoded(t *testing.T) {
	f := newFixture(t)
	m := f.mount("data", "mnt")
	f.Sh(`mkdir mnt/t; cat records.jsonl >> mnt/t/append.jsonl`)
	refused := func(t *testing.T, script, says string) {
		t.Helper()
		result := f.Try(script)
		assert.NotZero(t, result.Code, script)
		assert.Empty(t, result.Stdout, script)
		assert.Contains(t, result.Stderr, says, script)
		assert.NotContains(t, result.Stderr, "-secret", script)
	}

	t.Run("a registry that is away leaves no size behind", func(t *testing.T) {
		f.Sh(`touch away`)
		refused(t, `cat mnt/t/log.decoded`, "timed out")
		refused(t, `head -n1 mnt/t/log.decoded.follow`, "timed out")
		assert.Contains(t, f.ReadFile("mnt/.topicfs/errors"), f.url)
		f.Sh(`rm away requests.log; cat mnt/t/log.decoded > all; test $(stat -c %s mnt/t/log.decoded) = $(wc -c < all)`)
	})
	t.Run("values are what the deserializers give", func(t *testing.T) {
		f.assertDeserialized(t, f.ReadFile("all"))
		assert.Empty(t, f.Sh(`sort requests.log | uniq -d`), "each schema is fetched once")
		assert.Contains(t, f.ReadFile("requests.log"), "?subject=t-value")
		assert.NotContains(t, m.Log()+f.Sh(`cat mnt/.topicfs/{config,errors}`), "-secret")
	})
	t.Run("every view", func(t *testing.T) {
		f.Sh(`touch away; trap 'rm away' EXIT
			cmp all mnt/t/0/parts/00000000000000000000.decoded
			cmp all mnt/t/time/1h.decoded
			cmp <(tail -n 7 all) mnt/t/offset/-7.decoded
			cmp <(sed -n 301p all) mnt/t/0/offset/300.decoded
			cmp <(tac all) <(tac mnt/t/log.decoded)
			cmp <(head -n 400 all) <(head -n 400 mnt/t/log.decoded.follow)`)
		f.Sh(`topicfs cat -F $F data t/log.decoded | cmp all`)
	})
	t.Run("groups", func(t *testing.T) {
		assert.Equal(t, "0\n", f.Sh(`mkdir mnt/t/groups/{g,h}; cd mnt/t/groups/g; head -n 250 pending.decoded > commit; cd - >/dev/null
			topicfs consume --format decoded --max-records 100 mnt/t/groups/g -- cmp <(sed -n 251,350p all)
			topicfs consume --format decoded mnt/t/groups/g -- cmp <(sed 1,350d all)
			wc -c < mnt/t/groups/g/pending.decoded`))
	})
	t.Run("an open file outlives a reload", func(t *testing.T) {
		f.Sh(`{ head -c 1000; topicfs reload mnt >&2; cat; } < mnt/t/log.decoded | cmp all`)
	})
	t.Run("what is not decoded keeps its bytes", func(t *testing.T) {
		f.Sh(`mkdir mnt/odd; printf '%s\n' '{"key_base64":"AAAAAAAAACo=","value":"text"}' '{"value":null}' \
			'{"value_base64":"AAAAA+f/"}' '{"value_base64":"AAAAAAP/"}' >> mnt/odd/append.jsonl
			cmp <(head -n 2 mnt/odd/log.jsonl) <(head -n 2 mnt/odd/log.decoded)
			cmp <(jq -c . mnt/odd/log.jsonl) <(jq -c 'del(.error)' mnt/odd/log.decoded)`)
		assert.Equal(t, "value: schema 999: the registry does not have it\nvalue: schema 3: the data ends too soon\n",
			f.Sh(`jq -r '.error // empty' mnt/odd/log.decoded`))
	})
	t.Run("refusals", func(t *testing.T) {
		refused(t, `topicfs cat data t/log.decoded`, "schema.registry.url")
		refused(t, `topicfs cat -F $F -X basic.auth.user.info=reader:wrong-secret data t/log.decoded`, "answered 401")
		refused(t, `topicfs cat -F $F -X schema.registry.ssl.truststore.location= data t/log.decoded`, "unknown authority")
		refused(t, `topicfs cat -F $F -X schema.registry.url=`+f.url+`/wrong data t/log.decoded`, "not as a schema registry does")
		refused(t, `head -n 1 all | topicfs append --create other t/append.jsonl`, "decoded with a schema")
		refused(t, `head -n 1 all > mnt/t/append.decoded`, "Permission denied")
	})
	t.Run("sizes are not stored", func(t *testing.T) {
		f.Sh(`echo roll > mnt/t/ctl; cat mnt/t/log.{jsonl,decoded} > /dev/null`)
		m.Stop()
		indexes := f.Sh(`ls data/t-0/topicfs`)
		assert.Contains(t, indexes, "jsonl")
		assert.NotContains(t, indexes, "decoded")
	})
	t.Run("a cluster and its folder", func(t *testing.T) {
		cluster := kafka.Start(t, kafka.Options{})
		f.mount(cluster.Source(), "cluster", "--cache-dir", f.Path("cache"))
		f.assertDeserialized(t, f.Sh(`mkdir cluster/t; cat records.jsonl >> cluster/t/append.jsonl; tee from-cluster < cluster/t/log.decoded`))
		f.Sh(`topicfs cat -F $F "$1" t/log.decoded | cmp from-cluster`, cluster.DataDir(1))
	})
}
