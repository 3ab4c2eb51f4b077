// Package daemon is the life of a long-running topicfs: it opens the source, starts the
// front ends, tells of its readiness, and stops on a signal. It is two processes: a
// keeper that lasts, and a server that can be replaced.
package daemon

import (
	"log/slog"
	"os"
	"strings"
	"time"

	"topicfs/engine"
	"topicfs/internal/base/settings"
	"topicfs/internal/source/folders"
)

// Config is what a daemon is asked to do. Its paths are absolute. A keeper hands it to
// the servers of later releases as JSON, so its fields keep their names.
type Config struct {
	Source Source

	// Mountpoint is empty for a daemon that only listens.
	Mountpoint             string
	AllowOther, ExactSizes bool
	KernelOptions          []string

	// Listen is nil unless Kafka's clients are served.
	Listen *Listen

	MetricsAddress   string
	PIDFile, LogFile string
}

// Source is a SOURCE argument with all that is needed to open it.
type Source struct {
	// Name is a folder's absolute path, or an address.
	Name                   string
	ConfigFiles, Overrides []string
	// WorkDir is the folder that a daemon in the background has left, from which the settings' paths start.
	WorkDir               string
	CacheDir              string
	CacheBytes            int64
	ReadOnly, AllowDelete bool
	// Archive is a normalized location. AsOf is fixed once, so that a later server shows the same.
	Archive string
	AsOf    time.Time
}

func (s Source) IsFolder() bool { return !strings.Contains(s.Name, "://") }

// CheckExists keeps a folder that is mistyped, or was moved away, from being made anew.
func (s Source) CheckExists() (err error) {
	if s.IsFolder() {
		_, err = os.Stat(folders.Split(s.Name)[0])
	}
	return err
}

// Options reads the settings, and logs their warnings.
func (s Source) Options(log *slog.Logger) (engine.Options, error) {
	files, err := settings.ReadFiles(s.ConfigFiles...)
	if err != nil {
		return engine.Options{}, err
	}
	return s.optionsFrom(files, log)
}

func (s Source) optionsFrom(files []settings.File, log *slog.Logger) (engine.Options, error) {
	parsed, warnings, err := settings.ParseFrom(s.WorkDir, s.IsFolder(), files, s.Overrides)
	for _, warning := range warnings {
		log.Warn(warning)
	}
	return engine.Options{
		Settings: parsed, Log: log, ReadOnly: s.ReadOnly, AllowDelete: s.AllowDelete, CacheDir: s.CacheDir, CacheBytes: s.CacheBytes,
		Archive: s.Archive, AsOf: s.AsOf,
	}, err
}
