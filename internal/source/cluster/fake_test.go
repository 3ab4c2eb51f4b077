package cluster

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

// fake is three of franz-go's fake brokers with the topic "t", and a source that is connected to them.
// What only real Kafka can show is tested in test/cluster.
type fake struct {
	*kfake.Cluster
	t      *testing.T
	ctx    context.Context
	source *Source
	topic  *topic
	// loseAnswer has a broker close its connection in place of the next answer.
	loseAnswer atomic.Bool
}

func newFake(t *testing.T, partitions int32, opts ...kfake.Opt) *fake {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	f := &fake{t: t, ctx: ctx}
	listen := func(network, address string) (net.Listener, error) {
		listener, err := net.Listen(network, address)
		return lossyListener{listener, &f.loseAnswer}, err
	}
	var err error
	f.Cluster, err = kfake.NewCluster(append(opts, kfake.SeedTopics(partitions, "t"), kfake.ListenFn(listen))...)
	require.NoError(t, err)
	t.Cleanup(f.Close)
	f.connect()
	return f
}

// connect gives the fake a new source. Each setting is key=value.
func (f *fake) connect(config ...string) {
	mount, _, err := settings.Parse(nil, append(config, "retry.backoff.ms=10"))
	require.NoError(f.t, err)
	opened, err := Open(f.ctx, strings.Join(f.ListenAddrs(), ","),
		Options{Settings: mount, Log: slog.New(slog.DiscardHandler), CacheDir: f.t.TempDir(), AllowDelete: true})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, opened.Close()) })
	f.source = opened
	f.topic, err = opened.topic(f.ctx, "t")
	require.NoError(f.t, err)
}

type lossyListener struct {
	net.Listener
	lose *atomic.Bool
}

func (l lossyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return lossyConn{conn, l.lose}, err
}

type lossyConn struct {
	net.Conn
	lose *atomic.Bool
}

func (c lossyConn) Write(answer []byte) (int, error) {
	if c.lose.Swap(false) {
		return 0, errors.Join(net.ErrClosed, c.Close())
	}
	return c.Conn.Write(answer)
}

// loseNextAnswerTo lets a broker carry out the next such request, and then drops the connection.
func (f *fake) loseNextAnswerTo(key kmsg.Key) {
	f.ControlKey(int16(key), func(kmsg.Request) (kmsg.Response, error, bool) {
		f.DropControl()
		f.loseAnswer.Store(true)
		return nil, nil, false
	})
}

func (f *fake) moveLeader(partition int32) {
	require.NoError(f.t, f.MoveTopicPartition("t", partition, (f.LeaderFor("t", partition)+1)%3))
}

// other returns another client of the cluster.
func (f *fake) other(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(f.ListenAddrs()...), kgo.DefaultProduceTopic("t"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
	require.NoError(f.t, err)
	f.t.Cleanup(client.Close)
	return client
}

func (f *fake) produce(client *kgo.Client, partition int32, values ...string) {
	for _, value := range values {
		require.NoError(f.t, client.ProduceSync(f.ctx, &kgo.Record{Partition: partition, Value: []byte(value)}).FirstErr())
	}
}

func oneBatch(timestamp int64, values ...string) *batch.Set {
	var builder batch.Builder
	builder.Reset(batch.Shape{TargetBytes: batch.MaxBytes}, 0)
	for _, value := range values {
		builder.Add(&batch.Record{Timestamp: timestamp, Value: []byte(value)})
	}
	return builder.Finish()
}

func (f *fake) write(partition int, batches *batch.Set) source.Write {
	writes := []source.Write{{Partition: partition, Batches: batches}}
	f.topic.Append(f.ctx, writes, source.AppendOptions{})
	return writes[0]
}

// append stores one batch, and returns its offset.
func (f *fake) append(partition int, values ...string) int64 {
	f.t.Helper()
	written := f.write(partition, oneBatch(time.Now().UnixMilli(), values...))
	require.NoError(f.t, written.Err)
	require.Equal(f.t, len(values), written.Stored)
	return written.FirstOffset
}

// values returns all that a partition shows.
func (f *fake) values(partition int) (values []string) {
	f.t.Helper()
	for rec, err := range source.Records(f.ctx, f.topic.partition(partition), 0, source.NoEnd) {
		require.NoError(f.t, err)
		values = append(values, string(rec.Value))
	}
	return values
}

// drain returns the values that a scanner has so far, and leaves it open.
func (f *fake) drain(scanner source.Scanner) (values []string, err error) {
	var reader batch.Reader
	var rec batch.Record
	for {
		b, err := scanner.Next(f.ctx, source.NoEnd)
		if errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return values, err
		}
		for reader.Reset(b); reader.Next(&rec); {
			values = append(values, string(rec.Value))
		}
	}
}

func (f *fake) await(wake <-chan struct{}) {
	f.t.Helper()
	select {
	case <-wake:
	case <-f.ctx.Done():
		f.t.Fatal("nothing woke the reader")
	}
}

func (f *fake) bounds(ctx context.Context, partition int) [2]int64 {
	f.t.Helper()
	start, stable, err := f.topic.partition(partition).Bounds(ctx)
	require.NoError(f.t, err)
	return [2]int64{start, stable}
}

func (f *fake) writeAt(producerID, end int64, batches *batch.Set) error {
	writes := []source.Write{{Batches: batches, ExpectedEnd: &end}}
	f.topic.Append(f.ctx, writes, source.AppendOptions{ProducerID: producerID})
	return writes[0].Err
}
