package main

import (
	"errors"
	"slices"
	"time"

	"topicfs/test/bench/report"
)

// A bulkRace has each system append a dataset to a new topic and read it back.
type bulkRace struct {
	in      *dataset
	need    spec
	systems []system
	rounds  int
	// appends and reads take the rates; either may be nil.
	appends, reads *report.Metric
	// cold drops the topic from the page cache before it is read.
	cold bool
	// readsWrite says that a read fills a cache, and so takes memory as an append does.
	readsWrite bool
	// peerTime is about how long a peer's append should last: it gets as many of the records as it
	// manages in that time. With 0 it gets them all, as every other contender does.
	peerTime time.Duration
}

// race starts each system with a lap that does not count. Each lap sizes a peer's next one.
func (l *lab) race(r bulkRace) {
	shares := map[string]*dataset{}
	least := r.in.count / 16 // or a client's start-up, which no share shortens, could shrink it to nothing
	lap := func(r bulkRace, s system) error {
		in := shares[s.name]
		return s.withTopic(r.need, func(t topic) error {
			took, err := l.lap(r, s.name, t, in)
			if err == nil && r.sizes(s) {
				shares[s.name] = r.in.first(max(least, int(perSecond(in.count, took)*l.scaledTime(r.peerTime).Seconds())))
			}
			return err
		})
	}
	warmUp := r
	warmUp.appends, warmUp.reads, warmUp.cold = nil, nil, false
	l.interleave(r.rounds, l.field(r.systems, func(s system) error {
		if shares[s.name] == nil {
			shares[s.name] = r.in
			if r.sizes(s) {
				shares[s.name] = r.in.first(least)
			}
			if err := errors.Join(lap(warmUp, s), l.settle()); err != nil {
				return err
			}
		}
		return lap(r, s)
	})...)
}

func (r bulkRace) sizes(s system) bool {
	return r.peerTime > 0 && slices.Contains(peers(), s.name)
}

// lap records the rates only once the output has proved right, and returns how long the append took.
func (l *lab) lap(r bulkRace, name string, t topic, in *dataset) (time.Duration, error) {
	if err := l.primeMemory(len(in.data)); err != nil {
		return 0, err
	}
	loadTime, err := t.load(in)
	if err == nil && r.cold {
		err = l.evict(t.files())
	}
	if err == nil && r.readsWrite {
		err = l.primeMemory(len(in.data))
	}
	var drainTime time.Duration
	if err == nil && r.reads != nil {
		drainTime, err = t.drain(in)
	}
	if err != nil {
		return 0, err
	}
	var v verifier = expect(in.data)
	if r.need.partitions > 1 {
		v = expectAnyOrder(in)
	}
	if err := t.check(in, v); err != nil {
		return 0, err
	}
	if r.appends != nil {
		r.appends.Add(name, perSecond(in.count, loadTime))
	}
	if r.reads != nil {
		r.reads.Add(name, perSecond(in.count, drainTime))
	}
	return loadTime, nil
}

func (l *lab) rate(title string, targets ...report.Target) *report.Metric {
	return l.report.New(report.Metric{Title: title, Unit: report.RecordsPerSecond, Targets: targets})
}

func charted(m *report.Metric, note string) *report.Metric {
	m.Charted, m.Note = true, note
	return m
}

func timesKafka(factor float64) report.Target {
	return report.Times(factor, kafkaKcat, kafkaTools)
}

// besideKafka lists topicfs, Kafka through both of its bulk clients, and any others.
func (l *lab) besideKafka(others ...system) []system {
	return append([]system{l.topicfsSystem(), l.kafkaSystem(kafkaKcat), l.kafkaSystem(kafkaTools)}, others...)
}

func (l *lab) everyBulkSystem() []system {
	return l.besideKafka(l.plainSystem(), l.idleSystem(), l.redisSystem(), l.natsSystem(l.nats))
}

// fewRounds is for rows that are slow, or that no target hangs on.
func (l *lab) fewRounds() int { return min(l.rounds, 3) }

func bulkRow(l *lab) error {
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	l.race(bulkRace{
		in: in, systems: l.everyBulkSystem(), rounds: l.rounds, peerTime: 1500 * time.Millisecond,
		appends: charted(l.rate("Bulk append, 100-byte records",
			timesKafka(10), report.Times(25, redis), report.Times(0.55, plainFile).Aim(0.70), report.Times(0, jetStream)),
			"`cat` of 512 MiB into `append`; `dd bs=1M` for the plain file. A peer batches or pipelines as many of the same records as it "+
				"manages in 1.5 s. Kafka's perf tools run in a warm JVM and draw their values from the input, so only their count is checked."),
		reads: charted(l.rate("Bulk read, 100-byte records",
			timesKafka(6.5), report.Times(12, redis), report.Times(0.60, idleFUSE).Aim(0.80), report.Times(0, jetStream)),
			"`cat log > /dev/null`, from the page cache. topicfs and both Kafka clients check every batch's CRC."),
	})
	return nil
}

func keyedRow(l *lab) error {
	in, err := l.dataset(shape{count: l.scaled(3_000_000), valueBytes: 100, keys: l.scaled(1_000_000)})
	if err != nil {
		return err
	}
	l.race(bulkRace{
		in: in, need: spec{partitions: 16, keyed: true}, systems: l.besideKafka(), rounds: l.rounds, peerTime: 1500 * time.Millisecond,
		appends: charted(l.rate("Keyed bulk append, 16 partitions", timesKafka(7).Aim(10)), "`cat` into a topic's `append.kv`, with a million keys."),
	})
	return nil
}

func kibibyteRow(l *lab) error {
	in, err := l.dataset(shape{count: l.scaled(512 * kib), valueBytes: kib})
	if err != nil {
		return err
	}
	l.race(bulkRace{
		in: in, systems: l.everyBulkSystem(), rounds: l.fewRounds(), peerTime: time.Second,
		appends: l.rate("Bulk append, 1 KiB records", timesKafka(0), report.Times(0, plainFile)),
		reads:   l.rate("Bulk read, 1 KiB records", timesKafka(0), report.Times(0, idleFUSE)),
	})
	return nil
}

// smallerRecords are for work that is too slow for plainRecords.
func (l *lab) smallerRecords() (*dataset, error) {
	return l.dataset(shape{count: l.scaled(2_000_000), valueBytes: 100})
}

func zstdRow(l *lab) error {
	in, err := l.smallerRecords()
	if err != nil {
		return err
	}
	l.race(bulkRace{
		in: in, need: spec{zstd: true}, systems: l.besideKafka(), rounds: l.rounds, peerTime: time.Second,
		appends: l.rate("Bulk append with zstd", timesKafka(3.5).Aim(5)),
		reads:   l.rate("Bulk read with zstd", timesKafka(0)),
	})
	return nil
}

func coldRow(l *lab) error {
	in, err := l.plainRecords()
	if err != nil {
		return err
	}
	reads := l.rate("Bulk read from a cold page cache", timesKafka(0), report.Times(0, plainFile))
	reads.Note = "The files are synced and dropped from this kernel's cache. A virtual disk's host may still hold them."
	l.race(bulkRace{in: in, systems: l.besideKafka(l.plainSystem()), rounds: l.fewRounds(), peerTime: time.Second, cold: true, reads: reads})
	return nil
}

func clusterRow(l *lab) error {
	if l.noPeers {
		return nil
	}
	in, err := l.smallerRecords()
	if err != nil {
		return err
	}
	broker, err := l.kafka()
	if err != nil {
		return err
	}
	m, err := l.mountSource("kafka://"+broker.address, "--allow-delete", "--cache-dir", l.newPath("cache"))
	if err != nil {
		return err
	}
	defer func() { warn(m.stop()) }()

	mounted := system{topicfs, func(need spec) (topic, error) { return m.createTopic(need) }}
	appends := l.rate("Bulk append to a mounted broker", report.Times(0.8, kafkaKcat))
	appends.Note = "Both are idempotent with `acks=all`, and read committed records. Each topic is read for the first time."
	l.race(bulkRace{
		in: in, need: spec{idempotent: true}, systems: []system{mounted, l.kafkaSystem(kafkaKcat)}, rounds: l.fewRounds(),
		readsWrite: true, appends: appends, reads: l.rate("Bulk read from a mounted broker", report.Times(0.8, kafkaKcat)),
	})
	return nil
}
