package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"topicfs/test/bench/report"
)

func memoryRow(l *lab) error {
	f, err := l.bigLog()
	if err != nil {
		return err
	}
	if err := f.mount.start(); err != nil {
		return err
	}
	peak, err := peakAnonymousMiB(f.mount.pid(), func() error {
		everything := &inOrder{want: f.in.data, total: f.records * f.in.lineBytes()}
		return verify(everything, func(out io.Writer) error { return readFile(f.topic.readFrom, out) })
	})
	if err := errors.Join(err, f.mount.stop()); err != nil {
		return err
	}
	l.bounded("Peak anonymous memory, appending 10 GiB", report.MiB, 64).Add(topicfs, f.peakMiB)
	l.bounded("Peak anonymous memory, reading 10 GiB", report.MiB, 64).Add(topicfs, peak)
	return nil
}

func allocationsRow(l *lab) error {
	const nextToNone = 0.05 // Batches and requests may allocate; records may not.
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	m, err := l.local()
	if err != nil {
		return err
	}
	return l.topicfsSystem().withTopic(spec{}, func(t topic) error {
		count := func(title string, work func(*dataset) (time.Duration, error)) error {
			before, beforeErr := m.allocations()
			_, err := work(in)
			after, afterErr := m.allocations()
			if err := errors.Join(beforeErr, err, afterErr); err != nil {
				return err
			}
			l.bounded(title, report.PerRecord, nextToNone).Add(topicfs, (after-before)/float64(in.count))
			return nil
		}
		return errors.Join(count("Allocations in a bulk append", t.load), count("Allocations in a bulk read", t.drain), t.check(in, expect(in.data)))
	})
}

// allocations returns how many the daemon has made.
func (m *mount) allocations() (count float64, err error) {
	const name = "go_memstats_mallocs_total"
	metrics, err := os.ReadFile(filepath.Join(m.dir, ".topicfs", "metrics"))
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(metrics), "\n"+name+" ")
	if _, err := fmt.Sscan(value, &count); err != nil {
		return 0, fmt.Errorf("the metrics lack %s", name)
	}
	return count, nil
}

// A startup is the metrics of the mount row.
type startup struct {
	*lab
	log               *filledLog
	time, memory, cpu *report.Metric
}

func mountRow(l *lab) error {
	f, err := l.bigLog()
	if err != nil {
		return err
	}
	segments, err := filepath.Glob(filepath.Join(f.topic.files(), "*.log"))
	if err != nil {
		return err
	}
	s := startup{lab: l, log: f, cpu: l.bounded("CPU at rest, with 10 GiB", report.PercentOfACore, restingCPU)}
	s.time = l.report.New(report.Metric{
		Title: "Start, with 10 GiB in 1,000 segments", Unit: report.Milliseconds, Charted: true,
		Targets: []report.Target{report.Times(20, kafka).Aim(100)},
		Note: fmt.Sprintf("After a clean stop, on the same %d segments: until topicfs has served the last record, and until Kafka logs "+
			"that it has started. Kafka has the JVM flags of `scripts/kafka.sh`, which start sooner and take less memory than its own.", len(segments)),
	})
	s.memory = l.report.New(report.Metric{
		Title: "Resident memory at rest, with 10 GiB", Unit: report.MiB, Targets: []report.Target{report.Times(10, kafka)},
	})

	contenders := []contender{{topicfs, s.ofTopicfs}}
	if !l.noPeers {
		t, err := l.handToKafka(segments)
		if err != nil {
			l.note(fmt.Errorf("%s: %w", kafka, err))
		} else {
			contenders = append(contenders, contender{kafka, func() error { return s.ofKafka(t) }})
		}
	}
	l.interleave(l.fewRounds(), contenders...)
	return nil
}

func (s startup) ofTopicfs() error {
	m, last := s.log.mount, s.log.records-1
	took, err := timed(func() error {
		if err := m.start(); err != nil {
			return err
		}
		return s.log.readRecord(s.log.topic.path("0/offset/%d", last), last)
	})
	if err != nil {
		return err
	}
	return errors.Join(s.record(topicfs, took, m.pid()), m.stop())
}

func (s startup) ofKafka(t *kafkaTopic) error {
	took, err := timed(func() error { return t.broker.script(s.ctx, nil, "restart") })
	if err != nil {
		return err
	}
	pid, err := t.broker.pid()
	if err := errors.Join(err, t.awaitRecords(s.log.records)); err != nil {
		return err
	}
	return errors.Join(s.record(kafka, took, pid), t.broker.script(s.ctx, nil, "stop"))
}

func (s startup) record(name string, took time.Duration, pid int) error {
	time.Sleep(s.scaledTime(time.Second))
	cpu, cpuErr := cpuPercent(pid, s.scaledTime(2*time.Second))
	memory, memoryErr := memoryMiB(family(pid), residentMemory)
	if err := errors.Join(cpuErr, memoryErr); err != nil {
		return err
	}
	s.time.Add(name, micros(took)/1000)
	s.memory.Add(name, memory)
	s.cpu.Add(name, cpu)
	return nil
}

// handToKafka returns a stopped broker whose one topic has the given segments. It shares the closed
// .log files, which it only reads, and gets copies of all that it may write to.
func (l *lab) handToKafka(segments []string) (*kafkaTopic, error) {
	broker, err := l.startKafka("")
	if err != nil {
		return nil, err
	}
	t, err := broker.createTopic(spec{}, map[string]string{"retention.ms": "-1"})
	if err := errors.Join(err, broker.script(l.ctx, nil, "stop")); err != nil {
		return nil, err
	}
	var copies []string
	for i, segment := range segments {
		base := strings.TrimSuffix(segment, ".log")
		copies = append(copies, base+".index", base+".timeindex")
		if i == 0 || i == len(segments)-1 {
			copies = append(copies, segment)
		} else if err := os.Link(segment, filepath.Join(t.files(), filepath.Base(segment))); err != nil {
			return nil, err
		}
	}
	if err := l.command(nil, "cp", append(copies, t.files())...); err != nil {
		return nil, err
	}
	// The first start on another's files writes Kafka's own checkpoints and snapshots, so it does not count.
	return t, errors.Join(broker.script(l.ctx, nil, "restart"), broker.script(l.ctx, nil, "stop"))
}
