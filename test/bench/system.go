package main

import (
	"errors"
	"io"
	"slices"
	"time"

	"topicfs/test/bench/report"
)

// The contenders' names in the report.
const (
	topicfs     = report.Subject
	plainFile   = "plain file"
	idleFUSE    = "idle FUSE"
	fifo        = "FIFO"
	kafka       = "Kafka"
	kafkaSynced = "Kafka, flush.messages=1"
	kafkaKcat   = "Kafka, kcat"
	kafkaTools  = "Kafka, perf tools"
	redis       = "Redis Streams"
	jetStream   = "NATS JetStream"
)

// peers are the contenders that are servers of a network protocol.
func peers() []string {
	return []string{kafka, kafkaSynced, kafkaKcat, kafkaTools, redis, jetStream}
}

// A system is something that keeps records, with a client for it.
type system struct {
	name   string
	create func(spec) (topic, error)
}

// A spec says what a row needs of a topic. The zero value is one plain partition.
type spec struct {
	partitions    int
	keyed         bool
	zstd          bool
	synced        bool // an acknowledgement waits for the disk
	idempotent    bool // Kafka's producer is idempotent and waits for all in-sync replicas
	transactional bool // each record of a writer is a transaction of its own
}

// A topic is one new, empty log in a system.
type topic interface {
	// load appends a dataset as fast as the client can, and returns how long that took.
	load(in *dataset) (time.Duration, error)
	// drain reads it all back and throws it away, and returns how long that took.
	drain(in *dataset) (time.Duration, error)
	// check reads it all back into v.
	check(in *dataset, v verifier) error
	// writer returns a client of its own. Each Write is one line, and returns when it is acknowledged.
	writer() (io.WriteCloser, error)
	// follower returns a reader that waits for lines, from the first on.
	follower() (follower, error)
	// files is the folder or file on disk that holds the records.
	files() string
	remove() error
}

// A follower gives one line for each call of next.
type follower interface {
	io.Closer
	next() ([]byte, error)
}

// withTopic runs work on a topic that lasts just that long.
func (s system) withTopic(need spec, work func(topic) error) error {
	t, err := s.create(need)
	if err != nil {
		return err
	}
	return errors.Join(work(t), t.remove())
}

// field makes a contender of each system, less the peers if they are to be left out.
func (l *lab) field(systems []system, run func(system) error) []contender {
	var contenders []contender
	for _, s := range systems {
		if !l.noPeers || !slices.Contains(peers(), s.name) {
			contenders = append(contenders, contender{s.name, func() error { return run(s) }})
		}
	}
	return contenders
}

func withoutNewline(line []byte) []byte {
	return line[:len(line)-1]
}

// readLines copies the first count lines of a topic to out.
func readLines(t topic, count int, out io.Writer) error {
	f, err := t.follower()
	if err != nil {
		return err
	}
	defer f.Close()
	for range count {
		line, err := f.next()
		if err != nil {
			return err
		}
		if _, err := out.Write(line); err != nil {
			return err
		}
	}
	return nil
}
