package engine

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/base/objects"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
	"topicfs/internal/source/broker"
	"topicfs/internal/source/cluster"
	"topicfs/internal/source/folders"
	"topicfs/internal/source/local"
)

// clusterSchemes start a cluster's address. All but the first are how Kafka's own settings and logs write one.
var clusterSchemes = []string{"kafka", "plaintext", "ssl", "sasl_plaintext", "sasl_ssl"}

func isCluster(source string) bool {
	scheme, _, isURL := strings.Cut(source, "://")
	return isURL && slices.Contains(clusterSchemes, strings.ToLower(strings.TrimSpace(scheme)))
}

// Options says how a source is opened. The zero value gives the defaults.
type Options struct {
	// Config holds settings as key=value, like the command's -X. It stands above
	// ConfigFiles, which names properties files, like -F.
	Config, ConfigFiles []string
	// Log gets the warnings and background errors that no call returns, and a line for each deletion.
	Log *slog.Logger
	// ReadOnly refuses changes. A data folder is then not locked, and no byte in it changes.
	ReadOnly bool
	// NoCleaning keeps retention and compaction in a data folder from running in the background.
	NoCleaning bool
	// AllowDelete permits deleting topics, groups and records on a cluster.
	AllowDelete bool
	// Archive gives a data folder an archive, at s3://BUCKET/PREFIX or in a folder. The data folder remembers it.
	Archive string
	// AsOf, unless zero, opens an archive as it stood at that time.
	AsOf time.Time
	// CacheDir and CacheBytes place and bound what is kept of a cluster's records. CacheBytes also bounds the memory for an archive's.
	CacheDir   string
	CacheBytes int64
	// ConnectLater opens a cluster without asking whether it answers.
	ConnectLater bool
	// Now replaces the clock.
	Now func() time.Time

	// These are for topicfs's own front ends and tests. Settings replaces Config and ConfigFiles.
	Settings *settings.Mount
	Metrics  *metrics.Metrics
	Disk     disk.FS
}

// Open opens a source. A data folder that is missing is made, unless it is opened read-only.
// A broker's folders may be listed with commas.
func Open(ctx context.Context, source string, opts Options) (*Engine, error) {
	if err := opts.fillDefaults(source); err != nil {
		return nil, err
	}
	opened, err := openSource(ctx, source, opts)
	if err != nil {
		return nil, err
	}
	if _, isBrokers := opened.(*broker.Source); opts.Settings.AbortOpenTransactions && !isBrokers {
		opts.Log.Warn("open.transactions is ignored, since it applies only to a broker's folder")
	}
	return &Engine{source: opened, opts: opts, topics: map[string]*Topic{}}, nil
}

func (o *Options) fillDefaults(source string) (err error) {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	o.Disk = cmp.Or[disk.FS](o.Disk, disk.OS{})
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Archive != "" {
		if o.Archive, err = objects.Normalize(o.Archive); err != nil {
			return err
		}
	}
	if o.Settings != nil {
		return nil
	}
	files, err := settings.ReadFiles(o.ConfigFiles...)
	if err != nil {
		return err
	}
	parse := settings.ParseForFolder
	if isCluster(source) {
		parse = settings.Parse
	}
	var warnings []string
	if o.Settings, warnings, err = parse(files, o.Config); err != nil {
		return err
	}
	for _, warning := range warnings {
		o.Log.Warn(warning)
	}
	return nil
}

func openSource(ctx context.Context, source string, opts Options) (source.Source, error) {
	scheme, rest, isURL := strings.Cut(source, "://")
	if objects.IsBucket(source) {
		return openArchive(ctx, source, opts)
	}
	if isCluster(source) {
		if err := opts.checkArchiveOptions(folders.Broker); err != nil {
			return nil, err
		}
		if strings.EqualFold(strings.TrimSpace(scheme), "kafka") {
			source = rest
		}
		return cluster.Open(ctx, source, cluster.Options{
			Settings: opts.Settings, Log: opts.Log, ReadOnly: opts.ReadOnly, AllowDelete: opts.AllowDelete,
			CacheDir: opts.CacheDir, CacheBytes: opts.CacheBytes, ConnectLater: opts.ConnectLater,
		})
	}
	// The rest of a URL may hold a password, so only its scheme is repeated.
	if isURL {
		scheme = scheme[strings.LastIndexByte(scheme, '@')+1:]
		return nil, fault.Invalid.Errorf("a source of the kind %s:// cannot be opened", scheme).
			Remedy("give a data folder's path, kafka://HOST:PORT or s3://BUCKET/PREFIX")
	}
	if source == "" {
		return nil, fault.Invalid.Errorf("the source's name is empty")
	}
	return openFolder(ctx, source, opts)
}

func openFolder(ctx context.Context, source string, opts Options) (source.Source, error) {
	dirs := folders.Split(source)
	// The paths are made absolute, since the process may change its working folder later.
	if _, isReal := opts.Disk.(disk.OS); isReal {
		for i, dir := range dirs {
			var err error
			if dirs[i], err = filepath.Abs(dir); err != nil {
				return nil, err
			}
		}
	}
	kind, err := folders.Recognize(opts.Disk, dirs)
	if err != nil {
		return nil, err
	}
	if kind == folders.Archive {
		return openArchive(ctx, dirs[0], opts)
	}
	if err := opts.checkArchiveOptions(kind); err != nil {
		return nil, err
	}
	if kind == folders.Broker {
		return broker.Open(ctx, dirs, broker.Options{Settings: opts.Settings, Log: opts.Log, Now: opts.Now, CacheDir: opts.CacheDir})
	}
	return local.Open(ctx, dirs[0], opts.forFolder())
}

func (o *Options) forFolder() local.Options {
	return local.Options{
		Settings: o.Settings, Log: o.Log, Metrics: o.Metrics, Disk: o.Disk, Now: o.Now,
		ReadOnly: o.ReadOnly, NoCleaning: o.NoCleaning, Archive: o.Archive, CacheBytes: o.CacheBytes,
	}
}
