package cli

import (
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/engine"
	"topicfs/internal/base/settings"
)

// sourceFlags are those of every command that opens a SOURCE.
func sourceFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "config", Aliases: []string{"F"}, KeepSpace: true,
			Usage: "read settings from `FILE`, such as a broker's server.properties or a client's file"},
		&cli.StringSliceFlag{Name: "X", KeepSpace: true, Usage: "set `KEY=VALUE`, above any file"},
		&cli.StringFlag{Name: "cache-dir", Usage: "keep what is derived from a broker's folder, or fetched from a cluster, in `DIR`"},
		&cli.StringFlag{Name: "cache-bytes", Usage: "let the cache grow to `SIZE`, such as 10GiB"},
	}
}

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage}
}

func allowDeleteFlag() cli.Flag {
	return switchFlag("allow-delete", "on a cluster, allow rmdir, rm and delete-before")
}

// source is a SOURCE argument with all that is needed to open it.
type source struct {
	name    string // a folder's absolute path, or an address
	options engine.Options
}

// likeAnAddress keeps a slip from making a local folder that passes for a cluster.
var likeAnAddress = regexp.MustCompile(`^kafka:|^[^/]+:\d+/?$`)

func (s source) isFolder() bool { return !strings.Contains(s.name, "://") }

// readSource reads the first argument and sourceFlags, and logs the settings' warnings.
func readSource(c *cli.Context, log *slog.Logger) (s source, err error) {
	s = source{name: c.Args().First(), options: engine.Options{Log: log, AllowDelete: c.Bool("allow-delete")}}
	if c.IsSet("cache-bytes") {
		if s.options.CacheBytes, err = positiveFlag(c, "cache-bytes", settings.ParseBytes); err != nil {
			return s, err
		}
	}
	if s.options.CacheDir, err = absolute(c.String("cache-dir")); err != nil {
		return s, err
	}
	load := settings.Load
	if s.isFolder() {
		if _, err := os.Stat(s.name); err != nil && likeAnAddress.MatchString(s.name) {
			return s, usageErrorf("SOURCE looks like an address: write kafka://HOST:PORT for a cluster, or put ./ before a new folder's name")
		}
		load = settings.LoadForFolder
		if s.name, err = absolute(s.name); err != nil {
			return s, err
		}
	}
	var warnings []string
	s.options.Settings, warnings, err = load(c.StringSlice("config"), c.StringSlice("X"))
	for _, warning := range warnings {
		log.Warn(warning)
	}
	return s, err
}

// absolute leaves a path that was not given empty.
func absolute(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	return filepath.Abs(path)
}
