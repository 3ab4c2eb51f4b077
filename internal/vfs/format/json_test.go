package format

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/enginetest"
)

func withHeaders(rec batch.Record, pairs ...[]byte) batch.Record {
	for i := 0; i < len(pairs); i += 2 {
		rec.Headers.Add(pairs[i], pairs[i+1])
	}
	return rec
}

func TestRendering(t *testing.T) {
	k, v := []byte("k"), []byte("v")
	for _, c := range []struct {
		rec             batch.Record
		lines, kv, json string
	}{
		{withHeaders(batch.Record{Key: k, Value: v}, []byte("h"), []byte("x")), "v\n", "k\tv\n",
			`"key":"k","value":"v","headers":[{"key":"h","value":"x"}]`},
		{batch.Record{Key: k}, "\n", "k\n", `"key":"k","value":null`},
		{batch.Record{Value: []byte{}}, "\n", "\t\n", `"key":null,"value":""`},
		{batch.Record{Value: []byte("é\"\\\r\x01<")}, "é\"\\\r\x01<\n", "\té\"\\\r\x01<\n", `"key":null,"value":"é\"\\\r\u0001<"`},
		{withHeaders(batch.Record{Key: []byte("\xff"), Value: []byte("\xff\xfe")}, []byte("\xff"), nil), "\xff\xfe\n", "\xff\t\xff\xfe\n",
			`"key_base64":"/w==","value_base64":"//4=","headers":[{"key_base64":"/w==","value":null}]`},
	} {
		c.rec.Offset, c.rec.Timestamp = 42, 1766656800000
		assert.Equal(t, c.lines, string(render(Lines)(nil, &c.rec, 3)))
		assert.Equal(t, c.kv, string(render(KV)(nil, &c.rec, 3)))
		assert.Equal(t, `{"partition":3,"offset":42,"timestamp":1766656800000,`+c.json+"}\n", string(render(JSONL)(nil, &c.rec, 3)))
		assert.Equal(t, string(c.rec.Value), string(render(Raw)(nil, &c.rec, 3)))
	}
}

func TestSuffixesPickFormats(t *testing.T) {
	for _, f := range []Format{Lines, KV, JSONL, Raw, Long} {
		rest, found := CutSuffix("log" + f.Suffix())
		assert.Equal(t, "log", rest)
		assert.Equal(t, f, found)
	}
}

func TestEveryRecordIsMeasuredExactlyAndSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rec := enginetest.Record().Draw(t, "record")
		rec.Offset = rapid.Int64Range(0, math.MaxInt64).Draw(t, "offset")
		rec.Timestamp = rapid.Int64().Draw(t, "timestamp")
		partition := rapid.IntRange(0, 20_000).Draw(t, "partition")
		for _, f := range []Format{Lines, KV, JSONL, Raw, NewLong("web"), NamingTopic(JSONL, strings.Repeat("t", 249))} {
			require.Len(t, render(f)(nil, &rec, partition), int(f.Measure(partition).Size(&rec)))
			require.False(t, f.Bound().Fits(&rec, int(f.Measure(partition).Size(&rec))-1), "the bound of %q is too low", f.Suffix())
		}
		line := render(JSONL)(nil, &rec, partition)
		require.True(t, json.Valid(line) && utf8.Valid(line))
		var back batch.Record
		require.NoError(t, parse(line, &back))
		require.Equal(t, enginetest.Clone(&rec), enginetest.Clone(&back))
	})
}

// goodLines maps a line to the fields of its record, from the timestamp on.
func goodLines() map[string]string {
	deep := strings.Repeat("[", maxNesting) + strings.Repeat("]", maxNesting)
	return map[string]string{
		`{"value":"v"}`:                               `-1,"key":null,"value":"v"`,
		` { "value" : null , "key" : "" } `:           `-1,"key":"","value":null`,
		`{"value":"null","key":12.50}`:                `-1,"key":"12.50","value":"null"`,
		`{"value":{"a": [1, "\ud800"]}}`:              `-1,"key":null,"value":"{\"a\": [1, \"\\ud800\"]}"`,
		`{"value":` + deep + `}`:                      `-1,"key":null,"value":"` + deep + `"`,
		`{"v\u0061lue":"\ud83d\ude00\/\u00e9\ufffd"}`: `-1,"key":null,"value":"😀/é` + "\ufffd" + `"`,
		`{"value":null,"value_base64":"YQ=="}`:        `-1,"key":null,"value":"a"`,
		`{"value_base64":"","key_base64":"YQ"}`:       `-1,"key":"a","value":""`,
		`{"value":true,"timestamp":1.7e12}`:           `1700000000000,"key":null,"value":"true"`,

		`{"value":1,"timestamp":"1970-01-01 05:30:01.5+05:30"}`:                            `1500,"key":null,"value":"1"`,
		`{"value":1,"ts":"1970-01-01t00:00:00-0100"}`:                                      `3600000,"key":null,"value":"1"`,
		`{"value":1,"timestamp":null,"headers":null,"partition":null,"value_base64":null}`: `-1,"key":null,"value":"1"`,
		`{"value":1,"headers":[{"key":"h","value":2},{"key":"h"}]}`:                        `-1,"key":null,"value":"1","headers":[{"key":"h","value":"2"},{"key":"h","value":null}]`,

		`{"topic":"t","partition":7,"tstype":"create","ts":5,"broker":1,"headers":["a","b","c",null],"key":null,"payload":"` + "\xff" + `"}`: `5,"key":null,"value_base64":"/w==","headers":[{"key":"a","value":"b"},{"key":"c","value":null}]`,
	}
}

func TestGoodJSONLines(t *testing.T) {
	for line, want := range goodLines() {
		var rec batch.Record
		require.NoError(t, parse([]byte(line), &rec), line)
		assert.Equal(t, `{"partition":0,"offset":0,"timestamp":`+want+"}\n", string(render(JSONL)(nil, &rec, 0)), line)
	}
}

func TestOnlyALineWithoutAnOffsetChoosesItsPartition(t *testing.T) {
	for line, want := range map[string]int{
		`{"value":1}`:                             engine.AllPartitions,
		`{"value":1,"partition":2}`:               2,
		`{"value":1,"partition":2,"offset":null}`: 2,
		`{"offset":0,"value":1,"partition":2}`:    engine.AllPartitions,
	} {
		chosen, err := new(Decoder).Parse([]byte(line), new(batch.Record))
		require.NoError(t, err, line)
		assert.Equal(t, want, chosen, line)
	}
}

// badLines maps a line to words of its refusal.
func badLines() map[string]string {
	return map[string]string{
		`{`:                                "jq -c",
		`  "value": "secret",`:             "jq -c",
		`{"value":"secret`:                 "torn",
		`[{"value":"secret"}]`:             "jq -c '.[]'",
		`{"value":1}{"value":"secret"}`:    "more follows",
		`{"value":"secret",}`:              "byte 19: a trailing comma",
		`{"value":[1,-Infinity]}`:          "NaN or Infinity",
		`// secret`:                        "comment",
		"{\"value\":1}\r{\"value\":2}":     "CR alone",
		`{'value':'secret'}`:               "double quotes",
		`{"value":secret}`:                 "a value",
		`{"value":01}`:                     "a comma",
		`{"value":"secret\x"}`:             "escapes",
		"{\"value\":\"secret\t\"}":         "control characters",
		`{"value":"secret\ud800"}`:         "surrogate",
		`{"value":"secret\udc00\ud800"}`:   "surrogate",
		`{"key":"secret"}`:                 "no value",
		`{"value_base64":null}`:            "no value",
		`{"value":1,"value":"secret"}`:     "twice",
		`{"value":1,"payload":"secret"}`:   "only one",
		`{"value":1,"ts":1,"timestamp":1}`: "only one",
		`{"value_base64":"secret!"}`:       "base64",
		`{"vaule":"secret"}`:               `"vaule"`,
		`{"value":1,"secret@x":1}`:         "number 2",
		`{"value":1,"partition":-1}`:       "no partition",
		`{"value":1,"partition":"secret"}`: "whole number",
		`{"value":1,"timestamp":1.5}`:      "milliseconds",
		`{"value":1,"timestamp":"secret"}`: "RFC 3339",

		`{"value":1,"timestamp":"1969-12-31T23:59:59.999Z"}`:            "before 1970",
		`{"value":1,"headers":"secret"}`:                                "not a list or an object",
		`{"value":1,"headers":{"a":["secret"]}}`:                        "one header or several",
		`{"value":1,"headers":{"key":"a","value":"secret"}}`:            "one header or two",
		`{"payload":1,"headers":[{"Key":"dHJhY2U=","Value":"secret"}]}`: "text or base64",
		`{"Value":"secret","valueSchemaId":3}`:                          "decoded with a schema",
		`{"Value":"secret","value":1}`:                                  "given twice",
		`{"value":1,"headers":["secret"]}`:                              "header's value",
		`{"value":1,"headers":[{"value":"secret"}]}`:                    "no key",
		`{"value":1,"headers":[{"key":"secret","ts":1}]}`:               "header has an unknown field",

		`{"value":` + strings.Repeat("[", maxNesting+1):                                 strconv.Itoa(maxNesting),
		`{"value":1,"headers":[` + strings.Repeat(`"a","b",`, MaxHeaders) + `"a","b"]}`: strconv.Itoa(MaxHeaders),
	}
}

func TestBadJSONLinesAreRefusedWithTheirCauseAndNoContent(t *testing.T) {
	for line, want := range badLines() {
		err := parse([]byte(line), new(batch.Record))
		require.ErrorIs(t, err, fault.Invalid, line)
		said := err.Error() + fault.RemedyOf(err)
		assert.Contains(t, said, want, line)
		assert.NotContains(t, said, "secret", line)
	}
}

func TestCommitLines(t *testing.T) {
	for line, want := range map[string]string{
		"3 41": "3 41", "3\t 41 ": "3 41",
		`{"mine":{"offset":9},"partition":3,"offset":41,"value":"x"}`: "3 41",

		"3": "", "3 -1": "", "-3 1": "", "3 4 5": "", "3 +4": "", "99999999999 1": "",
		`{"partition":3}`: "", `{"partition":3,"offset":4`: "", `{"partition":3,"offset":4,"offset":5}`: "",
	} {
		partition, offset, err := ParseCommit([]byte(line))
		if want == "" {
			assert.ErrorIs(t, err, fault.Invalid, line)
		} else if assert.NoError(t, err, line) {
			assert.Equal(t, want, fmt.Sprint(partition, offset))
		}
	}
}

func seedLines(f *testing.F) {
	for _, lines := range []map[string]string{goodLines(), badLines()} {
		for line := range lines {
			f.Add([]byte(line[:min(len(line), 300)]))
		}
	}
}

func FuzzJSONLine(f *testing.F) {
	seedLines(f)
	f.Fuzz(func(t *testing.T, line []byte) {
		line, _, _ = bytes.Cut(line, []byte("\n"))
		if _, _, err := ParseCommit(line); err != nil {
			require.ErrorIs(t, err, fault.Invalid)
		}
		var rec batch.Record
		if err := parse(line, &rec); err != nil {
			require.ErrorIs(t, err, fault.Invalid)
			return
		}
		var object map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(line, &object))
		if utf8.Valid(line) {
			require.Equal(t, libraryReading(t, object, "key", "key_base64"), rec.Key)
			require.Equal(t, libraryReading(t, object, "value", "payload", "value_base64"), rec.Value)
		}
	})
}

// libraryReading is what encoding/json makes of the first of some fields that is not null.
func libraryReading(t *testing.T, object map[string]json.RawMessage, names ...string) []byte {
	for _, name := range names {
		var text string
		switch raw := object[name]; {
		case raw == nil || string(raw) == "null":
		case json.Unmarshal(raw, &text) != nil:
			return raw
		case strings.HasSuffix(name, "_base64"):
			decoded, err := base64.RawStdEncoding.DecodeString(strings.ReplaceAll(text, "=", ""))
			require.NoError(t, err)
			return decoded
		default:
			return []byte(text)
		}
	}
	return nil
}

func FuzzJSONGrammar(f *testing.F) {
	seedLines(f)
	f.Fuzz(func(t *testing.T, text []byte) {
		text, _, _ = bytes.Cut(text[:min(len(text), maxNesting)], []byte("\n"))
		s := jsonScanner{line: text}
		s.typed()
		require.Equal(t, json.Valid(text), s.closeLine() == nil)
	})
}

// render adapts a format that never fails.
func render(f Format) func([]byte, *batch.Record, int) []byte {
	return func(dst []byte, rec *batch.Record, partition int) []byte {
		dst, err := f.Append(context.Background(), dst, rec, partition)
		if err != nil {
			panic(err)
		}
		return dst
	}
}

func parse(line []byte, rec *batch.Record) error {
	_, err := new(Decoder).Parse(line, rec)
	return err
}
