// Package transfer copies topics from any source to a data folder or a cluster.
//
// The destination's own end says how far a copy has got, so no kill can leave a record missing
// or twice. A checkpoint only says up to where its records are known to be the source's: those
// past it are compared before more are added.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/engine"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

const (
	// These two bound the memory and the requests in flight, however much is copied.
	maxTopicsAtOnce     = 8
	maxPartitionsAtOnce = 4

	// refreshInterval is how often a copy that follows looks for new topics, partitions, settings and commits.
	refreshInterval = 2 * time.Second
)

// Copier is one run of a copy. Set its fields, add any topics, and call Run once.
type Copier struct {
	Source, Dest source.Source
	// CreateTopic makes a topic with one partition in Dest, once it has checked the name.
	CreateTopic  func(ctx context.Context, name string, access source.Access) error
	DestSettings *settings.Mount
	Log          *slog.Logger
	Now          func() time.Time
	// Disk holds the checkpoints.
	Disk disk.FS

	Groups, Follow, SkipDamaged bool
	// StateDir keeps the checkpoints of copies to clusters. A data folder holds its own.
	StateDir string

	names                      []rename
	topicSlots, partitionSlots *semaphore.Weighted
	commits                    commitCache

	topics, failed, doubtful, groups atomic.Int64
	records, bytes, lost, damaged    atomic.Int64
	offsetsDone, offsetsDue          atomic.Int64
}

// NewCopier needs a writable destination, with one partition as its default.
func NewCopier(from, to *engine.Engine) *Copier {
	return &Copier{
		Source: from.Source(), Dest: to.Source(), CreateTopic: to.CreateTopic,
		DestSettings: to.Options().Settings, Disk: to.Options().Disk, Log: from.Options().Log, Now: from.Options().Now,
		topicSlots: semaphore.NewWeighted(maxTopicsAtOnce), partitionSlots: semaphore.NewWeighted(maxPartitionsAtOnce),
	}
}

type rename struct{ from, to string }

// Summary is what a run has done so far.
type Summary struct {
	// Failed counts those of Topics that were refused or met an error.
	Topics, Failed int
	// Doubtful counts the topics in which the destination may still have keys that the source has deleted.
	Doubtful int
	// Groups counts a group once for each topic in which it was set.
	Groups         int
	Records, Bytes int64
	// Lost counts the offsets that retention took first, and Damaged those that SkipDamaged passed over.
	Lost, Damaged int64
	// OffsetsDue is how many offsets are known to need copying, and OffsetsDone how many of them are done.
	OffsetsDone, OffsetsDue int64
}

// Add names a topic to be copied, and its name in the destination. With none, all listed topics are.
func (c *Copier) Add(from, to string) { c.names = append(c.names, rename{from, to}) }

// Summary may be called while Run runs.
func (c *Copier) Summary() Summary {
	return Summary{
		Topics: int(c.topics.Load()), Failed: int(c.failed.Load()), Doubtful: int(c.doubtful.Load()), Groups: int(c.groups.Load()),
		Records: c.records.Load(), Bytes: c.bytes.Load(), Lost: c.lost.Load(), Damaged: c.damaged.Load(),
		OffsetsDone: c.offsetsDone.Load(), OffsetsDue: c.offsetsDue.Load(),
	}
}

// Run copies until all is done, or with Follow until ctx ends or every named topic has failed.
// A topic's failure is logged and counted, and does not stop the others.
func (c *Copier) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	started := map[string]bool{}
	start := func(name rename) {
		if !started[name.to] {
			started[name.to] = true
			c.topics.Add(1)
			running.Go(func() { c.copyTopic(ctx, name) })
		}
	}
	for _, name := range c.names {
		start(name)
	}
	for trouble := (outage{log: c.Log, path: "the source"}); len(c.names) == 0; {
		names, err := c.Source.Topics(ctx)
		for _, name := range names {
			if !c.isEmptyInternal(ctx, name) {
				start(rename{name, name})
			}
		}
		if !c.Follow {
			return err
		}
		trouble.note(ctx, err)
		if !retry.Sleep(ctx, refreshInterval) {
			break
		}
	}
	return nil
}

// isEmptyInternal reports an empty topic with one of Kafka's own names, such as __consumer_offsets.
// A client can create one in a data folder just by asking for its metadata.
func (c *Copier) isEmptyInternal(ctx context.Context, name string) bool {
	if !settings.IsInternalTopic(name) {
		return false
	}
	listed, err := c.Source.ListBounds(ctx, []string{name})
	mayHaveRecords := func(b source.Bounds) bool { return b.End > b.Start || source.UnlessGone(b.Err) != nil }
	return err == nil && !slices.ContainsFunc(listed[name], mayHaveRecords)
}

func (c *Copier) copyTopic(ctx context.Context, name rename) {
	t := newTopicCopy(c, name)
	defer t.close()
	if err := t.run(ctx); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
		c.failed.Add(1)
		for _, cause := range causes(err) {
			fault.Report(c.Log, name.from, cause)
		}
	}
}

// partitionErrors is the errors of several partitions, each of which gets a line of its own.
type partitionErrors []error

func (e partitionErrors) Error() string   { return errors.Join(e...).Error() }
func (e partitionErrors) Unwrap() []error { return e }

func causes(err error) []error {
	if several, ok := errors.AsType[partitionErrors](err); ok {
		return several
	}
	return []error{err}
}

// refusedError is a reason not to copy a topic that no later try would change.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

func isFinal(err error) bool {
	return errors.As(err, new(refusedError)) || errors.Is(err, fault.Invalid) || errors.Is(err, fault.TooLarge)
}

// outage logs an error once for as long as it lasts, and logs its end.
type outage struct {
	log  *slog.Logger
	path string
	told string
}

func (o *outage) note(ctx context.Context, err error) {
	switch {
	case ctx.Err() != nil:
	case err == nil && o.told != "":
		o.told = ""
		o.log.Info(o.path + ": the copy goes on")
	case err != nil && causes(err)[0].Error() != o.told:
		first := causes(err)[0]
		o.told = first.Error()
		fault.Report(o.log, o.path, fmt.Errorf("the copy waits and tries again: %w", first))
	}
}
