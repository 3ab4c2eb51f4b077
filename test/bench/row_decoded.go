package main

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"topicfs/test/bench/report"
)

//go:embed avro.py
var avroScript string

const (
	asJSONL      = "topicfs, .jsonl"
	deserializer = "confluent-kafka's deserializer"

	orderSchema = `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"},
		{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},{"name":"customer","type":"string"},
		{"name":"status","type":{"type":"enum","name":"Status","symbols":["NEW","PAID"]}},{"name":"amount","type":"double"},
		{"name":"quantity","type":"int"},{"name":"note","type":["null","string"]},{"name":"tags","type":{"type":"array","items":"string"}},
		{"name":"address","type":{"type":"record","name":"Address","fields":[{"name":"city","type":"string"},{"name":"street","type":"string"}]}}]}`
)

// decodedRow reads Avro records that confluent-kafka's serializer wrote.
func decodedRow(l *lab) error {
	const repeats = 100
	var python bytes.Buffer
	if err := l.command(&python, filepath.Join(filepath.Dir(l.kafkaScript), "tools.sh"), "install", "python"); err != nil {
		return err
	}
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"schema":%q}`, orderSchema) }))
	defer registry.Close()
	m, err := l.mountSource(l.newPath("data"), "-X", "file.delete.delay.ms=0", "-X", "schema.registry.url="+registry.URL)
	if err != nil {
		return err
	}
	defer m.discard()

	count, records := l.scaled(10_000), l.newPath("avro")
	reads := l.rate("Bulk read of Avro as .decoded", report.Times(5, deserializer), report.Times(0.2, asJSONL))
	reads.Note = "Records of about 100 bytes, with 10 fields. The first `cat`, so it includes working out the file's size. " +
		"The deserializer has its records in memory, and writes no JSON."
	deserialize := func() (float64, error) {
		var rate bytes.Buffer
		if err := l.command(&rate, strings.TrimSpace(python.String()), "-c", avroScript, orderSchema, strconv.Itoa(count), records); err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(rate.String()), 64)
	}
	if _, err := deserialize(); err != nil {
		return err
	}
	read := func(name, suffix, eachLineHas string) contender {
		return contender{name, func() error {
			t, err := m.createTopic(spec{})
			if err != nil {
				return err
			}
			t.appendTo, t.readFrom = t.appendTo+".jsonl", t.readFrom+suffix
			for i := 0; i < repeats && err == nil; i++ {
				err = t.appendFile(records)
			}
			took, readErr := t.drain(nil)
			text, checkErr := os.ReadFile(t.readFrom)
			if found := bytes.Count(text, []byte(eachLineHas)); found != repeats*count {
				checkErr = errors.Join(checkErr, fmt.Errorf("%d of %d lines have %s", found, repeats*count, eachLineHas))
			}
			if err = errors.Join(err, readErr, checkErr, t.remove()); err == nil {
				reads.Add(name, perSecond(repeats*count, took))
			}
			return err
		}}
	}
	l.interleave(l.rounds,
		read(topicfs, ".decoded", ` Evergreen Terrace"}},"value_schema_id":1}`),
		read(asJSONL, ".jsonl", `"key":null,"value`),
		contender{deserializer, func() error {
			rate, err := deserialize()
			if err == nil {
				reads.Add(deserializer, rate)
			}
			return err
		}},
	)
	return nil
}
