package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"topicfs/test/bench/report"
)

func latencyRow(l *lab) error {
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	metric := func(quantile string, timesFIFO float64) *report.Metric {
		return l.report.New(report.Metric{
			Title: "Write to blocked read, " + quantile, Unit: report.Microseconds, Charted: true,
			Targets: []report.Target{report.Times(1, peers()...), report.Within(timesFIFO, fifo).Aim(2)},
		})
	}
	p50, p99 := metric("p50", 3), metric("p99", 5)
	p50.Note = "From just before the write until the waiting reader has the record; 1,000 records a run, with a pause after each."

	systems := []system{l.topicfsSystem(), l.fifoSystem(), l.kafkaSystem(kafka), l.redisSystem(), l.natsSystem(l.nats)}
	l.interleave(l.rounds, l.field(systems, func(s system) error {
		return s.withTopic(spec{}, func(t topic) error {
			delays, err := measureDelays(t, in, max(l.scaled(1000), 50))
			if err == nil {
				p50.Add(s.name, report.Quantile(delays, 0.50))
				p99.Add(s.name, report.Quantile(delays, 0.99))
			}
			return err
		})
	})...)
	return nil
}

func measureDelays(t topic, in *dataset, count int) ([]float64, error) {
	const warmUp = 20
	reader, err := t.follower()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	writer, err := t.writer()
	if err != nil {
		return nil, err
	}
	defer writer.Close()

	type arrival struct {
		at  time.Time
		err error
	}
	arrivals := make(chan arrival, warmUp+count)
	go func() {
		for i := range warmUp + count {
			line, err := reader.next()
			at := time.Now()
			if err == nil {
				err = same(line, in.line(i))
			}
			arrivals <- arrival{at, err}
			if err != nil {
				return
			}
		}
	}()

	var delays []float64
	for i := range warmUp + count {
		time.Sleep(300 * time.Microsecond) // for the reader to block again
		sent := time.Now()
		if _, err := writer.Write(in.line(i)); err != nil {
			return nil, err
		}
		select {
		case got := <-arrivals:
			if got.err != nil {
				return nil, got.err
			}
			delays = append(delays, micros(got.at.Sub(sent)))
		case <-time.After(patience):
			return nil, fmt.Errorf("record %d never arrived", i)
		}
	}
	return delays[warmUp:], nil
}

// restingCPU is the share of a core, in percent, that still counts as none.
const restingCPU = 0.5

func readersRow(l *lab) error {
	readers := max(l.scaled(500), 10)
	m, err := l.mountNew()
	if err != nil {
		return err
	}
	defer m.discard()
	t, err := m.createTopic(spec{})
	if err != nil {
		return err
	}
	before, err := memoryMiB(family(m.pid()), residentMemory)
	if err != nil {
		return err
	}

	// Unmounting gives each cat its end of file.
	output, err := os.OpenFile(l.newPath("followed"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer output.Close()
	cats := exec.Command("sh", "-c", `for i in $(seq "$1"); do cat "$0" & done; wait`, t.await, fmt.Sprint(readers))
	cats.Stdout = output
	if _, err := l.startServer(cats, func() bool { return true }); err != nil {
		return err
	}
	reachAll := func(records int) error {
		const record = "x"
		return errors.Join(t.tell("0/append", record), l.await("every reader to get a record", func() (bool, error) {
			info, err := output.Stat()
			return err == nil && int(info.Size()) == readers*records*len(record+"\n"), err
		}))
	}
	if err := reachAll(1); err != nil {
		return err
	}

	time.Sleep(l.scaledTime(time.Second))
	cpu, cpuErr := cpuPercent(m.pid(), l.scaledTime(4*time.Second))
	after, memoryErr := memoryMiB(family(m.pid()), residentMemory)
	peak, trafficErr := peakAnonymousMiB(m.pid(), func() (err error) {
		for i := 0; i < max(l.scaled(200), 1) && err == nil; i++ {
			err = reachAll(2 + i)
		}
		return err
	})
	if err := errors.Join(cpuErr, memoryErr, trafficErr); err != nil {
		return err
	}
	l.bounded("CPU with 500 blocked readers", report.PercentOfACore, restingCPU).Add(topicfs, cpu)
	l.bounded("Resident memory added by 500 blocked readers", report.MiB, 32).Add(topicfs, after-before)
	l.bounded("Peak anonymous memory, waking 500 readers for each of 200 records", report.MiB, 64).Add(topicfs, peak)
	return nil
}

func (l *lab) bounded(title string, unit report.Unit, limit float64) *report.Metric {
	return l.report.New(report.Metric{Title: title, Unit: unit, Targets: []report.Target{report.Limit(limit)}})
}
