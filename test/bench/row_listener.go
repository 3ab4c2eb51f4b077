package main

import (
	"errors"
	"net"
	"os/exec"
	"time"

	"topicfs/test/bench/report"
)

// A listener is `topicfs serve`. It is used through a kafkaBroker, so that both get the same clients.
type listener struct {
	*server
	broker *kafkaBroker
	data   string
}

func (l *lab) newListener() (*listener, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	s := &listener{broker: &kafkaBroker{lab: l, address: "127.0.0.1:" + port}, data: l.newPath("data")}
	return s, s.start()
}

func (s *listener) start() (err error) {
	l := s.broker.lab
	cmd := exec.Command(l.topicfs, "serve", s.data, "--listen", s.broker.address, "-X", "file.delete.delay.ms=0")
	s.server, err = l.startServer(cmd, func() bool {
		connection, err := net.Dial("tcp", s.broker.address)
		return err == nil && connection.Close() == nil
	})
	return err
}

// brokerRace is the metrics of what one client gets from either broker.
type brokerRace struct {
	*lab
	in                                   *dataset
	produce, fetch, produceCPU, fetchCPU *report.Metric
	delay                                *report.Metric
}

func listenerRow(l *lab) error {
	all, err := l.plainRecords()
	if err != nil {
		return err
	}
	ours, err := l.newListener()
	if err != nil {
		return err
	}
	cpu := func(title string) *report.Metric {
		return l.report.New(report.Metric{Title: title, Unit: report.Milliseconds, Targets: []report.Target{report.Times(2.5, kafka).Aim(4)}})
	}
	r := brokerRace{
		lab: l, in: all.first(l.scaled(1_500_000)),
		produce: l.rate("A Kafka client produces 100-byte records, with acks=1", report.Times(1, kafka)),
		fetch:   l.rate("A Kafka client fetches 100-byte records", report.Times(1, kafka)),

		produceCPU: cpu("The server's CPU for a million records produced"),
		fetchCPU:   cpu("The server's CPU for a million records fetched"),
		delay: l.report.New(report.Metric{
			Title: "Produce to fetch, p50", Unit: report.Microseconds, Targets: []report.Target{report.Times(2, kafka)},
			Note: "franz-go against `topicfs serve` and against Kafka; 1,000 records a run, with a pause after each.",
		}),
	}
	r.produce.Note = "kcat against `topicfs serve` and against Kafka. On few cores it is kcat that sets the rate."
	contenders := []contender{{topicfs, func() error { return r.lap(topicfs, ours.broker, ours.pid()) }}}
	if !l.noPeers {
		contenders = append(contenders, contender{kafka, func() error {
			broker, err := l.kafka()
			if err != nil {
				return err
			}
			pid, err := broker.pid()
			if err != nil {
				return err
			}
			return r.lap(kafka, broker, pid)
		}})
	}
	l.interleave(l.rounds, contenders...)
	return ours.stop()
}

func (r brokerRace) lap(name string, broker *kafkaBroker, pid int) error {
	s := system{name, func(need spec) (topic, error) { return broker.createTopic(need, nil) }}
	measure := func(rate, cpu *report.Metric, work func(*dataset) (time.Duration, error)) error {
		pids := family(pid)
		before, beforeErr := cpuTime(pids)
		took, workErr := work(r.in)
		after, afterErr := cpuTime(pids)
		if err := errors.Join(beforeErr, workErr, afterErr); err != nil {
			return err
		}
		rate.Add(name, perSecond(r.in.count, took))
		cpu.Add(name, micros(after-before)/1000*1e6/float64(r.in.count))
		return nil
	}
	err := s.withTopic(spec{}, func(t topic) error {
		if err := errors.Join(r.primeMemory(len(r.in.data)), measure(r.produce, r.produceCPU, t.load)); err != nil {
			return err
		}
		return errors.Join(measure(r.fetch, r.fetchCPU, t.drain), t.check(r.in, expect(r.in.data)))
	})
	if err != nil {
		return err
	}
	return s.withTopic(spec{}, func(t topic) error {
		delays, err := measureDelays(t, r.in, max(r.scaled(1000), 50))
		if err == nil {
			r.delay.Add(name, report.Quantile(delays, 0.50))
		}
		return err
	})
}

// withKafkas returns the listener, and Kafka with and without flush.messages=1.
func (l *lab) withKafkas(ours *listener) []system {
	onKafka := func(name string, synced bool) system {
		return system{name, func(need spec) (topic, error) {
			need.synced = synced
			return l.kafkaSystem(name).create(need)
		}}
	}
	return []system{
		{topicfs, func(need spec) (topic, error) { return ours.broker.createTopic(need, nil) }},
		onKafka(kafka, false), onKafka(kafkaSynced, true),
	}
}

func acksAllRow(l *lab) error {
	all, err := l.plainRecords()
	if err != nil {
		return err
	}
	ours, err := l.newListener()
	if err != nil {
		return err
	}
	systems := l.withKafkas(ours)
	const note = "Idempotent producers. topicfs answers once the batch is on the disk; Kafka does so only with `flush.messages=1`."
	bulk := l.rate("A Kafka client produces 100-byte records, with acks=all", report.Times(1, kafkaSynced))
	single := l.rate("16 Kafka clients, each waiting for every record, with acks=all", report.Times(1, kafkaSynced))
	bulk.Note, single.Note = note, note
	in, need := all.first(l.scaled(1_500_000)), spec{idempotent: true}
	l.interleave(l.rounds, l.field(systems, func(s system) error {
		return s.withTopic(need, func(t topic) error {
			if err := l.primeMemory(len(in.data)); err != nil {
				return err
			}
			took, err := t.load(in)
			if err == nil {
				bulk.Add(s.name, perSecond(in.count, took))
				err = t.check(in, expect(in.data))
			}
			return err
		})
	})...)
	return errors.Join(l.raceOneByOne(single, need, 16, systems...), ours.stop())
}

func transactionsRow(l *lab) error {
	ours, err := l.newListener()
	if err != nil {
		return err
	}
	race := func(title string, writers int) error {
		rates := l.rate(title, report.Times(1, kafkaSynced))
		rates.Note = "franz-go. topicfs syncs the record and the outcome before it answers. Kafka has `flush.messages=1` on the topic only, not on its log of transactions."
		return l.raceOneByOne(rates, spec{transactional: true}, writers, l.withKafkas(ours)...)
	}
	return errors.Join(race("A Kafka client commits transactions of one record", 1),
		race("16 Kafka clients commit transactions of one record", 16), ours.stop())
}

func readyRow(l *lab) error {
	ready := l.report.New(report.Metric{
		Title: "Start until a client is answered", Unit: report.Milliseconds, Targets: []report.Target{report.Times(50, kafka)},
		Note: "After a clean stop, until franz-go has the end offset of the one topic. Kafka has the JVM flags of `scripts/kafka.sh`, which start sooner than its own.",
	})
	enter := func(name string, broker *kafkaBroker, start, stop func() error) (contender, error) {
		t, err := broker.createTopic(spec{}, nil)
		return contender{name, func() error {
			took, err := timed(func() error {
				if err := start(); err != nil {
					return err
				}
				return t.awaitRecords(0)
			})
			if err == nil {
				ready.Add(name, micros(took)/1000)
			}
			return errors.Join(err, stop())
		}}, errors.Join(err, stop())
	}
	ours, err := l.newListener()
	if err != nil {
		return err
	}
	first, err := enter(topicfs, ours.broker, ours.start, func() error { return ours.stop() })
	if err != nil {
		return err
	}
	contenders := []contender{first}
	if !l.noPeers {
		broker, err := l.startKafka("")
		if err != nil {
			return err
		}
		defer broker.kill()
		script := func(command string) func() error {
			return func() error { return broker.script(l.ctx, nil, command) }
		}
		second, err := enter(kafka, broker, script("restart"), script("stop"))
		if err != nil {
			return err
		}
		contenders = append(contenders, second)
	}
	l.interleave(l.fewRounds(), contenders...)
	return nil
}
