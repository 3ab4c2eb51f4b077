// Package cluster is a live Kafka cluster as a source of topics. Kafka replicates,
// retains and compacts; this package routes requests and retries them.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/internal/base/batch"
	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/source/cluster/client"
	"topicfs/internal/source/cluster/spool"
	"topicfs/internal/source/fragments"
)

const defaultCacheBytes = 1 << 30

// Options says how a cluster is used.
type Options struct {
	Settings              *settings.Mount
	Log                   *slog.Logger
	ReadOnly, AllowDelete bool
	// CacheDir and CacheBytes may be zero, for the user's cache folder and 1 GiB.
	CacheDir   string
	CacheBytes int64
	// ConnectLater keeps Open from asking whether the cluster answers.
	ConnectLater bool
}

// Source implements source.Source.
type Source struct {
	opts   Options
	config *client.Config
	// A broker answers a connection's requests in turn, so fetches that wait for
	// records have a client of their own.
	client, longPolling     *client.Client
	longPollingHasAddresses atomic.Bool
	cache                   *spool.Cache
	fragments               *fragments.File
	access                  source.Access

	lifetime context.Context
	end      context.CancelFunc
	workers  sync.WaitGroup

	anyBroker   *anyBroker
	connections connections
	quota       quota

	follower follower
	watcher  watcher
	retained sync.Map // the groups that retain has just dealt with, and passes over for a while

	mu            sync.Mutex
	topics        map[string]*topic
	brokers       []kmsg.MetadataResponseBroker
	probes        map[int32]*probe // the latest of each broker
	idleProducers []*producer      // that no Append is using
}

// Open connects to the brokers at HOST:PORT[,HOST:PORT…], and fails unless one answers.
func Open(ctx context.Context, addresses string, opts Options) (*Source, error) {
	config, err := client.New(addresses, opts.Settings.Client)
	if err != nil {
		return nil, err
	}
	for _, warning := range config.Warnings {
		opts.Log.Warn(warning)
	}
	s := &Source{
		opts: opts, config: config, topics: map[string]*topic{},
		access: source.Access{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Mode: 0o755},
	}
	s.follower = follower{source: s, tails: map[*partition]*tail{}, polling: map[int32]bool{}}
	s.watcher = watcher{source: s, partitions: map[*partition]bool{}}
	s.connections.counts, s.probes = map[int32]int64{}, map[int32]*probe{}
	s.anyBroker = &anyBroker{source: s}
	s.quota.warn = func(err error) { s.warn("", err) }
	if s.client, err = newClient(config, &s.connections, &s.quota); err != nil {
		return nil, err
	}
	if s.longPolling, err = newClient(config, &s.connections, &s.quota); err != nil {
		s.client.Close()
		return nil, err
	}
	s.lifetime, s.end = context.WithCancel(context.Background())
	s.cache = spool.New(opts.CacheDir, cmp.Or(opts.CacheBytes, defaultCacheBytes), func(err error) { s.warn(opts.CacheDir, err) })
	s.fragments = fragments.In(disk.OS{}, spool.ParentDir(opts.CacheDir))
	if opts.ConnectLater {
		return s, nil
	}
	if err := s.checkConnection(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newClient(config *client.Config, hooks ...kgo.Hook) (*client.Client, error) {
	// Later versions name topics by id, which the library looks up in a cache that outlasts a recreated topic.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.OffsetCommit), lastCommitWithRetention)
	versions.SetMaxKeyVersion(int16(kmsg.OffsetFetch), 9)
	return config.NewClient(
		kgo.MaxVersions(versions),
		kgo.WithHooks(hooks...),
		kgo.DisableClientMetrics(),
		kgo.BrokerMaxReadBytes(2*batch.MaxBytes),
		kgo.BrokerMaxWriteBytes(2*batch.MaxBytes),
		kgo.RequestRetries(1),
		kgo.RetryBackoffFn(func(int) time.Duration { return firstBackoff }),
	)
}

// checkConnection gives up after a few tries rather than at the timeout, since the likely cause is a wrong address or setting.
func (s *Source) checkConnection(ctx context.Context) error {
	tries := 0
	return s.call(ctx, "connect", func(ctx context.Context) error {
		_, err := s.askMetadata(ctx, s.anyBroker, []string{})
		tries++
		if err != nil && tries == 3 && retriable(err) {
			return fault.Timeout.Errorf("cannot connect to the cluster at %s: %v", strings.Join(s.config.Seeds, ","), err).
				Remedy("check the address and security.protocol")
		}
		return err
	})
}

func (s *Source) Traits() source.Traits {
	return source.Traits{ReadOnly: s.opts.ReadOnly, Remote: true, CostlySizes: true, LargeBatches: true, NoDelete: !s.opts.AllowDelete}
}

func (s *Source) Fragments() *fragments.File { return s.fragments }

// Close has nothing to flush, since every write waited for its acknowledgement.
func (s *Source) Close() error {
	s.mu.Lock()
	s.end()
	for _, t := range s.topics {
		t.wakeAll()
	}
	s.mu.Unlock()
	s.client.Close()
	s.longPolling.Close()
	s.workers.Wait()
	return s.cache.Close()
}

// spawn runs work in the background, unless the source is closed.
func (s *Source) spawn(work func(ctx context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lifetime.Err() == nil {
		s.workers.Go(func() { work(s.lifetime) })
	}
}

func (s *Source) warn(path string, err error) { fault.Report(s.opts.Log, path, err) }

func (s *Source) checkDelete(what string) error {
	if s.opts.AllowDelete {
		return nil
	}
	return fault.NotPermitted.Errorf("deleting %s on a cluster is not allowed", what).Remedy("mount with --allow-delete")
}
