package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"topicfs/test/bench/report"
)

func copyRow(l *lab) error {
	if err := l.copyBetweenFolders(); err != nil || l.noPeers {
		return err
	}
	return l.copyToCluster()
}

func (l *lab) copyBetweenFolders() error {
	const cp, cpUnsynced = "cp and sync", "cp alone"
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	m, err := l.mountNew()
	if err != nil {
		return err
	}
	defer func() { warn(os.RemoveAll(m.source)) }()
	t, err := m.createTopic(spec{})
	if err == nil {
		_, err = t.load(in)
	}
	if err := errors.Join(err, m.stop()); err != nil {
		return err
	}
	rate := l.rate("Copy from folder to folder", report.Times(0.4, cp), report.Times(0, cpUnsynced))
	rate.Note = "512 MiB of 100-byte records. `topicfs copy` checks every CRC and syncs what it wrote, so `cp -a` is followed by `sync -f`."
	lap := func(name, script string) contender {
		return contender{name, func() error {
			dest := l.newPath("copy")
			defer func() { warn(os.RemoveAll(dest)) }()
			if err := l.primeMemory(len(in.data)); err != nil {
				return err
			}
			took, err := timed(func() error { return l.command(nil, "sh", "-c", script, l.topicfs, m.source, dest) })
			if err == nil {
				err = verify(expect(in.data), func(out io.Writer) error {
					return l.command(out, l.topicfs, "cat", dest, filepath.Base(t.dir)+"/0/log")
				})
			}
			if err == nil {
				rate.Add(name, perSecond(in.count, took))
			}
			return err
		}}
	}
	l.interleave(l.fewRounds(), lap(topicfs, `"$0" copy "$1" "$2"`), lap(cp, `cp -a "$1" "$2" && sync -f "$2"`), lap(cpUnsynced, `cp -a "$1" "$2"`))
	return nil
}

func (l *lab) copyToCluster() error {
	const pipe = "kcat -C | kcat -P"
	in, err := l.smallerRecords()
	if err != nil {
		return err
	}
	broker, err := l.kafka()
	if err != nil {
		return err
	}
	need := spec{idempotent: true}
	from, err := broker.createTopic(need, nil)
	if err != nil {
		return err
	}
	defer func() { warn(from.remove()) }()
	if _, err := from.load(in); err != nil {
		return err
	}
	rate := l.rate("Copy from a cluster to a cluster", report.Times(2, pipe))
	rate.Note = "One partition, from a broker to itself. Both are idempotent with `acks=all`; the pipe has the settings of the bulk rows, and keeps only the values."
	lap := func(name string, move func(to *kafkaTopic) error) contender {
		return contender{name, func() error {
			to, err := broker.createTopic(need, nil)
			if err != nil {
				return err
			}
			defer func() { warn(to.remove()) }()
			if err := l.primeMemory(len(in.data)); err != nil {
				return err
			}
			took, err := timed(func() error { return move(to) })
			if err == nil {
				err = errors.Join(to.awaitRecords(in.count), to.check(in, expect(in.data)))
			}
			if err == nil {
				rate.Add(name, perSecond(in.count, took))
			}
			return err
		}}
	}
	address := "kafka://" + broker.address
	l.interleave(l.fewRounds(),
		lap(topicfs, func(to *kafkaTopic) error {
			return l.command(nil, l.topicfs, "copy", "--state-dir", l.newPath("state"), address, address, from.name+":"+to.name)
		}),
		lap(pipe, func(to *kafkaTopic) error { return l.pipeThroughKcat(from, to, in.count) }))
	return nil
}

func (l *lab) pipeThroughKcat(from, to *kafkaTopic, count int) error {
	settings := append(to.producerSettings(), "batch.size=1000000", "batch.num.messages=100000", "queue.buffering.max.messages=1000000")
	args := strings.Fields("-P -q -b " + to.broker.address + " -t " + to.name + " -c " + strconv.Itoa(count) + " -X " + strings.Join(settings, " -X "))
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	producer := exec.CommandContext(l.ctx, "kcat", args...)
	producer.Stdin = reader
	produced := make(chan error, 1)
	go func() { produced <- errors.Join(runQuietly(producer), reader.Close()) }()
	return errors.Join(from.consume(writer, count), writer.Close(), <-produced)
}

func copyMemoryRow(l *lab) error {
	const small = "topicfs with 1 GiB"
	big, err := l.bigLog()
	if err != nil {
		return err
	}
	little, err := l.fillLog(gib)
	if err != nil {
		return err
	}
	defer func() { warn(os.RemoveAll(little.mount.source)) }()
	memory := l.report.New(report.Metric{
		Title: "Peak anonymous memory, copying 10 GiB", Unit: report.MiB, Targets: []report.Target{report.Within(1.5, small), report.Limit(64)},
	})
	for name, log := range map[string]*filledLog{small: little, topicfs: big} {
		peak, err := l.peakOfCopy(log)
		if err != nil {
			return err
		}
		memory.Add(name, peak)
	}
	return nil
}

func (l *lab) peakOfCopy(log *filledLog) (float64, error) {
	dest, topic, last := l.newPath("copy"), filepath.Base(log.topic.dir), log.records-1
	defer func() { warn(os.RemoveAll(dest)) }()
	cmd := exec.CommandContext(l.ctx, l.topicfs, "copy", log.mount.source, dest, topic)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	peak, err := peakAnonymousMiB(cmd.Process.Pid, cmd.Wait)
	if err != nil {
		return 0, err
	}
	return peak, verify(expect(log.in.line(last)), func(out io.Writer) error {
		return l.command(out, l.topicfs, "cat", dest, topic+"/0/offset/"+strconv.Itoa(last)+"-")
	})
}
