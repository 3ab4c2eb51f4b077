package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/engine"
	"topicfs/internal/base/settings"
	"topicfs/internal/daemon"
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
	return switchFlag("allow-delete", "on a cluster, allow rmdir, rm, delete and delete-before")
}

// likeAnAddress keeps a slip from making a local folder that passes for a cluster.
var likeAnAddress = regexp.MustCompile(`^kafka:|^[^/]+:\d+/?$`)

// readSource reads the first argument and sourceFlags.
func readSource(c *cli.Context) (daemon.Source, error) { return readNamedSource(c, c.Args().First()) }

func readNamedSource(c *cli.Context, name string) (s daemon.Source, err error) {
	s = daemon.Source{
		Name: name, ConfigFiles: c.StringSlice("config"), Overrides: c.StringSlice("X"),
		ReadOnly: c.Bool("read-only"), AllowDelete: c.Bool("allow-delete"),
	}
	if c.IsSet("cache-bytes") {
		if s.CacheBytes, err = positiveFlag(c, "cache-bytes", settings.ParseBytes); err != nil {
			return s, err
		}
	}
	if s.CacheDir, err = absolute(c.String("cache-dir")); err != nil || !s.IsFolder() {
		return s, err
	}
	if _, err := os.Stat(s.Name); err != nil && likeAnAddress.MatchString(s.Name) {
		return s, usageErrorf("SOURCE looks like an address: write kafka://HOST:PORT for a cluster, or put ./ before a new folder's name")
	}
	folders := engine.Folders(s.Name)
	for i := range folders {
		if folders[i], err = absolute(folders[i]); err != nil {
			return s, err
		}
	}
	s.Name = strings.Join(folders, ",")
	return s, nil
}

// absolute leaves a path that was not given empty.
func absolute(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	return filepath.Abs(path)
}
