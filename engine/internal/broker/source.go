// Package broker is the read-only source over a Kafka broker's data folder, or a
// copy of some of its partition folders. The broker may be stopped, crashed or
// running. Nothing in the folder is changed or locked.
package broker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"topicfs/engine/internal/backend"
	"topicfs/engine/internal/backend/logreader"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/segment"
)

// Options says how a folder is opened.
type Options struct {
	Settings *settings.Mount
	Log      *slog.Logger
	// CacheDir keeps position indexes between runs. Empty means the user's cache folder.
	CacheDir string
}

// Source implements backend.Source.
type Source struct {
	dir      string
	cacheDir string // "" if there is none
	opts     Options
	defaults *settings.Topic
	pool     *segment.Pool
	watcher  logreader.Watcher

	mu     sync.Mutex
	root   *root
	topics map[string]*topic
	closed bool
}

// Open opens a folder that Recognize has accepted.
func Open(dir string, opts Options) (*Source, error) {
	defaults, err := opts.Settings.Topic(nil)
	if err != nil {
		return nil, err
	}
	files, err := disk.OpenFileLimit()
	if err != nil {
		return nil, err
	}
	s := &Source{dir: dir, opts: opts, defaults: defaults, pool: segment.NewPool(disk.OS{}, files/2), topics: map[string]*topic{}}
	if s.cacheDir, err = cacheFor(dir, opts); err != nil {
		return nil, err
	}
	_, err = s.currentRoot()
	return s, err
}

func (s *Source) Traits() backend.Traits {
	return backend.Traits{ReadOnly: true, CostlySizes: true, SegmentFiles: true, UnknownPolicy: true, Folder: s.dir}
}

// currentRoot reads the root again whenever it may have changed.
func (s *Source) currentRoot() (*root, error) {
	info, err := os.Stat(s.dir)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, fault.Closed.Errorf("%s has been closed", s.dir)
	}
	if s.root == nil || !s.root.listed.Covers(info.ModTime()) {
		listed := disk.Listed{At: time.Now(), Modified: info.ModTime()}
		fresh, err := readRoot(s.dir)
		if err != nil {
			return nil, err
		}
		fresh.listed = listed
		if fresh.checkpointErr != nil && (s.root == nil || s.root.checkpointErr == nil) {
			fault.Report(s.opts.Log, s.dir, fresh.checkpointErr)
		}
		s.root = fresh
	}
	return s.root, nil
}

func (s *Source) Topics(context.Context) ([]string, error) {
	root, err := s.currentRoot()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(root.partitions)), isInternal), nil
}

func (s *Source) Topic(_ context.Context, name string) (backend.Topic, error) {
	root, err := s.currentRoot()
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

func (s *Source) CreateTopic(context.Context, string, backend.Access) error { return errReadOnly() }
func (s *Source) DeleteTopic(context.Context, string) error                 { return errReadOnly() }

func errReadOnly() error { return fault.ReadOnly.Errorf("a broker's folder is only ever read") }

func (s *Source) Close() error {
	s.mu.Lock()
	s.closed = true
	topics := slices.Collect(maps.Values(s.topics))
	s.mu.Unlock()
	var err error
	for _, t := range topics {
		for _, p := range t.state.Load().parts {
			err = errors.Join(err, p.close())
		}
	}
	return errors.Join(err, s.watcher.Close())
}

// cacheFor keeps apart the indexes of different folders and isolation levels.
func cacheFor(dir string, opts Options) (string, error) {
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
	if inside, err := filepath.Rel(dir, cache); err == nil && filepath.IsLocal(inside) {
		if opts.CacheDir == "" {
			return "", nil
		}
		return "", fault.Invalid.Errorf("the cache folder %s lies inside the broker's folder, which is never changed", cache).
			Remedy("give another --cache-dir")
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s %t", dir, opts.Settings.ReadCommitted))
	return filepath.Join(cache, fmt.Sprintf("broker-%x", key[:8])), nil
}
