package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

const (
	dataDir = "srv/data"
	epochMs = 1_700_000_000_000
)

// fixture is a store on a disk, with a clock that moves only when told to.
type fixture struct {
	*Store
	t       testing.TB
	clock   atomic.Int64
	reports reports
}

// reports collects the warnings that the store logs.
type reports struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *reports) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

func (r *reports) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

func mountSettings(t testing.TB, overrides ...string) *settings.Mount {
	t.Helper()
	loaded, _, err := settings.Parse(nil, overrides)
	require.NoError(t, err)
	return loaded
}

func tryRig(t testing.TB, dir string, opts Options) (*fixture, error) {
	r := &fixture{t: t}
	r.clock.Store(epochMs)
	opts.Log = slog.New(slog.NewTextHandler(&r.reports, &slog.HandlerOptions{Level: slog.LevelWarn}))
	opts.Now = func() time.Time { return time.UnixMilli(r.clock.Load()) }
	var err error
	r.Store, err = Open(context.Background(), dir, opts)
	return r, err
}

func newFixture(t testing.TB, fsys disk.FS, overrides ...string) *fixture {
	t.Helper()
	r, err := tryRig(t, dataDir, Options{Disk: fsys, Settings: mountSettings(t, overrides...)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r *fixture) advance(d time.Duration) { r.clock.Add(d.Milliseconds()) }

// create makes a topic with settings given as key=value.
func (r *fixture) create(name string, config ...string) *topic {
	r.t.Helper()
	require.NoError(r.t, r.CreateTopic(r.t.Context(), name, source.Access{Mode: 0o755}))
	t := r.topic(name)
	for _, line := range config {
		key, value, _ := strings.Cut(line, "=")
		require.NoError(r.t, t.Configure(r.t.Context(), key, value))
	}
	return t
}

func (r *fixture) topic(name string) *topic {
	r.t.Helper()
	t, err := r.find(name)
	require.NoError(r.t, err)
	return t
}

// encode takes records written as "key=value", or as "key" for a tombstone.
func (r *fixture) encode(t *topic, records []string) *batch.Set {
	var builder batch.Builder
	s := t.Info().Settings
	builder.Reset(batch.ShapeFor(s.Compression, s.MaxMessageBytes, s.SegmentBytes), 0)
	for _, text := range records {
		rec := batch.Record{Timestamp: r.clock.Load()}
		key, value, hasValue := strings.Cut(text, "=")
		if rec.Key = []byte(key); hasValue {
			rec.Value = append([]byte{}, value...)
		}
		builder.Add(&rec)
	}
	return builder.Finish()
}

func (r *fixture) tryAppend(t *topic, number int, records ...string) source.Write {
	writes := []source.Write{{Partition: number, Batches: r.encode(t, records)}}
	t.Append(context.Background(), writes, source.AppendOptions{})
	return writes[0]
}

func (r *fixture) append(t *topic, number int, records ...string) {
	r.t.Helper()
	require.NoError(r.t, r.tryAppend(t, number, records...).Err)
}

// scanAll returns records by offset, as tryAppend takes them, up to the end or an error.
func scanAll(scanner source.Scanner, from int64) (map[int64]string, error) {
	defer scanner.Close()
	records := map[int64]string{}
	var reader batch.Reader
	var rec batch.Record
	for reader.Err() == nil {
		b, err := scanner.Next(context.Background(), source.NoEnd)
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if err != nil {
			return records, err
		}
		for reader.Reset(b); reader.Next(&rec); {
			if rec.Offset < from {
				continue
			}
			if records[rec.Offset] = string(rec.Key); rec.Value != nil {
				records[rec.Offset] = fmt.Sprintf("%s=%s", rec.Key, rec.Value)
			}
		}
	}
	return records, reader.Err()
}

func tryRead(p source.Partition) (map[int64]string, error) {
	start, _, err := p.Bounds(context.Background())
	if err != nil {
		return nil, err
	}
	scanner, err := p.Stream(context.Background(), start, nil)
	if err != nil {
		return nil, err
	}
	return scanAll(scanner, start)
}

func (r *fixture) read(t *topic, number int) map[int64]string {
	r.t.Helper()
	records, err := tryRead(t.Partition(number))
	require.NoError(r.t, err)
	return records
}

func (r *fixture) rootNames() (names []string) {
	r.t.Helper()
	entries, err := r.disk.ReadDir(r.dir)
	require.NoError(r.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, time.Minute, time.Millisecond, what)
}
