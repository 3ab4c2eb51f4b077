package local

import (
	"context"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/source"
	"topicfs/partition"
)

// strays is what is known of a partition's records whose keys are now routed to another.
// They were stored before the topic grew or changed its partitioner, or their writer named the partition.
// Most topics have none, and knowing that saves the cleaner from comparing partitions.
type strays struct {
	mu          sync.Mutex
	partitions  int
	partitioner string
	checkedTo   int64
	found       bool
}

// sharingKeys returns the other partitions that may hold a key which this one holds.
func (p *part) sharingKeys(ctx context.Context) ([]*partition.Log, error) {
	state := p.topic.state.Load()
	if len(state.parts) == 1 {
		return nil, nil
	}
	var others, withStrays []*partition.Log
	strayHere := false
	for _, each := range state.parts {
		log, err := each.open()
		if err != nil {
			return nil, err
		}
		found, err := each.strays.search(ctx, log, each.number, &state.info)
		switch {
		case err != nil:
			return nil, err
		case each == p:
			strayHere = found
			continue
		case found:
			withStrays = append(withStrays, log)
		}
		others = append(others, log)
	}
	if strayHere {
		return others, nil
	}
	return withStrays, nil
}

// search reports whether a partition has had strays. It reads only what is new since the last time.
func (s *strays) search(ctx context.Context, log *partition.Log, number int, info *source.Info) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.partitions != info.Partitions || s.partitioner != info.Settings.Partitioner {
		s.partitions, s.partitioner, s.checkedTo, s.found = info.Partitions, info.Settings.Partitioner, 0, false
	}
	if s.found {
		return true, nil
	}
	for rec, err := range batch.Scan(ctx, log.StreamUnaborted(s.checkedTo), s.checkedTo, log.End()) {
		if err != nil {
			return false, err
		}
		if home, _ := source.PartitionOfKey(rec.Key, s.partitioner, s.partitions); len(rec.Key) > 0 && home != number {
			s.found = true
			break
		}
		s.checkedTo = rec.Offset + 1
	}
	return s.found, nil
}
