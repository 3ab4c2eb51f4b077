package main

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"topicfs/test/bench/report"
)

// The rows in this file show that a cost does not grow with what is stored.

func (l *lab) growth(title string, target report.Target) *report.Metric {
	return l.report.New(report.Metric{Title: title, Unit: report.Microseconds, Targets: []report.Target{target}})
}

// sample makes a contender of something that returns how long it took.
func sample(m *report.Metric, name string, run func() (time.Duration, error)) contender {
	return contender{name, func() error {
		took, err := run()
		if err == nil {
			m.Add(name, micros(took))
		}
		return err
	}}
}

func keysRow(l *lab) error {
	const few = "topicfs, 10,000 keys"
	times := l.growth("Reading `keys/K` among a million keys", report.Within(1.2, few))
	times.Note = "Open, read and close, for random keys, once the key index is built."
	var contenders []contender
	for _, c := range []struct {
		name string
		keys int
	}{{topicfs, l.scaled(1_000_000)}, {few, l.scaled(10_000)}} {
		in, err := l.dataset(shape{count: c.keys, valueBytes: 100, keys: c.keys})
		if err != nil {
			return err
		}
		t, err := l.createLocal(spec{keyed: true}, "cleanup.policy=compact")
		if err != nil {
			return err
		}
		defer func() { warn(t.remove()) }()
		_, err = t.load(in)
		if err := errors.Join(err, readKeys(t, in, 1)); err != nil {
			return err
		}
		contenders = append(contenders, sample(times, c.name, func() (time.Duration, error) {
			const reads = 200
			took, err := timed(func() error { return readKeys(t, in, reads) })
			return took / reads, err
		}))
	}
	l.interleave(3*l.rounds, contenders...)
	return nil
}

func readKeys(t *mountedTopic, in *dataset, count int) error {
	for range count {
		serial := rand.N(in.count)
		value, err := os.ReadFile(t.path("keys/%s", in.keyName(serial)))
		if err != nil {
			return err
		}
		if err := same(value, withoutNewline(in.line(serial))[keyDigits+1:]); err != nil {
			return err
		}
	}
	return nil
}

func topicTailRow(l *lab) error {
	const small = "topicfs, 500 MiB"
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	m, err := l.mountNew()
	if err != nil {
		return err
	}
	defer m.discard()

	times := l.growth("`tail -n 10` on a 16-partition topic of 5 GiB", report.Within(2, small))
	lastTen := in.first(10).data
	var contenders []contender
	for _, c := range []struct {
		name  string
		loads int
	}{{topicfs, 10}, {small, 1}} {
		t, err := m.createTopic(spec{partitions: 16})
		for i := 0; i < c.loads && err == nil; i++ {
			_, err = t.load(in)
		}
		if err != nil {
			return err
		}
		// Timestamps of their own put these last, in this order, whatever their partitions.
		for line := range bytes.Lines(lastTen) {
			time.Sleep(2 * time.Millisecond)
			if err := os.WriteFile(t.appendTo, line, 0o644); err != nil {
				return err
			}
		}
		contenders = append(contenders, sample(times, c.name, func() (time.Duration, error) { return l.timeTail(t, lastTen) }))
	}
	l.interleave(3*l.rounds, contenders...)
	return nil
}

func (l *lab) timeTail(t *mountedTopic, want []byte) (time.Duration, error) {
	var output bytes.Buffer
	took, err := timed(func() error { return l.command(&output, "tail", "-n", "10", t.readFrom) })
	if err != nil {
		return 0, err
	}
	return took, same(output.Bytes(), want)
}

func lookupRow(l *lab) error {
	const smallName = "topicfs, 100 MiB"
	big, err := l.bigLog()
	if err != nil {
		return err
	}
	small, err := l.fillLog(100 * mib)
	if err != nil {
		return err
	}
	defer small.mount.discard()

	compare := func(title string, look func(*filledLog) (time.Duration, error)) {
		times := l.growth(title+" in 10 GiB, straight after a mount", report.Within(1.5, smallName).Aim(1.1))
		afresh := func(name string, f *filledLog) contender {
			return sample(times, name, func() (took time.Duration, err error) {
				if err := f.mount.start(); err != nil {
					return 0, err
				}
				took, err = look(f)
				return took, errors.Join(err, f.mount.stop())
			})
		}
		// A first request meets many page faults, whose cost varies tenfold.
		l.interleave(15*l.rounds, afresh(topicfs, big), afresh(smallName, small))
	}
	compare("A record by offset", func(f *filledLog) (time.Duration, error) {
		offset := rand.N(f.records)
		return timed(func() error { return f.readRecord(f.topic.path("0/offset/%d", offset), offset) })
	})
	compare("A record by time", func(f *filledLog) (time.Duration, error) {
		mark := f.marks[rand.N(len(f.marks))]
		return timed(func() error { return f.readRecord(f.topic.path("0/time/%d", mark.at.UnixMilli()), mark.offset) })
	})
	compare("`tail -n 10`", func(f *filledLog) (time.Duration, error) {
		var want []byte
		for offset := f.records - 10; offset < f.records; offset++ {
			want = append(want, f.in.line(offset)...)
		}
		return l.timeTail(f.topic, want)
	})
	return nil
}
