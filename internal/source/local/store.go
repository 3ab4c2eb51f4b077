// Package local is the source that keeps topics in a data folder of its own, and
// does the background work that holds them to their settings.
//
// A topic exists exactly while its metadata file does. Creating and growing make
// the partitions' folders first and commit by writing that file. Deleting commits
// by renaming it. Whatever a crash leaves of either, the next start tidies.
package local

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"topicfs/internal/archive"
	"topicfs/internal/auth"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/objects"
	"topicfs/internal/base/producers"
	"topicfs/internal/base/settings"
	"topicfs/internal/base/watermark"
	"topicfs/internal/source"
	"topicfs/internal/source/fragments"
	"topicfs/internal/source/local/format1"
	"topicfs/internal/source/local/txn"
	"topicfs/internal/source/logreader"
	"topicfs/segment"
)

// maxPartitions bounds the partitions of all topics together. It also keeps the
// folders of a topic with the longest name within NAME_MAX.
const maxPartitions = 100_000

// Options says how a folder is opened. Only Metrics and ArchiveStore may be nil.
type Options struct {
	Settings *settings.Mount
	Log      *slog.Logger
	Metrics  *metrics.Metrics
	Disk     disk.FS
	Now      func() time.Time
	// ReadOnly takes no lock and changes no byte. The store is then a follower of the folder's writer.
	ReadOnly bool
	// NoCleaning keeps retention, compaction and packing from running unasked. Each log is then
	// opened, and recovered, at its first use.
	NoCleaning bool
	// Archive, unless empty, is the normalized location of the archive that a writer is to have. The folder remembers it.
	Archive string
	// CacheBytes and ArchiveStore are as in archive.Options.
	CacheBytes   int64
	ArchiveStore objects.Store
}

var (
	_ source.Store          = (*Store)(nil)
	_ source.StoreTopic     = (*topic)(nil)
	_ source.StorePartition = (*part)(nil)
	_ source.Archived       = (*Store)(nil)
)

// ForArchive returns the options of the folder's archive.
func (o *Options) ForArchive() archive.Options {
	return archive.Options{Settings: o.Settings, Log: o.Log, Metrics: o.Metrics, Now: o.Now, CacheBytes: o.CacheBytes, Store: o.ArchiveStore}
}

// Store is an open data folder.
type Store struct {
	dir      string
	readOnly bool
	settings *settings.Mount
	log      *slog.Logger
	metrics  *metrics.Metrics
	disk     disk.FS
	now      func() time.Time

	lock io.Closer
	life context.Context // ends at Close
	end  context.CancelFunc

	// These two each get a share of the open-file limit.
	pool *segment.Pool

	workers int

	changeMu   sync.Mutex          // serialises changes to the root folder, and guards these four
	loaded     bool                // whether the topics that were there at the start have been read
	partitions int                 // of all topics
	unfinished map[string]metadata // deleted topics whose folders still have their names
	listed     disk.Listed         // when a read-only store last read the root

	mu     sync.RWMutex
	topics map[string]*topic
	broken map[string]error // topics whose metadata cannot be used

	archive       archiving
	auth          *auth.Store
	state         stateLog
	txns          *txn.Coordinator                    // nil in a read-only store
	started       atomic.Bool                         // whether txns has seen the logs that were open at the start
	permissionsMu sync.Mutex                          // keeps groups and their permissions in step; taken before changeMu
	members       atomic.Pointer[source.MemberLister] // nil unless the folder is served to Kafka's clients

	producers   *producers.Registry
	producerIDs producerIDs
	epochs      epochs

	jobs        jobs
	compactions compactions
	trash       trash
	fragments   *fragments.File
	watcher     logreader.Watcher              // of a read-only store
	format1     atomic.Pointer[[]format1.Undo] // nil unless a read-only store follows a folder of that format
	watermarks  *watermark.Table
	reserve     reserve
	held        heldRoom
	fullUntil   atomic.Int64 // the disk counts as full until then, in Unix milliseconds
}

// Open opens a data folder. Unless it is read-only, it makes a missing one and recovers from a crash.
func Open(ctx context.Context, dir string, opts Options) (*Store, error) {
	s, err := newStore(dir, opts)
	if err != nil {
		return nil, err
	}
	if s.readOnly {
		err = s.follow()
	} else if s.lock, err = claim(ctx, s.disk, dir); err == nil {
		err = s.startWriting(ctx, opts.Archive)
	}
	if err != nil {
		return nil, errors.Join(s.explainFull(err), s.Close())
	}
	return s, nil
}

// startWriting needs the folder's lock.
func (s *Store) startWriting(ctx context.Context, archive string) error {
	s.watermarks = watermark.In(s.disk, s.dir)
	err := s.archive.open(ctx, archive)
	if err == nil {
		err = s.recover(ctx)
	}
	if err == nil {
		s.archive.start()
	}
	return err
}

func newStore(dir string, opts Options) (*Store, error) {
	files, err := disk.OpenFileLimit()
	if err != nil {
		return nil, err
	}
	s := &Store{
		dir: dir, readOnly: opts.ReadOnly, settings: opts.Settings,
		log: opts.Log, metrics: opts.Metrics, disk: opts.Disk, now: opts.Now,

		// More than a quarter is left for files in passing, open segments/ files and sockets.
		pool: segment.NewPool(opts.Disk, files/2),

		workers: min(max(files/32, 1), 16),

		unfinished: map[string]metadata{}, topics: map[string]*topic{}, broken: map[string]error{},

		compactions: newCompactions(), fragments: fragments.In(opts.Disk, dir),
		producers: producers.NewRegistry(producers.Max, opts.Settings.ProducerIDExpirationMs, opts.Now),
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.reserve.disk, s.reserve.path = s.disk, s.path(reserveName)
	s.held.disk, s.held.path = s.disk, s.path(heldName)
	s.jobs.cleans = !opts.ReadOnly && !opts.NoCleaning
	s.state.store, s.auth = s, auth.NewStore(authFolder{s}, s.log)
	s.archive.store, s.archive.opts = s, opts.ForArchive()
	s.defineJobs()
	return s, nil
}

func (s *Store) report(path string, err error) { fault.Report(s.log, path, err) }

func (s *Store) checkOpen() error {
	if s.life.Err() != nil {
		return fault.Closed.Errorf("%s has been closed", s.dir)
	}
	return nil
}

func (s *Store) Traits() source.Traits {
	return source.Traits{ReadOnly: s.readOnly, SegmentFiles: true, Folder: s.dir}
}

func (s *Store) Fragments() *fragments.File { return s.fragments }

// Topics lists those with damaged metadata too, so that none vanishes without a word.
func (s *Store) Topics(context.Context) ([]string, error) {
	if err := s.refresh(); err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	names := slices.AppendSeq(slices.Collect(maps.Keys(s.topics)), maps.Keys(s.broken))
	slices.Sort(names)
	return names, nil
}

func (s *Store) Topic(_ context.Context, name string) (source.Topic, error) {
	if err := s.refresh(); err != nil {
		return nil, err
	}
	t, err := s.find(name)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (s *Store) ListBounds(ctx context.Context, names []string) (map[string][]source.Bounds, error) {
	return source.BoundsOfEach(ctx, s, names)
}

func (s *Store) find(name string) (*topic, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.topics[name]; t != nil {
		return t, nil
	}
	if err := s.broken[name]; err != nil {
		return nil, err
	}
	return nil, fault.NotFound.Errorf("there is no topic %q", name)
}

func (s *Store) allTopics() []*topic {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.topics))
}

func (s *Store) allParts() (parts []*part) {
	for _, t := range s.allTopics() {
		parts = append(parts, t.parts()...)
	}
	return parts
}

// eachPart runs work on several partitions at a time, so that their syncs share
// the disk's flushes. It returns the first error, after all have run.
func (s *Store) eachPart(parts []*part, work func(*part) error) error {
	var workers errgroup.Group
	workers.SetLimit(s.workers)
	for _, p := range parts {
		workers.Go(func() error { return work(p) })
	}
	return workers.Wait()
}

func (s *Store) Close() error {
	var unarchived error
	if s.started.Load() && s.life.Err() == nil {
		s.txns.Settle() // so that the next start need not open these logs
		unarchived = s.archive.finish()
	}
	s.changeMu.Lock()
	closed := s.life.Err() != nil
	s.end()
	s.changeMu.Unlock()
	if closed {
		return nil
	}
	s.stopJobs()
	s.archive.close()
	// It may be long until the folder is opened again, and deleted records must not stay on the disk until then.
	s.emptyTrash()
	err := s.eachPart(s.allParts(), (*part).close)
	for _, t := range s.allTopics() {
		t.flush.stop()
	}
	err = errors.Join(err, s.state.close())
	if s.lock != nil {
		if err == nil {
			s.markClean()
		}
		err = errors.Join(err, s.watermarks.Remove(), s.held.close(), s.lock.Close())
	}
	return errors.Join(err, s.watcher.Close(), unarchived)
}
