package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/bench/report"
)

const (
	// cleanerMapBytes is the default bound on the key map, in Kafka and in topicfs.
	cleanerMapBytes = 128 * mib
	bulkAppend      = "topicfs, bulk append"
	noCleaning      = "topicfs, at rest"
)

// A compaction is the input and the metrics of the compaction row.
type compaction struct {
	*lab
	in                        *dataset
	segmentBytes              int
	speed, memory, p99, worst *report.Metric
}

func compactionRow(l *lab) error {
	keys := l.scaled(1_000_000)
	in, err := l.dataset(shape{count: l.scaled(gib / 109), valueBytes: 100, keys: keys})
	if err != nil {
		return err
	}
	plain, err := l.plainRecords()
	if err != nil {
		return err
	}
	c := compaction{lab: l, in: in, segmentBytes: max(l.scaled(128*mib), mib)}
	c.speed = l.report.New(report.Metric{
		Title: "Compacting 1 GiB with a million keys", Unit: report.MBPerSecond,
		Targets: []report.Target{report.Times(2, kafka).Aim(5), report.Limit(300).Or(report.Times(0.25, bulkAppend))},
		Note:    "Bytes of input over the time that `clean` takes, or that Kafka's cleaner logs for its pass. Both have a key map of 128 MiB.",
	})
	c.memory = l.bounded("Peak anonymous memory while compacting", report.MiB, cleanerMapBytes/mib+64)
	latency := func(which string) *report.Metric {
		return l.report.New(report.Metric{
			Title: "An append while its partition is compacted, " + which, Unit: report.Microseconds,
			Targets: []report.Target{report.Within(0, noCleaning)},
		})
	}
	c.p99, c.worst = latency("p99"), latency("worst")

	contenders := []contender{{topicfs, c.byTopicfs}, {bulkAppend, func() error {
		return l.topicfsSystem().withTopic(spec{}, func(t topic) error {
			if err := l.primeMemory(len(plain.data)); err != nil {
				return err
			}
			took, err := t.load(plain)
			if err == nil {
				c.speed.Add(bulkAppend, perSecond(len(plain.data), took)/1e6)
			}
			return err
		})
	}}}
	if !l.noPeers {
		contenders = append(contenders, contender{kafka, c.byKafka})
	}
	l.interleave(l.fewRounds(), contenders...)
	return nil
}

func (c compaction) byTopicfs() error {
	m, err := c.mountNew()
	if err != nil {
		return err
	}
	defer m.discard()
	// No log is dirtier than 1, so the background cleaner leaves it for `clean`.
	t, err := m.createTopic(spec{keyed: true}, "cleanup.policy=compact", "min.cleanable.dirty.ratio=1", "segment.bytes="+strconv.Itoa(c.segmentBytes))
	if err != nil {
		return err
	}
	_, err = t.load(c.in)
	if err := errors.Join(err, t.tell("ctl", "roll", "flush"), c.settle()); err != nil {
		return err
	}

	atRest, err := appendDelaysDuring(t, func() error { time.Sleep(c.scaledTime(time.Second)); return nil })
	if err != nil {
		return err
	}
	var took time.Duration
	var delays []float64
	peak, err := peakAnonymousMiB(m.pid(), func() (err error) {
		delays, err = appendDelaysDuring(t, func() (err error) {
			took, err = timed(func() error { return t.tell("ctl", "clean") })
			return err
		})
		return err
	})
	if err != nil {
		return err
	}
	survivors := t.path("0/offset/0-%d.kv", c.in.count-1)
	if err := verify(expect(c.in.last(c.in.keys)), func(out io.Writer) error { return readFile(survivors, out) }); err != nil {
		return err
	}

	c.speed.Add(topicfs, perSecond(len(c.in.data), took)/1e6)
	c.memory.Add(topicfs, peak)
	for name, samples := range map[string][]float64{topicfs: delays, noCleaning: atRest} {
		c.p99.Add(name, report.Quantile(samples, 0.99))
		c.worst.Add(name, report.Quantile(samples, 1))
	}
	return nil
}

// appendDelaysDuring appends a keyed record every millisecond or so until work is done.
func appendDelaysDuring(t topic, work func() error) ([]float64, error) {
	writer, err := t.writer()
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	done := make(chan error, 1)
	go func() { done <- work() }()

	line := []byte("probe\t" + strings.Repeat("x", 100) + "\n")
	var delays []float64
	for {
		started := time.Now()
		if _, err := writer.Write(line); err != nil {
			return nil, errors.Join(err, <-done)
		}
		delays = append(delays, micros(time.Since(started)))
		select {
		case err := <-done:
			return delays, err
		case <-time.After(time.Millisecond):
		}
	}
}

// byKafka fills a topic and only then makes it a compacted one, so that one pass does all the work.
func (c compaction) byKafka() error {
	const rollAfter = 20 * time.Minute
	broker, err := c.kafka()
	if err != nil {
		return err
	}
	t, err := broker.createTopic(spec{keyed: true}, map[string]string{
		"segment.bytes": strconv.Itoa(c.segmentBytes), "segment.ms": fmt.Sprint(rollAfter.Milliseconds()),
	})
	if err != nil {
		return err
	}
	defer func() { warn(t.remove()) }()
	if _, err := t.load(c.in); err != nil {
		return err
	}

	client, err := broker.client()
	if err != nil {
		return err
	}
	defer client.Close()
	// Kafka has no command to roll, but does so for a record that is stamped late enough.
	late := &kgo.Record{Topic: t.name, Key: []byte("probe"), Value: []byte("x"), Timestamp: time.Now().Add(2 * rollAfter)}
	if err := errors.Join(client.ProduceSync(c.ctx, late).FirstErr(), c.settle()); err != nil {
		return err
	}
	if _, err := kadm.NewClient(client).AlterTopicConfigs(c.ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, t.name); err != nil {
		return err
	}

	took, err := c.awaitCleanerPass(t)
	if err := errors.Join(err, t.check(c.in.first(c.in.keys), expect(c.in.last(c.in.keys)))); err != nil {
		return err
	}
	c.speed.Add(kafka, perSecond(len(c.in.data), took)/1e6)
	return nil
}

// awaitCleanerPass works the time out from the logged size and rate, which have more digits than it.
func (c compaction) awaitCleanerPass(t *kafkaTopic) (took time.Duration, err error) {
	summary := regexp.MustCompile(`cleaned log ` + t.name + `-0 .*\s+([\d,.]+) MB of log processed in .* \(([\d,.]+) MB/sec\)`)
	err = c.await("Kafka's cleaner", func() (bool, error) {
		time.Sleep(250 * time.Millisecond) // Searching the log must not take the cleaner's core.
		logged, err := os.ReadFile(t.broker.file("log"))
		found := summary.FindSubmatch(logged)
		if found == nil {
			return false, err
		}
		var size, rate float64
		_, err = fmt.Sscan(strings.ReplaceAll(fmt.Sprintf("%s %s", found[1], found[2]), ",", ""), &size, &rate)
		took = time.Duration(size / rate * float64(time.Second))
		return true, err
	})
	return took, err
}
