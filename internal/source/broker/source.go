// Package broker is the read-only source over a Kafka broker's data folders, or a
// copy of some of its partition folders. The broker may be stopped, crashed or
// running. Nothing in the folder is changed or locked.
package broker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/source/fragments"
	"topicfs/internal/source/logreader"
	"topicfs/segment"
)

// Options says how a folder is opened.
type Options struct {
	Settings *settings.Mount
	Log      *slog.Logger
	Now      func() time.Time
	// CacheDir keeps position indexes between runs. Empty means the user's cache folder.
	CacheDir string
}

// Source implements source.Source and source.Coordinator.
type Source struct {
	source.ReadOnlySource
	dirs     []string
	name     string // the folders, as log.dirs has them
	cacheDir string // "" if there is none
	opts     Options
	defaults *settings.Topic
	pool     *segment.Pool
	watcher  logreader.Watcher
	metadata metadata
	groups   groups

	mu     sync.Mutex
	root   *root
	topics map[string]*topic
	closed bool
}

// Open opens the folders of one broker, or of several in one cluster.
func Open(ctx context.Context, dirs []string, opts Options) (*Source, error) {
	defaults, err := opts.Settings.Topic(nil)
	if err != nil {
		return nil, err
	}
	files, err := disk.OpenFileLimit()
	if err != nil {
		return nil, err
	}
	s := &Source{
		ReadOnlySource: source.ReadOnlySource{Refusal: errReadOnly},
		dirs:           dirs, name: strings.Join(dirs, ","), opts: opts, defaults: defaults,
		pool: segment.NewPool(disk.OS{}, files/2), topics: map[string]*topic{},
	}
	s.metadata.replay, s.groups.logs = s.newReplay(metadataFolder), map[int]*offsetsLog{}
	if s.cacheDir, err = cacheFor(dirs, opts); err != nil {
		return nil, err
	}
	root, err := s.describedRoot(ctx)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.warnOfLostTopics(root)
	return s, nil
}

func (s *Source) newReplay(folder string) replay {
	return replay{pool: s.pool, report: func(err error) { fault.Report(s.opts.Log, folder, err) }}
}

func (s *Source) Traits() source.Traits {
	return source.Traits{ReadOnly: true, CostlySizes: true, SegmentFiles: true, UnknownPolicy: true, Folder: s.dirs[0]}
}

// currentRoot reads the root again whenever it may have changed.
func (s *Source) currentRoot() (_ *root, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, s.errClosed()
	}
	last := cmp.Or(s.root, &root{dirs: make([]*logDir, len(s.dirs))})
	dirs := make([]*logDir, len(s.dirs))
	for i, path := range s.dirs {
		if dirs[i], err = readLogDir(path, last.dirs[i]); err != nil {
			return nil, err
		}
	}
	if slices.Equal(dirs, last.dirs) {
		return last, nil
	}
	fresh, err := newRoot(dirs)
	if err != nil {
		return nil, err
	}
	for _, problem := range fresh.problems {
		if !slices.ContainsFunc(last.problems, func(known error) bool { return known.Error() == problem.Error() }) {
			fault.Report(s.opts.Log, s.name, problem)
		}
	}
	s.root = fresh
	return fresh, nil
}

// describedRoot also reads what the metadata log has gained.
func (s *Source) describedRoot(ctx context.Context) (*root, error) {
	root, err := s.currentRoot()
	if err != nil {
		return nil, err
	}
	s.metadata.catchUp(ctx, root)
	return root, ctx.Err()
}

func (s *Source) Topics(context.Context) ([]string, error) {
	root, err := s.currentRoot()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(root.partitions)), settings.IsInternalTopic), nil
}

func (s *Source) Topic(ctx context.Context, name string) (source.Topic, error) {
	root, err := s.describedRoot(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	t := s.topics[name]
	s.mu.Unlock()
	if t != nil && t.follow(root) == nil {
		return t, nil
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.topics[name]; other != t && other != nil {
		return other, nil
	}
	delete(s.topics, name)
	if len(root.partitions[name]) == 0 {
		return nil, fault.NotFound.Errorf("there is no topic %q", name)
	}
	if t, err = newTopic(s, name, root); err != nil {
		return nil, err
	}
	s.topics[name] = t
	return t, nil
}

func (s *Source) Fragments() *fragments.File { return nil }

func (s *Source) errClosed() error { return fault.Closed.Errorf("%s has been closed", s.name) }

var errReadOnly = fault.ReadOnly.Errorf("a broker's folder is only ever read")

func (s *Source) Close() error {
	s.mu.Lock()
	s.closed = true
	topics := slices.Collect(maps.Values(s.topics))
	s.mu.Unlock()
	s.metadata.close()
	s.groups.close()
	var err error
	for _, t := range topics {
		for _, p := range t.state.Load().parts {
			err = errors.Join(err, p.close())
		}
	}
	return errors.Join(err, s.watcher.Close())
}

// cacheFor keeps apart the indexes of different folders and isolation levels.
func cacheFor(dirs []string, opts Options) (string, error) {
	cache := opts.CacheDir
	if cache == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", nil // indexes are then built on every run
		}
		cache = filepath.Join(user, "topicfs")
	}
	cache, err := filepath.Abs(cache)
	if err != nil {
		return "", err
	}
	if slices.ContainsFunc(dirs, func(dir string) bool {
		inside, err := filepath.Rel(dir, cache)
		return err == nil && filepath.IsLocal(inside)
	}) {
		if opts.CacheDir == "" {
			return "", nil
		}
		return "", fault.Invalid.Errorf("the cache folder %s lies inside the broker's folder, which is never changed", cache).
			Remedy("give another --cache-dir")
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s %t", strings.Join(dirs, ","), opts.Settings.ReadCommitted))
	return filepath.Join(cache, fmt.Sprintf("broker-%x", key[:8])), nil
}
