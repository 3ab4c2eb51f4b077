package local

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"
	"testing"
	"time"

	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

// workload does one of everything to a store, and writes what it is promised in a
// ledger. It carries on after errors, as a user would.
type workload struct {
	t        testing.TB
	disk     *disktest.FS
	settings *settings.Mount
	fixture  *fixture // nil while the store cannot be opened
	elapsed  time.Duration
	errs     []error

	mu     sync.Mutex
	ledger ledger
}

func sweptSettings(t testing.TB) *settings.Mount {
	return mountSettings(t, "num.partitions=2", "segment.bytes=1024", "retention.ms=1h", "delete.retention.ms=1h",
		"log.cleaner.dedupe.buffer.size=300")
}

func newWorkload(t testing.TB, mount *settings.Mount) *workload {
	return &workload{t: t, disk: disktest.New(), settings: mount, ledger: ledger{}}
}

// openStill opens a store that does no work unasked.
func openStill(t testing.TB, fsys *disktest.FS, mount *settings.Mount) (*fixture, error) {
	r, err := tryRig(t, dataDir, Options{Disk: fsys, Settings: mount})
	if err != nil {
		return nil, err
	}
	r.stopJobs()
	return r, nil
}

func (w *workload) run() {
	w.open()
	w.create("plain")
	w.append("plain", 0, 3)
	w.sync("plain", 0)
	w.append("plain", 0, 14) // across rolls
	w.createGroup("plain")
	w.commit("plain", 0, true) // past what is durable
	w.grow("plain")
	w.append("plain", 2, 2)
	w.configure("plain", 5000)
	w.sync("plain", 0)
	w.commit("plain", 2, false)
	w.background((*Store).checkpointAll)
	w.deleteBefore("plain", 0, 8)

	w.create("keyed")
	w.compacted("keyed")
	w.append("keyed", 0, 28)
	w.clean("keyed", 0)
	w.append("keyed", 0, 8)
	w.restart()

	w.wait(2 * time.Hour)
	w.append("plain", 0, 8)
	w.clean("plain", 0)
	w.clean("plain", 2) // all of it has expired
	w.clean("keyed", 0) // tombstones go
	w.wait(time.Minute)
	w.background((*Store).purge)
	w.deleteGroup("plain")
	w.createGroup("keyed")
	w.commit("keyed", 0, false)
	w.delete("plain")
	w.create("plain")
	w.append("plain", 1, 2)
	w.sync("plain", 1)
	w.wait(time.Minute)
	w.background((*Store).purge)
	w.append("plain", 1, 2)
}

// snapshot returns the ledger, and crashed disks that it holds for.
func (w *workload) snapshot() (ledger, *disktest.FS) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.ledger), w.disk.Killed()
}

func (w *workload) note(t *topic, change func(*promises)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.ledger[t.Info().ID]
	change(&p)
	w.ledger[t.Info().ID] = p
}

func (w *workload) succeeded(err error) bool {
	if err != nil {
		w.errs = append(w.errs, err)
	}
	return err == nil
}

// durably notes a change that is durable once it is acknowledged.
func (w *workload) durably(name string, field func(*promises) *offsetRange, n int64, change func(*topic) error) {
	if t := w.find(name, 0); t != nil {
		w.note(t, func(p *promises) { field(p).try(n) })
		if w.succeeded(change(t)) {
			w.note(t, func(p *promises) { field(p).settle(n) })
		}
	}
}

func (w *workload) find(name string, number int) *topic {
	if w.fixture == nil {
		return nil
	}
	t, err := w.fixture.find(name)
	if err != nil || number >= t.Info().Partitions {
		return nil
	}
	w.note(t, func(p *promises) {
		if p.name == "" {
			*p = promises{name: name, existence: offsetRange{1, 1, 1}, partitions: offsetRange{2, 2, 2}, setting: offsetRange{4096, 4096, 4096}}
		}
	})
	return t
}

func (w *workload) open() {
	var err error
	for range 2 {
		if w.fixture, err = openStill(w.t, w.disk, w.settings); w.succeeded(err) {
			w.fixture.advance(w.elapsed)
			return
		}
	}
}

func (w *workload) restart() {
	if w.fixture != nil {
		// What a store has not opened, it cannot vouch for.
		var open []*part
		for _, p := range w.fixture.allParts() {
			if p.log.Load() != nil {
				open = append(open, p)
			}
		}
		if w.succeeded(w.fixture.Close()) {
			for _, p := range open {
				w.note(p.topic, func(all *promises) {
					log := &all.logs[p.number]
					log.end.settle(log.end.acknowledged)
					log.commit.settle(log.commit.acknowledged)
				})
			}
		}
	}
	w.open()
}

// wait lets all that was written so far expire, if it is long enough.
func (w *workload) wait(d time.Duration) {
	if w.elapsed += d; w.fixture != nil {
		w.fixture.advance(d)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, p := range w.ledger {
		for i := range p.logs {
			if d > time.Hour && p.name == "plain" {
				p.logs[i].start.try(p.logs[i].end.tried)
			}
		}
		w.ledger[id] = p
	}
}

func (w *workload) background(job func(*Store)) {
	if w.fixture != nil {
		job(w.fixture.Store)
	}
}

func (w *workload) create(name string) {
	if w.fixture != nil && w.succeeded(w.fixture.CreateTopic(context.Background(), name, source.Access{})) {
		w.find(name, 0)
	}
}

// compacted gives up on a topic that cannot be configured, since it would expire.
func (w *workload) compacted(name string) {
	if t := w.find(name, 0); t != nil && !w.succeeded(t.Configure(context.Background(), "cleanup.policy", "compact")) {
		w.note(t, func(p *promises) { p.logs[0].start.try(1 << 20) })
	}
}

func (w *workload) delete(name string) {
	w.durably(name, func(p *promises) *offsetRange { return &p.existence }, 2,
		func(*topic) error { return w.fixture.DeleteTopic(context.Background(), name) })
}

func (w *workload) grow(name string) {
	w.durably(name, func(p *promises) *offsetRange { return &p.partitions }, 3,
		func(t *topic) error { return t.Grow(context.Background(), 3) })
}

func (w *workload) configure(name string, value int64) {
	w.durably(name, func(p *promises) *offsetRange { return &p.setting }, value,
		func(t *topic) error { return t.Configure(context.Background(), sweptKey, strconv.FormatInt(value, 10)) })
}

func (w *workload) createGroup(name string) {
	w.durably(name, func(p *promises) *offsetRange { return &p.group }, 1, func(t *topic) error {
		return t.CreateGroup(context.Background(), sweptGroup, make([]int64, t.Info().Partitions))
	})
}

func (w *workload) deleteGroup(name string) {
	w.durably(name, func(p *promises) *offsetRange { return &p.group }, 2,
		func(t *topic) error { return t.DeleteGroup(context.Background(), sweptGroup) })
}

func (w *workload) deleteBefore(name string, number int, offset int64) {
	w.durably(name, func(p *promises) *offsetRange { return &p.logs[number].start }, offset,
		func(t *topic) error { return t.Partition(number).DeleteBefore(context.Background(), offset) })
}

// atEnd calls act with the partition's end, if there is such a partition.
func (w *workload) atEnd(name string, number int, act func(t *topic, end int64)) {
	if t := w.find(name, number); t != nil {
		if _, end, err := t.Partition(number).Bounds(context.Background()); w.succeeded(err) {
			act(t, end)
		}
	}
}

func (w *workload) append(name string, number int, count int64) {
	w.atEnd(name, number, func(t *topic, end int64) {
		var records []string
		for i := range count {
			records = append(records, recordAt(t.Info().ID, number, end+i))
		}
		w.note(t, func(p *promises) { p.logs[number].end.try(end + count) })
		outcome := w.fixture.tryAppend(t, number, records...)
		if w.succeeded(outcome.Err) || outcome.Stored > 0 {
			w.note(t, func(p *promises) { p.logs[number].end.acknowledge(outcome.FirstOffset + int64(outcome.Stored)) })
		}
	})
}

func (w *workload) sync(name string, number int) {
	w.atEnd(name, number, func(t *topic, end int64) {
		if w.succeeded(t.Partition(number).Sync(context.Background())) {
			w.note(t, func(p *promises) { p.logs[number].end.settle(end) })
		}
	})
}

func (w *workload) commit(name string, number int, sync bool) {
	w.atEnd(name, number, func(t *topic, end int64) {
		w.note(t, func(p *promises) { p.logs[number].commit.try(end) })
		if !w.succeeded(source.SetNextOffsets(context.Background(), t, sweptGroup, map[int]int64{number: end})) {
			return
		}
		w.note(t, func(p *promises) { p.logs[number].commit.acknowledge(end) })
		if sync && w.succeeded(t.SyncGroup(context.Background(), sweptGroup)) {
			w.note(t, func(p *promises) { p.logs[number].commit.settle(end) })
		}
	})
}

func (w *workload) clean(name string, number int) {
	w.atEnd(name, number, func(t *topic, _ int64) {
		log := t.Partition(number)
		var err error
		if t.Info().Settings.Compact {
			err = log.Roll(context.Background())
		}
		if !w.succeeded(errors.Join(err, log.Clean(context.Background()))) {
			return
		}
		if start, _, err := log.Bounds(context.Background()); err == nil {
			w.note(t, func(p *promises) {
				promised := &p.logs[number].start
				promised.settle(min(start, promised.tried))
			})
		}
	})
}
