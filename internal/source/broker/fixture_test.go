package broker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

// The attributes of a batch.
const transactional, controlBatch = 0x10, 0x20

// encode makes a batch with franz-go's encoder, so that no test depends on ours.
func encode(base, producer int64, attributes int16, records ...kmsg.Record) []byte {
	b := kmsg.RecordBatch{
		FirstOffset: base, Magic: 2, Attributes: attributes, LastOffsetDelta: int32(len(records) - 1), NumRecords: int32(len(records)),
		FirstTimestamp: 1000 + base, MaxTimestamp: 1000 + base, ProducerID: producer,
	}
	for i, rec := range records {
		rec.OffsetDelta = int32(i)
		rec.Length = int32(len(rec.AppendTo(nil)) - 1)
		b.Records = rec.AppendTo(b.Records)
	}
	b.Length = int32(len(b.AppendTo(nil)) - 12)
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func values[T string | []byte](all ...T) (records []kmsg.Record) {
	for _, value := range all {
		records = append(records, kmsg.Record{Value: []byte(value)})
	}
	return records
}

func plain(base int64, texts ...string) []byte { return encode(base, -1, 0, values(texts...)...) }

func inTransaction(base, producer int64, texts ...string) []byte {
	return encode(base, producer, transactional, values(texts...)...)
}

// The types of control record that end a transaction.
const abortMarker, commitMarker = 0, 1

func control(base, producer int64, kind byte) []byte {
	return encode(base, producer, transactional|controlBatch, kmsg.Record{Key: []byte{0, 0, 0, kind}, Value: make([]byte, 6)})
}

// folder is a broker's folder that a test writes by hand.
type folder struct {
	t   *testing.T
	dir string
	log bytes.Buffer
}

func newFolder(t *testing.T) *folder {
	f := &folder{t: t, dir: t.TempDir()}
	f.put("meta.properties", []byte("version=1\ncluster.id=c\nnode.id=1\n"))
	return f
}

// put appends to a file, and makes it if need be.
func (f *folder) put(name string, content []byte) {
	path := filepath.Join(f.dir, name)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(f.t, err)
	_, err = file.Write(content)
	require.NoError(f.t, errors.Join(err, file.Close()))
}

func logName(partition string, base int64) string {
	return fmt.Sprintf("%s/%020d.log", partition, base)
}

// write appends batches to a segment.
func (f *folder) write(partition string, base int64, batches ...[]byte) {
	f.put(logName(partition, base), bytes.Join(batches, nil))
}

func (f *folder) open(overrides ...string) *Source {
	mount, _, err := settings.Parse(nil, overrides)
	require.NoError(f.t, err)
	s, err := Open(f.t.Context(), []string{f.dir}, Options{
		Settings: mount, Log: slog.New(slog.NewTextHandler(&f.log, nil)), Now: time.Now, CacheDir: f.t.TempDir(),
	})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, s.Close()) })
	return s
}

func (f *folder) topic(s *Source, name string) source.Topic {
	found, err := s.Topic(f.t.Context(), name)
	require.NoError(f.t, err)
	return found
}

// read returns OFFSET:VALUE for each record of partition 0.
func (f *folder) read(t source.Topic) string {
	start, end, err := t.Partition(0).Bounds(f.t.Context())
	require.NoError(f.t, err)
	var words []string
	for rec, err := range source.Records(f.t.Context(), t.Partition(0), start, end) {
		require.NoError(f.t, err)
		words = append(words, fmt.Sprintf("%d:%s", rec.Offset, rec.Value))
	}
	return strings.Join(words, " ")
}
