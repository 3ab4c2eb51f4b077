package main

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/test/bench/report"
)

// A tally is how many records, the first of a dataset, were written in how long.
type tally struct {
	count int
	took  time.Duration
}

// writeOneByOne has some writers each write a record and wait for it, again and again for a while.
// Each one's first record, which may have to connect, is written before the clock starts.
func writeOneByOne(t topic, in *dataset, writers int, while time.Duration) (result tally, err error) {
	clients := make([]io.Writer, writers)
	for i := range clients {
		client, err := t.writer()
		if err != nil {
			return tally{}, err
		}
		defer client.Close()
		if _, err := client.Write(in.line(i)); err != nil {
			return tally{}, err
		}
		clients[i] = client
	}

	// A goroutine keeps its processor while it is blocked in a file's write or fsync. Without one
	// for each, only as many would write at once as there are cores. A network client needs none.
	if _, blocks := clients[0].(*rawFile); blocks && writers > 1 {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + writers))
	}
	var taken atomic.Int64
	var running sync.WaitGroup
	taken.Store(int64(writers))
	errs := make([]error, writers)
	started := time.Now()
	for i, client := range clients {
		running.Go(func() {
			for errs[i] == nil && time.Since(started) < while {
				next := int(taken.Add(1)) - 1
				if next >= in.count {
					return
				}
				_, errs[i] = client.Write(in.line(next))
			}
		})
	}
	running.Wait()
	return tally{count: min(int(taken.Load()), in.count), took: time.Since(started)}, errors.Join(errs...)
}

func (l *lab) raceOneByOne(rates *report.Metric, need spec, writers int, systems ...system) error {
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	l.interleave(l.rounds, l.field(systems, func(s system) error {
		return s.withTopic(need, func(t topic) error {
			written, err := writeOneByOne(t, in, writers, l.scaledTime(600*time.Millisecond))
			if err != nil {
				return err
			}
			if err := t.check(in.first(written.count), expectAnyOrder(in.first(written.count))); err != nil {
				return err
			}
			rates.Add(s.name, perSecond(written.count-writers, written.took))
			return nil
		})
	})...)
	return nil
}

func singleRow(l *lab) error {
	rates := charted(l.rate("One acknowledged write at a time", report.Times(0.9, idleFUSE).Aim(1.2), report.Times(1, peers()...)),
		"One writer on an open file or connection. Kafka's client is franz-go, with no linger.")
	return l.raceOneByOne(rates, spec{}, 1,
		l.topicfsSystem(), l.idleSystem(), l.kafkaSystem(kafka), l.redisSystem(), l.natsSystem(l.nats))
}

func syncRow(l *lab) error {
	rates := charted(l.rate("16 writers, each syncing every record", report.Times(1, plainFile), report.Times(0.9, redis).Aim(1)),
		"`write` and `fsync` on one file; `appendfsync always` for Redis, `flush.messages=1` for Kafka, `sync_interval: always` for NATS.")
	syncingNATS := sync.OnceValues(func() (*natsServer, error) { return l.startNATS(true) })
	return l.raceOneByOne(rates, spec{synced: true}, 16,
		l.topicfsSystem(), l.dsyncSystem(), l.plainSystem(), l.kafkaSystem(kafka), l.redisSystem(), l.natsSystem(syncingNATS))
}

// dsyncSystem is topicfs with writers that make one system call for each record, and not two.
func (l *lab) dsyncSystem() system {
	return system{"topicfs, O_DSYNC", func(spec) (topic, error) {
		t, err := l.createLocal(spec{})
		if err == nil {
			t.openFlags = unix.O_DSYNC
		}
		return t, err
	}}
}

// An appendFile is a topic that a shell can append to.
type appendFile interface {
	appendPath() string
}

func (t *fileTopic) appendPath() string { return t.appendTo }

func echoRow(l *lab) error {
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	in = in.first(l.scaled(3000))
	var values []string
	for line := range bytes.Lines(in.data) {
		values = append(values, string(withoutNewline(line)))
	}
	rates := l.rate("An `echo >>` loop in bash", report.Times(0.9, idleFUSE).Aim(1.5))
	l.interleave(l.rounds, l.field([]system{l.topicfsSystem(), l.idleSystem(), l.plainSystem()}, func(s system) error {
		return s.withTopic(spec{}, func(t topic) error {
			args := append([]string{"-ec", `for line; do echo "$line" >>"$0"; done`, t.(appendFile).appendPath()}, values...)
			took, err := timed(func() error { return l.command(nil, "bash", args...) })
			if err := errors.Join(err, t.check(in, expect(in.data))); err != nil {
				return err
			}
			rates.Add(s.name, perSecond(in.count, took))
			return nil
		})
	})...)
	return nil
}
