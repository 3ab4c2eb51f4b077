package cli

import (
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/internal/app/daemon"
	"topicfs/internal/base/objects"
	"topicfs/internal/base/settings"
	"topicfs/internal/source/folders"
)

func settingsFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "config", Aliases: []string{"F"}, KeepSpace: true,
			Usage: "read settings from `FILE`, such as a broker's server.properties or a client's file"},
		&cli.StringSliceFlag{Name: "X", KeepSpace: true, Usage: "set `KEY=VALUE`, above any file"},
	}
}

// readingFlags are those of a command that can read an archive.
func readingFlags() []cli.Flag { return append(sourceFlags(), asOfFlag()) }

// sourceFlags are those of every command that opens a SOURCE.
func sourceFlags() []cli.Flag {
	return append(settingsFlags(),
		&cli.StringFlag{Name: "cache-dir", Usage: "keep what is derived from a broker's folder, or fetched from a cluster, in `DIR`"},
		cacheBytesFlag(),
	)
}

func cacheBytesFlag() cli.Flag {
	return &cli.StringFlag{Name: "cache-bytes", Usage: "let the cache grow to `SIZE`, such as 10GiB; an archive's is in memory"}
}

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage}
}

func allowDeleteFlag() cli.Flag {
	return switchFlag("allow-delete", "on a cluster, allow rmdir, rm, delete and delete-before")
}

// checkFolderName keeps a slip from making a local folder that passes for another machine's. As scp does,
// it takes a name with a colon before its first slash for a host's.
func checkFolderName(role, name string) error {
	first, _, _ := strings.Cut(name, "/")
	switch {
	case name == "-":
		return usageErrorf("%s cannot be standard input or output: give a data folder or kafka://HOST:PORT", role)
	case first == "~":
		return errTilde(name)
	case strings.Contains(first, ":") || strings.HasPrefix(name, "kafka//") || strings.HasPrefix(name, "s3//"):
		return usageErrorf("%s looks like an address: write kafka://HOST:PORT for a cluster or s3://BUCKET/PREFIX for an archive, mount another machine's folder first, "+
			"or put ./ before a local folder's name", role)
	}
	return nil
}

// readSource reads the first argument and sourceFlags.
func readSource(c *cli.Context) (daemon.Source, error) { return readNamedSource(c, c.Args().First()) }

func readNamedSource(c *cli.Context, name string) (s daemon.Source, err error) {
	s = daemon.Source{
		Name: name, ConfigFiles: c.StringSlice("config"), Overrides: c.StringSlice("X"),
		ReadOnly: c.Bool("read-only"), AllowDelete: c.Bool("allow-delete"),
	}
	if s.AsOf, err = readAsOf(c); err != nil {
		return s, err
	}
	if c.IsSet("archive") {
		if s.Archive, err = readArchive("--archive", c.String("archive")); err != nil {
			return s, err
		}
	}
	if objects.IsBucket(name) {
		if s.Name, err = readArchive("SOURCE", name); err != nil {
			return s, err
		}
	}
	if c.IsSet("cache-bytes") {
		if s.CacheBytes, err = positiveFlag(c, "cache-bytes", settings.ParseBytes); err != nil {
			return s, err
		}
	}
	if s.CacheDir, err = absolute(c.String("cache-dir")); err != nil || !s.IsFolder() {
		return s, err
	}
	if err := checkFolderName("SOURCE", s.Name); err != nil {
		return s, err
	}
	dirs := folders.Split(s.Name)
	for i := range dirs {
		if dirs[i], err = absolute(dirs[i]); err != nil {
			return s, err
		}
	}
	s.Name = strings.Join(dirs, ",")
	return s, nil
}

// absolute leaves a path that was not given empty.
func absolute(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	if strings.HasPrefix(path, "~/") {
		return "", errTilde(path)
	}
	return filepath.Abs(path)
}

// errTilde keeps a folder named ~ from being made. A shell leaves a tilde as it is in quotes, and in --flag=~/path.
func errTilde(path string) error {
	return usageErrorf("the ~ in %s was not expanded: write $HOME or the whole path, or put ./ before a folder of that name", path)
}
