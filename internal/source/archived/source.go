// Package archived is the source that reads a data folder's archive: as it stood at some time, or following its writer.
package archived

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"topicfs/internal/archive"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/retry"
	"topicfs/internal/source"
	"topicfs/internal/source/fragments"
	"topicfs/internal/source/local"
	"topicfs/segment"
)

var (
	_ source.Source     = (*Source)(nil)
	_ source.Archived   = (*Source)(nil)
	_ source.Polled     = (*Source)(nil)
	_ source.OwnedTopic = (*topic)(nil)
)

// Source is an open archive. It holds the image in memory, and asks the store only for records and for new points.
type Source struct {
	source.ReadOnlySource
	archive *archive.Archive
	opts    archive.Options
	pool    *segment.Pool
	// isPast says that the image never changes, so that no transaction that is open in it can ever commit.
	isPast   bool
	stop     context.CancelFunc
	followed sync.WaitGroup
	groups   groups
	polling  *semaphore.Weighted // keeps the images in order; its holder may read polledAt without mu

	mu       sync.Mutex
	topics   map[string]*topic
	broken   map[string]error
	takenAt  time.Time
	rewinds  int
	polledAt time.Time
	trouble  error
}

// Open opens the archive at a normalized location. Unless asOf is zero, it shows the state at that time.
func Open(ctx context.Context, location string, asOf time.Time, opts archive.Options) (*Source, error) {
	began := time.Now()
	a, err := archive.Open(ctx, location, opts)
	if err != nil {
		return nil, err
	}
	image, rewinds := a.Latest()
	if !asOf.IsZero() {
		if image, err = a.AsOf(ctx, asOf); err != nil {
			a.Close()
			return nil, err
		}
	}
	s := &Source{
		ReadOnlySource: source.ReadOnlySource{Refusal: errReadOnly},
		archive:        a, opts: opts, pool: segment.NewPool(disk.OS{}, 1<<20), isPast: !asOf.IsZero(),
		topics: map[string]*topic{}, rewinds: rewinds, polledAt: began, polling: semaphore.NewWeighted(1),
	}
	s.groups.init(s)
	s.show(image, rewinds)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	if !s.isPast {
		s.followed.Go(func() { s.follow(ctx) })
	}
	return s, nil
}

func (s *Source) follow(ctx context.Context) {
	for retry.Sleep(ctx, archive.PollInterval) {
		s.CatchUp(ctx)
	}
}

// CatchUp implements source.Polled. ArchiveStatus has any error.
func (s *Source) CatchUp(ctx context.Context) {
	if s.isPast || s.polling.Acquire(ctx, 1) != nil {
		return
	}
	defer s.polling.Release(1)
	began := time.Now()
	changed, err := s.archive.Poll(ctx, s.polledAt)
	if ctx.Err() != nil {
		return
	}
	// A reader that has missed an object may have brought the catalog up to date too.
	if changed || !s.archive.Describe().AsOf.Equal(s.shownAt()) {
		s.show(s.archive.Latest())
	}
	s.mu.Lock()
	isNew := err != nil && s.trouble == nil
	if s.trouble = err; err == nil {
		s.polledAt = began
	}
	s.mu.Unlock()
	if isNew {
		fault.Report(s.opts.Log, s.archive.Location(), err)
	}
}

func (s *Source) shownAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takenAt
}

// show puts an image in force. The groups come last, so that none is ever ahead of its records.
func (s *Source) show(image archive.Image, rewinds int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasRewound := rewinds != s.rewinds
	known := s.topics
	s.topics, s.broken, s.rewinds = map[string]*topic{}, map[string]error{}, rewinds
	if image.TimeMs != 0 {
		s.takenAt = time.UnixMilli(image.TimeMs)
	}
	for path, payload := range image.Files {
		name, isTopic := local.ArchivedTopicName(path)
		if !isTopic {
			continue
		}
		t, err := s.topicFor(name, payload, known[name])
		if err != nil {
			s.broken[name] = fault.Damaged.Errorf("the topic %s cannot be opened: %w", name, err)
			continue
		}
		t.show(image, wasRewound)
		s.topics[name] = t
	}
	for name, t := range known {
		if s.topics[name] != t {
			t.end(fault.TopicDeleted(name), true)
		}
	}
	s.groups.log.show(image.Logs[local.StateLogID], wasRewound)
}

func (s *Source) Traits() source.Traits { return source.Traits{ReadOnly: true, SegmentFiles: true} }

// ArchiveStatus has the time since the store last answered as the lag, if it does not.
func (s *Source) ArchiveStatus() (archive.Status, bool) {
	status := s.archive.Describe()
	s.mu.Lock()
	defer s.mu.Unlock()
	if status.State, status.AsOf = archive.Current, s.takenAt; s.trouble != nil {
		status.State, status.Lag, status.Trouble = archive.Failing, time.Since(s.polledAt), s.trouble
	}
	return status, true
}

func (s *Source) Topics(context.Context) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := slices.AppendSeq(slices.Collect(maps.Keys(s.topics)), maps.Keys(s.broken))
	slices.Sort(names)
	return names, nil
}

func (s *Source) Topic(_ context.Context, name string) (source.Topic, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.topics[name]; t != nil {
		return t, nil
	} else if err := s.broken[name]; err != nil {
		return nil, err
	}
	return nil, fault.NotFound.Errorf("there is no topic %q", name)
}

func (s *Source) ListBounds(ctx context.Context, names []string) (map[string][]source.Bounds, error) {
	return source.BoundsOfEach(ctx, s, names)
}

func (s *Source) Fragments() *fragments.File { return nil }

var errReadOnly = fault.ReadOnly.Errorf("an archive is only ever read").Remedy("to write, run topicfs restore")

func (s *Source) Close() error {
	s.stop()
	s.archive.Close()
	s.followed.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	cause := fault.Closed.Errorf("%s has been closed", s.archive.Location())
	for _, t := range s.topics {
		t.end(cause, false)
	}
	s.groups.log.end(cause)
	return nil
}
