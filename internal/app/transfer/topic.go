package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/base/settings"
	"topicfs/internal/produce"
	"topicfs/internal/source"
)

// topicCopy copies one topic, in passes. Each takes the partitions to the ends that it finds.
type topicCopy struct {
	*Copier
	name rename
	wake chan struct{}

	source, dest source.Topic
	output       *produce.Topic // appends to dest
	stateFolder  string         // holds the checkpoint and the offset maps
	stateLock    io.Closer
	partitions   map[int]*partitionCopy
	refreshedAt  time.Time
	carried      map[string]bool // the groups that this run has compared with the destination's
	warned       sync.Map        // of the subjects that are warned of only once
	// eased says that this run has eased a setting, and doubted that it has warned of deleted keys that the destination may still have.
	eased, doubted atomic.Bool

	mu      sync.Mutex // guards the positions in state, which partitions move while a checkpoint is taken
	state   state
	unsaved bool
	savedAt time.Time
}

func newTopicCopy(c *Copier, name rename) *topicCopy {
	return &topicCopy{Copier: c, name: name, wake: make(chan struct{}, 1)}
}

// toCluster is false for a copy to a data folder.
func (t *topicCopy) toCluster() bool { return t.Dest.Traits().Remote }

func (t *topicCopy) run(ctx context.Context) error {
	const (
		firstBackoff, maxBackoff = 100 * time.Millisecond, 5 * time.Second
		// A killed copy's last write is stored but invisible until its replicas have it. These tries outlast that wait.
		maxTries = 12
		// linger lets records gather, since each pass costs some requests.
		linger = 10 * time.Millisecond
	)
	trouble := outage{log: t.Log, path: t.name.from}
	waits := retry.Backoff(firstBackoff, maxBackoff)
	for tries := 1; ; tries++ {
		err := t.pass(ctx)
		changedMeanwhile := errors.Is(err, fault.Stale) || errors.Is(err, fault.Exists)
		if ctx.Err() != nil || isFinal(err) || !t.Follow && (!changedMeanwhile || tries == maxTries) {
			return err
		}
		if t.Follow && (!changedMeanwhile || tries >= maxTries) {
			trouble.note(ctx, err)
		}
		if err != nil {
			retry.Sleep(ctx, waits.NextBackOff())
			continue
		}
		tries = 0
		waits.Reset()
		select {
		case <-t.wake:
			retry.Sleep(ctx, linger)
		case <-time.After(refreshInterval):
		case <-ctx.Done():
		}
	}
}

// pass copies the new records. Once in each refreshInterval it also looks at the topics, their settings and their groups.
func (t *topicCopy) pass(ctx context.Context) error {
	if err := t.topicSlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.topicSlots.Release(1)
	refresh := time.Since(t.refreshedAt) >= refreshInterval
	if refresh {
		if err := t.open(ctx); err != nil {
			return err
		}
	}
	// Commits are read before the ends, so that none lies past what is copied.
	commits, groupErr := t.sourceCommits(ctx, refresh)
	failures, err := t.resume(ctx)
	if err == nil && refresh {
		err = t.carrySettings(ctx)
	}
	if err == nil {
		began := t.Now()
		failures = append(failures, t.copyPartitions(ctx)...)
		if len(failures) == 0 {
			t.noteCaughtUp(began)
		}
		err = t.checkpoint(ctx, refresh || len(failures) > 0)
	}
	if err == nil && refresh && ctx.Err() == nil {
		err = cmp.Or(t.carryGroups(ctx, commits), groupErr, t.carryPermissions(ctx))
	}
	if err != nil {
		failures = append(failures, err)
	}
	if len(failures) > 0 {
		t.refreshedAt = time.Time{}
		return failures
	}
	if refresh {
		t.refreshedAt = time.Now()
	}
	return nil
}

// open finds both topics, makes what the destination lacks, and starts afresh if either has been replaced.
func (t *topicCopy) open(ctx context.Context) error {
	source, err := t.Source.Topic(ctx, t.name.from)
	if err != nil {
		return err
	}
	if settings.IsInternalTopic(t.name.to) {
		return refusedError{fault.Invalid.Errorf("the name %s is Kafka's own", t.name.to).
			Remedy("give it another, as %s:NEW_NAME", t.name.from)}
	}
	dest, err := t.Dest.Topic(ctx, t.name.to)
	if errors.Is(err, fault.NotFound) {
		if err = t.CreateTopic(ctx, t.name.to, t.accessFor(source)); err == nil {
			dest, err = t.Dest.Topic(ctx, t.name.to)
		}
	}
	if err != nil {
		return err
	}
	if source != t.source || dest != t.dest {
		t.close()
		if t.isSame(source, dest) {
			return refusedError{fault.Invalid.Errorf("the source and the destination are the same topic").
				Remedy("give it another name, as %s:NEW_NAME", t.name.from)}
		}
		if err := t.openStateFolder(ctx, dest); err != nil {
			return err
		}
		if t.state, err = loadState(t.Disk, t.stateFolder, t.warn); err != nil {
			return err
		}
		t.source, t.dest, t.partitions, t.carried = source, dest, map[int]*partitionCopy{}, map[string]bool{}
		t.output = produce.NewTopic(t.Dest, dest, produce.Env{Now: t.Now, Log: t.Log})
	}
	return t.addPartitions(ctx)
}

func (t *topicCopy) isSame(source, dest source.Topic) bool {
	if source.Info().ID != dest.Info().ID {
		return false
	}
	// A folder that cp made has the same ids.
	from, _ := os.Stat(t.Source.Traits().Folder)
	to, _ := os.Stat(t.Dest.Traits().Folder)
	return from == nil || to == nil || os.SameFile(from, to)
}

func (t *topicCopy) addPartitions(ctx context.Context) error {
	info, has := t.source.Info(), t.dest.Info().Partitions
	for number := info.Partitions; number < has; number++ {
		start, end, err := t.dest.Partition(number).Bounds(ctx)
		if err != nil {
			return err
		}
		if end > start {
			return t.errOtherRecords("the source has no partition %d", number)
		}
		t.warnOnce("partitions", fault.Invalid.Errorf(
			"the destination has %d partitions and the source %d, so new records' keys will go elsewhere", has, info.Partitions))
	}
	if has < info.Partitions {
		if err := t.dest.Grow(ctx, info.Partitions); err != nil {
			return err
		}
		if t.dest.Info().Partitions < info.Partitions {
			return fault.Stale.Errorf("the destination does not show its new partitions yet")
		}
	}
	for number := range info.Partitions {
		if t.partitions[number] == nil && !info.Absent[number] {
			t.partitions[number] = newPartitionCopy(t, number)
		}
	}
	return nil
}

func (t *topicCopy) errOtherRecords(format string, args ...any) error {
	remedy := fmt.Sprintf("copy to a new topic, as %s:NEW_NAME", t.name.from)
	if t.toCluster() {
		remedy += ", or give the --state-dir of the copy that wrote them"
	}
	how := fmt.Sprintf(format, args...)
	return refusedError{fault.Exists.Errorf("the destination's topic %s holds other records: %s", t.name.to, how).Remedy("%s", remedy)}
}

// eachPartition runs work on some partitions at once, and returns their errors.
func (t *topicCopy) eachPartition(ctx context.Context, partitions []*partitionCopy, work func(*partitionCopy) error) partitionErrors {
	errs := make([]error, len(partitions))
	var all sync.WaitGroup
	for i, p := range partitions {
		if errs[i] = t.partitionSlots.Acquire(ctx, 1); errs[i] == nil {
			all.Go(func() {
				defer t.partitionSlots.Release(1)
				errs[i] = work(p)
			})
		}
	}
	all.Wait()
	var failures partitionErrors
	for i, err := range errs {
		if err != nil {
			partitions[i].resumed = false
			failures = append(failures, fmt.Errorf("partition %d: %w", partitions[i].number, err))
		}
	}
	return failures
}

func (t *topicCopy) partitionsWhere(wanted func(*partitionCopy) bool) (partitions []*partitionCopy) {
	for number := range t.source.Info().Partitions {
		if p := t.partitions[number]; p != nil && wanted(p) {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// copyPartitions takes a checkpoint each second meanwhile, which bounds what the next run compares.
func (t *topicCopy) copyPartitions(ctx context.Context) partitionErrors {
	now := source.AsOfNow(ctx)
	behind := t.partitionsWhere(func(p *partitionCopy) bool { return p.resumed && p.isBehind(now) })
	if len(behind) == 0 {
		return nil
	}
	copying, stop := context.WithCancel(ctx)
	var saver sync.WaitGroup
	saver.Go(func() {
		for retry.Sleep(copying, checkpointInterval) {
			_ = t.checkpoint(ctx, false) // the checkpoint at the end of the pass reports any lasting error
		}
	})
	defer saver.Wait()
	defer stop()
	return t.eachPartition(ctx, behind, func(p *partitionCopy) error {
		if p.mayBeCompacted() {
			return p.copyWithTombstones(ctx)
		}
		return p.copyNew(ctx)
	})
}

// noteCaughtUp sets CaughtUpMs. If nothing else has changed it does so only once a minute, to spare an idle copy the checkpoints.
func (t *topicCopy) noteCaughtUp(at time.Time) {
	if t.source.Info().Settings.Compact && (t.unsaved || at.Sub(time.UnixMilli(t.state.CaughtUpMs)) > time.Minute) {
		t.change(func(s *state) { s.CaughtUpMs = at.UnixMilli() })
	}
}

func (t *topicCopy) warn(err error) { fault.Report(t.Log, t.name.from, err) }

func (t *topicCopy) warnOnce(subject string, err error) {
	if _, told := t.warned.LoadOrStore(subject, true); !told {
		t.warn(err)
	}
}

func (t *topicCopy) close() {
	for _, p := range t.partitions {
		p.stopWatching()
	}
	if err := t.checkpoint(context.Background(), true); err != nil && !errors.Is(err, fault.Stale) {
		t.warn(fmt.Errorf("the next copy will have more to compare: %w", err))
	}
	if t.stateLock != nil {
		_ = t.stateLock.Close() // nothing was written through it
	}
	t.source, t.dest, t.stateLock, t.partitions, t.unsaved = nil, nil, nil, nil, false
}
