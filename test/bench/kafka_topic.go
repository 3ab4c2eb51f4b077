package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A kafkaTopic is used through kcat in bulk, and through franz-go one record at a time.
type kafkaTopic struct {
	spec
	broker *kafkaBroker
	name   string
}

// producerSettings are those that kcat and the Java client spell alike. With one broker, acks=1 means
// what an acknowledged append does: the record is in the page cache.
func (t *kafkaTopic) producerSettings() []string {
	acks := "acks=1"
	if t.idempotent {
		acks = "acks=all"
	}
	settings := []string{acks, "enable.idempotence=" + strconv.FormatBool(t.idempotent), "linger.ms=10", "retry.backoff.ms=10"}
	if t.zstd {
		settings = append(settings, "compression.type=zstd")
	}
	return settings
}

func (t *kafkaTopic) kcat(out io.Writer, count int, settings []string, args ...string) error {
	flags := []string{"-q", "-b", t.broker.address, "-t", t.name, "-c", strconv.Itoa(count)}
	if t.keyed {
		flags = append(flags, "-K", `\t`)
	}
	for _, setting := range settings {
		flags = append(flags, "-X", setting)
	}
	return t.broker.lab.command(out, "kcat", append(flags, args...)...)
}

func (t *kafkaTopic) load(in *dataset) (time.Duration, error) {
	settings := append(t.producerSettings(), "batch.size=1000000", "batch.num.messages=100000", "queue.buffering.max.messages=1000000")
	return timed(func() error { return t.kcat(nil, in.count, settings, "-P", "-l", in.path) })
}

// consume raises kcat's queue limits, since it pauses for up to a second whenever it meets one.
func (t *kafkaTopic) consume(out io.Writer, count int) error {
	return t.kcat(out, count, []string{
		"check.crcs=true", "fetch.wait.max.ms=10", "max.partition.fetch.bytes=4194304",
		"queued.min.messages=10000000", "queued.max.messages.kbytes=2000000",
	}, "-C", "-e", "-o", "0")
}

func (t *kafkaTopic) drain(in *dataset) (time.Duration, error) {
	return timed(func() error { return t.consume(nil, in.count) })
}

func (t *kafkaTopic) check(in *dataset, v verifier) error {
	return verify(v, func(out io.Writer) error { return t.consume(out, in.count) })
}

// awaitRecords waits until the broker answers for every partition, and fails unless they end at count in all.
func (t *kafkaTopic) awaitRecords(count int) error {
	l := t.broker.lab
	return l.await("the partitions of "+t.name, func() (ready bool, err error) {
		err = t.broker.admin(func(admin *kadm.Client) error {
			ends, err := admin.ListEndOffsets(l.ctx, t.name)
			if ready = err == nil && ends.Error() == nil && len(ends[t.name]) == max(t.partitions, 1); !ready {
				return nil
			}
			total := 0
			ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })
			if total != count {
				return fmt.Errorf("the topic holds %d records, not %d", total, count)
			}
			return nil
		})
		return ready, err
	})
}

func (t *kafkaTopic) writer() (io.WriteCloser, error) {
	options := []kgo.Opt{kgo.DefaultProduceTopic(t.name), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression())}
	if t.transactional {
		client, err := t.connect(append(options, kgo.TransactionalID(t.broker.lab.newName("writer")))...)
		return transactionalClient{client}, err
	}
	if !t.idempotent {
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	}
	return t.connect(options...)
}

func (t *kafkaTopic) follower() (follower, error) {
	return t.connect(kgo.ConsumeTopics(t.name))
}

func (t *kafkaTopic) files() string { return t.broker.file("data", t.name+"-0") }

func (t *kafkaTopic) remove() error {
	return t.broker.admin(func(admin *kadm.Client) error {
		_, err := admin.DeleteTopic(t.broker.lab.ctx, t.name)
		return err
	})
}

func (t *kafkaTopic) connect(options ...kgo.Opt) (*kafkaClient, error) {
	client, err := t.broker.client(options...)
	return &kafkaClient{ctx: t.broker.lab.ctx, client: client}, err
}

type kafkaClient struct {
	ctx     context.Context
	client  *kgo.Client
	fetched []*kgo.Record
	line    []byte
}

func (c *kafkaClient) Write(line []byte) (int, error) {
	return len(line), c.client.ProduceSync(c.ctx, kgo.SliceRecord(withoutNewline(line))).FirstErr()
}

func (c *kafkaClient) next() ([]byte, error) {
	for len(c.fetched) == 0 {
		fetches := c.client.PollFetches(c.ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		c.fetched = fetches.Records()
	}
	c.line = append(append(c.line[:0], c.fetched[0].Value...), '\n')
	c.fetched = c.fetched[1:]
	return c.line, nil
}

func (c *kafkaClient) Close() error {
	c.client.Close()
	return nil
}

// A transactionalClient commits each line by itself.
type transactionalClient struct{ *kafkaClient }

func (c transactionalClient) Write(line []byte) (int, error) {
	if err := c.client.BeginTransaction(); err != nil {
		return 0, err
	}
	if _, err := c.kafkaClient.Write(line); err != nil {
		return 0, err
	}
	return len(line), c.client.EndTransaction(c.ctx, kgo.TryCommit)
}
