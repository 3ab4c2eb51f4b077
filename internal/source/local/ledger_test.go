package local

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
)

// A ledger holds what a store has promised, as bounds: a change that was tried
// may show after a crash, and one that was acknowledged must.
type ledger map[topicID]promises

type topicID = [16]byte

// promises are those about one topic. They hold no pointers, so a copy is a snapshot.
type promises struct {
	name       string
	existence  offsetRange // 0 before creation, 1 while it lives, 2 after deletion
	partitions offsetRange
	setting    offsetRange // the value of sweptKey, which only rises
	logs       [3]struct{ start, end, commit offsetRange }
	group      offsetRange // as existence
}

const (
	sweptKey   = "index.interval.bytes"
	sweptGroup = "billing"
)

// offsetRange is how far a rising number has got.
type offsetRange struct{ durable, acknowledged, tried int64 }

func (s *offsetRange) try(n int64)         { s.tried = max(s.tried, n) }
func (s *offsetRange) acknowledge(n int64) { s.acknowledged = max(s.acknowledged, n); s.try(n) }
func (s *offsetRange) settle(n int64)      { s.durable = max(s.durable, n); s.acknowledge(n) }

func (s offsetRange) floor(powerLost bool) int64 {
	if powerLost {
		return s.durable
	}
	return s.acknowledged
}

func (s offsetRange) admits(what string, n int64, powerLost bool) error {
	if n < s.floor(powerLost) || n > s.tried {
		return fmt.Errorf("%s is %d, outside %+v", what, n, s)
	}
	return nil
}

// recordAt is the one record that may lie at an offset, so that any other shows.
// Some are tombstones, and each 24 offsets have keys of their own.
func recordAt(id topicID, number int, offset int64) string {
	key := fmt.Sprintf("k%d.%d", offset/24, offset%5)
	if offset%7 == 6 {
		return key
	}
	return fmt.Sprintf("%s=%x/%d/%d%s", key, id[:4], number, offset, strings.Repeat(".", 120))
}

// audit checks a store against the ledger.
func (l ledger) audit(r *fixture, powerLost bool) error {
	if len(r.broken) > 0 {
		return errors.Join(slices.Collect(maps.Values(r.broken))...)
	}
	unseen := maps.Clone(l)
	for _, t := range r.allTopics() {
		p, known := l[t.Info().ID]
		if !known { // its creation was not acknowledged, so nothing is in it
			p = promises{name: t.name, existence: offsetRange{tried: 1}, partitions: offsetRange{tried: 2}, setting: offsetRange{tried: 4096}}
		}
		delete(unseen, t.Info().ID)
		if err := p.audit(t, powerLost); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	for _, p := range unseen {
		if p.existence.tried < 2 {
			return fmt.Errorf("the topic %s is gone", p.name)
		}
	}
	return nil
}

func (p *promises) audit(t *topic, powerLost bool) error {
	info := t.Info()
	err := errors.Join(p.existence.admits("existence", 1, powerLost),
		p.partitions.admits("partitions", int64(info.Partitions), powerLost),
		p.setting.admits(sweptKey, info.Settings.IndexIntervalBytes, powerLost))
	if err != nil {
		return err
	}
	commits, err := source.NextOffsets(context.Background(), t, sweptGroup)
	if err == nil {
		err = p.group.admits("the group's existence", 1, powerLost)
	} else if errors.Is(err, fault.NotFound) && (p.group.acknowledged == 0 || p.group.tried == 2) {
		err = nil
	}
	for number := 0; number < info.Partitions && err == nil; number++ {
		if err = p.auditLog(t, number, commits, powerLost); err != nil {
			err = fmt.Errorf("partition %d: %w", number, err)
		}
	}
	return err
}

func (p *promises) auditLog(t *topic, number int, commits []int64, powerLost bool) error {
	promised, log := p.logs[number], t.Partition(number)
	start, end, err := log.Bounds(context.Background())
	if err != nil {
		return err
	}
	err = errors.Join(promised.start.admits("the start", start, powerLost), promised.end.admits("the end", end, powerLost))
	if commits != nil {
		c := promised.commit
		lowered := offsetRange{min(c.durable, end), min(c.acknowledged, end), min(c.tried, end)}
		err = errors.Join(err, lowered.admits("the commit", max(commits[number], 0), powerLost)) // none reads from 0
	}
	if err != nil {
		return err
	}
	records, err := tryRead(log)
	if err != nil {
		return err
	}
	return errors.Join(auditRecords(t, number, start, end, records), auditSize(log, records))
}

// auditRecords wants every record or, under compaction, every key's last word.
func auditRecords(t *topic, number int, start, end int64, records map[int64]string) error {
	want, got := map[string]string{}, map[string]string{}
	for offset := start; offset < end; offset++ {
		written := recordAt(t.Info().ID, number, offset)
		text, present := records[offset]
		if present && text != written || !present && !t.Info().Settings.Compact {
			return fmt.Errorf("offset %d holds %q", offset, text)
		}
		key, value, _ := strings.Cut(written, "=")
		if want[key] = value; present {
			got[key] = value
		}
	}
	for key, value := range want {
		if got[key] != value {
			return fmt.Errorf("the key %s reads %q, not %q", key, got[key], value)
		}
	}
	return nil
}

func auditSize(log source.Partition, records map[int64]string) error {
	var want int64
	for _, text := range records {
		_, value, _ := strings.Cut(text, "=")
		want += int64(len(value)) + 1
	}
	all, err := log.OpenRange(context.Background(), 0, source.NoEnd, batch.Lines())
	if err != nil {
		return err
	}
	defer all.Close()
	_, size, err := all.Grow(context.Background())
	if err == nil && size != want {
		err = fmt.Errorf("its lines measure %d bytes, not %d", size, want)
	}
	return err
}
