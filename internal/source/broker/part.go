package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/source"
	"topicfs/internal/source/logreader"
	"topicfs/partition"
	"topicfs/segment"
)

// part implements source.Partition. Its log is opened on first use and brought up
// to date on each. One that the folder does not hold reads as empty.
type part struct {
	source.ReadOnlyPartition
	logreader.Reader
	topic  *topic
	number int
	folder string
	cache  string

	versions versions

	mu     sync.Mutex
	log    *partition.Log
	absent bool // whether log stands in for a folder that is not there
	oldest *openTransaction
	ended  error
}

func newPart(t *topic, root *root, number int) *part {
	p := &part{ReadOnlyPartition: source.ReadOnlyPartition{Refusal: errReadOnly}, topic: t, number: number, folder: partition.FolderName(t.name, number)}
	p.Reader = logreader.Reader{Log: p.refreshed, Disk: disk.OS{}, Dir: root.pathOf(p.folder)}
	p.Watcher, p.Report = &t.source.watcher, p.report
	if t.source.cacheDir != "" {
		p.cache = filepath.Join(t.source.cacheDir, p.folder)
		p.versions.dir = p.cache
	}
	return p
}

func (p *part) report(err error) {
	fault.Report(p.topic.source.opts.Log, fmt.Sprintf("%s/%d", p.topic.name, p.number), err)
}

func (p *part) refreshed() (*partition.Log, error) {
	s := p.topic.source
	root, err := s.currentRoot()
	if err == nil {
		err = p.topic.follow(root)
	}
	if err != nil {
		return nil, err
	}
	absent := p.topic.Info().Absent[p.number]

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended != nil {
		return nil, p.ended
	}
	if p.log != nil {
		if absent != p.absent {
			err = p.errMoved()
		} else if !absent {
			err = p.log.Refresh(root.checkpoints(p.folder))
		}
		if err == nil {
			p.warnOfOpenTransaction(p.log, false)
		}
		if !errors.Is(err, fault.Stale) {
			return p.log, err
		}
		p.log.Discard(err)
	}
	p.absent = absent
	if absent {
		p.log = partition.Empty(p.Dir, s.pool)
		return p.log, nil
	}
	opts := partition.BrokerOptions{
		Pool: s.pool, Warn: p.report, ReadUncommitted: !s.opts.Settings.ReadCommitted, AbortOpen: s.opts.Settings.AbortOpenTransactions,
	}
	if !opts.AbortOpen { // a later commit would outdate the position indexes of files that have not changed
		opts.CachePath = p.cache
	}
	if p.log, err = partition.OpenBroker(p.Dir, opts, root.checkpoints(p.folder)); err == nil {
		p.warnOfOpenTransaction(p.log, true)
	}
	return p.log, err
}

func (p *part) errMoved() error {
	return fault.Stale.Errorf("the broker has moved the partition %s", p.folder).Remedy("open the file again")
}

func (p *part) end(cause error) *partition.Log {
	p.mu.Lock()
	defer p.mu.Unlock()
	log := p.log
	p.log, p.ended = nil, cause
	return log
}

func (p *part) discard(cause error) {
	if log := p.end(cause); log != nil {
		log.Discard(cause)
	}
}

func (p *part) close() error {
	if log := p.end(fault.Closed.Errorf("%s has been closed", p.Dir)); log != nil {
		return log.Close()
	}
	return nil
}

func (p *part) Status(ctx context.Context) (source.Status, error) {
	status, err := p.Reader.Status(ctx)
	if err != nil {
		return status, err
	}
	status.HighWatermark = new(p.topic.state.Load().root.highWatermark(p.folder))
	return status, nil
}

// EstimateBytes goes by the files' sizes, which compression and framing both skew.
func (p *part) EstimateBytes(_ context.Context, from, to int64) (int64, error) {
	return p.Estimate(from, to, func(s segment.Summary) int64 { return s.Bytes })
}

func (p *part) OpenRange(ctx context.Context, from, to int64, measure batch.Measure) (source.Range, error) {
	p.makeCache()
	return p.Reader.OpenRange(ctx, from, to, measure)
}

func (p *part) makeCache() {
	if p.cache != "" && !p.topic.Info().Absent[p.number] {
		_ = os.MkdirAll(p.cache, 0o700) // without it, indexes are only not remembered
	}
}
