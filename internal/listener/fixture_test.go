package listener

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/metrics"
)

// patience turns a hang into a failure.
const patience, pollInterval = time.Minute, time.Millisecond

// fixture is a server in this process, on a new data folder.
type fixture struct {
	t         testing.TB
	dir       string
	config    []string
	disk      disk.FS // nil for the real one
	metrics   *metrics.Metrics
	opts      Options
	engine    *engine.Engine
	server    *Server
	address   string
	protocol  Protocol
	advertise Address

	logMu sync.Mutex
	log   strings.Builder
}

// newFixture takes settings as key=value.
func newFixture(t testing.TB, config ...string) *fixture { return newFixtureOn(t, nil, config...) }

func newFixtureOn(t testing.TB, fsys disk.FS, config ...string) *fixture {
	f := &fixture{t: t, disk: fsys, dir: t.TempDir(), config: config, address: "127.0.0.1:0", protocol: Plaintext}
	own := ownUser()
	f.opts = Options{Root: engine.Access{UID: own.uid, GID: own.gids[0], Mode: 0o755}, Log: slog.New(slog.NewTextHandler(f, nil))}
	f.start()
	t.Cleanup(f.stop)
	return f
}

func (f *fixture) start() {
	socket, err := net.Listen("tcp", f.address)
	require.NoError(f.t, err)
	f.address, f.metrics = socket.Addr().String(), metrics.New()
	f.engine, err = engine.Open(context.Background(), f.dir, engine.Options{Config: f.config, Log: f.opts.Log, Disk: f.disk, Metrics: f.metrics})
	require.NoError(f.t, err)
	f.server, err = Serve(f.engine, []Endpoint{{Socket: socket, Protocol: f.protocol, Advertise: f.advertise}}, f.opts)
	require.NoError(f.t, err)
}

func (f *fixture) stop() {
	assert.NoError(f.t, f.server.Close())
	assert.NoError(f.t, f.engine.Close())
}

// restart keeps the folder and the address, and applies any change to opts.
func (f *fixture) restart() {
	f.stop()
	f.start()
}

func (f *fixture) Write(line []byte) (int, error) {
	f.logMu.Lock()
	defer f.logMu.Unlock()
	return f.log.Write(line)
}

func (f *fixture) logged() string {
	f.logMu.Lock()
	defer f.logMu.Unlock()
	return f.log.String()
}

func (f *fixture) awaitLog(text string) {
	f.t.Helper()
	if !assert.Eventually(f.t, func() bool { return strings.Contains(f.logged(), text) }, patience, pollInterval) {
		f.t.Fatalf("the log lacks %q:\n%s", text, f.logged())
	}
}

func (f *fixture) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	f.t.Cleanup(cancel)
	return ctx
}

// as returns the connection of a Unix user, whose first group is their own. A test calls its handlers itself.
func (f *fixture) as(uid uint32, groups ...uint32) *conn {
	u := user{uid: uid, gids: append([]uint32{uid}, groups...)}
	return &conn{server: f.server, endpoint: &f.server.endpoints[0], principal: principal{user: u}}
}

func (f *fixture) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(f.address))...)
	require.NoError(f.t, err)
	f.t.Cleanup(client.Close)
	return client
}

// createTopic takes settings as key=value.
func (f *fixture) createTopic(name string, config ...string) *engine.Topic {
	ctx := f.ctx()
	require.NoError(f.t, f.engine.CreateTopic(ctx, name, f.opts.Root))
	topic, err := f.engine.Topic(ctx, name)
	require.NoError(f.t, err)
	for _, setting := range config {
		key, value, _ := strings.Cut(setting, "=")
		require.NoError(f.t, topic.Configure(ctx, key, value))
	}
	return topic
}

// wire is a connection on which a test chooses every byte.
type wire struct {
	net.Conn
	t testing.TB
}

func (f *fixture) dial() wire {
	socket, err := net.Dial("tcp", f.address)
	require.NoError(f.t, err)
	require.NoError(f.t, socket.SetDeadline(time.Now().Add(patience)))
	f.t.Cleanup(func() { socket.Close() })
	return wire{socket, f.t}
}

func encode(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, request, 7)
}

func (w wire) send(request kmsg.Request) {
	_, err := w.Write(encode(request))
	require.NoError(w.t, err)
}

// receiveBody returns what follows the response's header.
func (w wire) receiveBody(response kmsg.Response) []byte {
	w.t.Helper()
	var size int32
	require.NoError(w.t, binary.Read(w, binary.BigEndian, &size))
	frame := make([]byte, size)
	_, err := io.ReadFull(w, frame)
	require.NoError(w.t, err)
	require.EqualValues(w.t, 7, binary.BigEndian.Uint32(frame))
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		return frame[5:]
	}
	return frame[4:]
}

func receive[R kmsg.Response](w wire, request kmsg.Request) R {
	w.t.Helper()
	response := request.ResponseKind()
	require.NoError(w.t, response.ReadFrom(w.receiveBody(response)))
	return response.(R)
}

func ask[R kmsg.Response](w wire, request kmsg.Request) R {
	w.t.Helper()
	w.send(request)
	return receive[R](w, request)
}

func (w wire) requireClosed() {
	w.t.Helper()
	n, err := w.Read(make([]byte, 1))
	require.Zero(w.t, n)
	if timeout, ok := err.(net.Error); ok { //nolint:errorlint // Read returns it bare
		require.False(w.t, timeout.Timeout(), "the connection is still open")
	}
}

// newBatch encodes values with kmsg, after edit has had its say.
func newBatch(edit func(*kmsg.RecordBatch, []kmsg.Record), values ...string) []byte {
	now := time.Now().UnixMilli()
	b := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, LastOffsetDelta: int32(len(values) - 1), NumRecords: int32(len(values)),
		FirstTimestamp: now, MaxTimestamp: now, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	records := make([]kmsg.Record, len(values))
	for i, value := range values {
		records[i] = kmsg.Record{OffsetDelta: int32(i), Value: []byte(value)}
	}
	if edit != nil {
		edit(&b, records)
	}
	var encoded []byte
	for _, record := range records {
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		encoded = record.AppendTo(encoded)
	}
	b.Records = append(encoded, b.Records...)
	b.Length = int32(batch.HeaderBytes - 12 + len(b.Records))
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func produceRequest(topic string, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}}
}

func (w wire) produce(topic string, records []byte) kmsg.ProduceResponseTopicPartition {
	w.t.Helper()
	return ask[*kmsg.ProduceResponse](w, produceRequest(topic, records)).Topics[0].Partitions[0]
}

// fetchRequest asks for the first partitions of a topic, each from its offset.
func fetchRequest(topic string, maxBytes int32, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes, request.Topics = 12, 1, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i, offset := range offsets {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = int32(i), offset, maxBytes
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	return request
}

func (w wire) fetch(request *kmsg.FetchRequest) []kmsg.FetchResponseTopicPartition {
	w.t.Helper()
	return ask[*kmsg.FetchResponse](w, request).Topics[0].Partitions
}

// batchesIn fails unless data is whole batches that pass their CRCs.
func batchesIn(t testing.TB, data []byte) (batches []batch.Batch) {
	t.Helper()
	for len(data) > 0 {
		size, err := batch.Frame(data)
		require.NoError(t, err)
		require.LessOrEqual(t, size, len(data))
		require.NoError(t, batch.Batch(data[:size]).Verify())
		batches, data = append(batches, data[:size]), data[size:]
	}
	return batches
}
