package main

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"topicfs/test/bench/report"
)

const (
	oneThread = "topicfs, one thread"
	// duckDBQuery prints the rows that it found and the seconds that it took.
	duckDBQuery = `
import duckdb, sys, time
duckdb.sql(f"SET threads = {sys.argv[2]}")
began = time.perf_counter()
rows, _ = duckdb.execute("SELECT count(*), max(length(value)) FROM read_ndjson(?)", [sys.argv[1]]).fetchone()
print(rows, time.perf_counter() - began)`
)

// duckDBRow has two threads read one descriptor at different places.
func duckDBRow(l *lab) error {
	var python bytes.Buffer
	if err := l.command(&python, filepath.Join(filepath.Dir(l.kafkaScript), "tools.sh"), "install", "python"); err != nil {
		return err
	}
	in, err := l.dataset(shape{count: l.scaled(1_000_000), valueBytes: 100, keys: l.scaled(100_000)})
	if err != nil {
		return err
	}
	local, err := l.local()
	if err != nil {
		return err
	}
	if err := l.raceDuckDB(strings.TrimSpace(python.String()), local, "a data folder", in); err != nil || l.noPeers {
		return err
	}
	broker, err := l.kafka()
	if err != nil {
		return err
	}
	cluster, err := l.mountSource("kafka://"+broker.address, "--allow-delete", "--cache-dir", l.newPath("cache"))
	if err != nil {
		return err
	}
	return errors.Join(l.raceDuckDB(strings.TrimSpace(python.String()), cluster, "a cluster", in), cluster.stop())
}

func (l *lab) raceDuckDB(python string, m *mount, source string, in *dataset) error {
	t, err := m.createTopic(spec{partitions: 4, keyed: true})
	if err != nil {
		return err
	}
	if _, err := t.load(in); err != nil {
		return err
	}
	query := func(threads int) (time.Duration, error) {
		var out bytes.Buffer
		if err := l.command(&out, python, "-c", duckDBQuery, t.path("log.jsonl"), strconv.Itoa(threads)); err != nil {
			return 0, err
		}
		rows, seconds, _ := strings.Cut(strings.TrimSpace(out.String()), " ")
		if rows != strconv.Itoa(in.count) {
			return 0, fmt.Errorf("DuckDB found %s rows of %d", rows, in.count)
		}
		return time.ParseDuration(seconds + "s")
	}
	// The first query also fetches and measures the view.
	if _, err := query(1); err != nil {
		return err
	}
	times := l.report.New(report.Metric{
		Title: "DuckDB with two threads on a merged `log.jsonl` of " + source, Unit: report.Milliseconds,
		Targets: []report.Target{report.Within(1, oneThread)},
	})
	with := func(name string, threads int) contender {
		return contender{name, func() error {
			took, err := query(threads)
			if err == nil {
				times.Add(name, millis(took))
			}
			return err
		}}
	}
	l.interleave(l.fewRounds(), with(topicfs, 2), with(oneThread, 1))
	return t.remove()
}
