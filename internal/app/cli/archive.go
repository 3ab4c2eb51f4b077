package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"topicfs/engine"
	"topicfs/internal/app/daemon"
	"topicfs/internal/archive"
	"topicfs/internal/base/objects"
	"topicfs/internal/vfs/tree/viewfile"
)

func archiveFlag() cli.Flag {
	return &cli.StringFlag{Name: "archive", Usage: "keep a live copy at `PLACE`, which is s3://BUCKET/PREFIX or a folder; the data folder remembers it"}
}

func asOfFlag() cli.Flag {
	return &cli.StringFlag{Name: "as-of", Usage: "take an archive as it stood at `TIME`, such as 14:05 (UTC), 2h or 2026-03-01T14:05+01:00"}
}

// readArchive normalizes an archive's location.
func readArchive(role, location string) (string, error) {
	if !objects.IsBucket(location) && !strings.Contains(location, "://") {
		if err := checkFolderName(role, location); err != nil {
			return "", err
		}
	}
	location, err := objects.Normalize(location)
	if err != nil {
		return "", usageError{fmt.Errorf("%s: %w", role, err)}
	}
	return location, nil
}

// readAsOf returns the zero time without the flag.
func readAsOf(c *cli.Context) (time.Time, error) {
	if !c.IsSet("as-of") {
		return time.Time{}, nil
	}
	now := time.Now()
	ms, ok := viewfile.ParseTime(strings.TrimSpace(c.String("as-of")), now)
	if !ok {
		return time.Time{}, usageErrorf("--as-of: %q is no time such as 14:05, 2h or 2026-03-01T14:05+01:00", c.String("as-of"))
	} else if viewfile.IsYetToCome(ms, now) {
		return time.Time{}, usageErrorf("--as-of: %s is yet to come; times are in UTC unless they name a zone", c.String("as-of"))
	}
	return time.UnixMilli(ms), nil
}

func restoreCommand() command {
	return command{
		name:    "restore",
		args:    "ARCHIVE DATA",
		summary: "make a data folder from an archive, and take that over",
		details: `Makes the new data folder DATA from ARCHIVE, which is s3://BUCKET/PREFIX or a folder. It
fetches only what it needs to take writes, and records are then read from the archive.
The folder that wrote the archive so far can no longer change it, and stops taking writes.
To get topics out and leave that folder alone, use topicfs copy.`,
		example: "topicfs restore s3://bucket/prefix data\ntopicfs restore --all --as-of 14:05 /backup/archive data",
		flags: append(settingsFlags(), asOfFlag(),
			switchFlag("all", "download every segment too")),
		run: runRestore,
	}
}

func runRestore(c *cli.Context) error {
	location, err := readArchive("ARCHIVE", c.Args().First())
	if err != nil {
		return err
	}
	dir := c.Args().Get(1)
	if err := checkFolderName("DATA", dir); err != nil {
		return err
	}
	restore := engine.RestoreOptions{All: c.Bool("all")}
	if restore.AsOf, err = readAsOf(c); err != nil {
		return err
	}
	progress := newCopyProgress(c.App.ErrWriter)
	folder := daemon.Source{Name: dir, ConfigFiles: c.StringSlice("config"), Overrides: c.StringSlice("X")}
	opts, err := folder.Options(slog.New(daemon.NewLogHandler(progress)))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills
	var done, due atomic.Int64
	restore.Progress = func(bytes, all int64) { done.Store(bytes); due.Store(all) }
	finish := progress.show(func() (int64, int64) { return done.Load(), due.Load() })
	restored, err := engine.Restore(ctx, location, dir, opts, restore)
	finish()
	if err != nil {
		return err
	}
	where := "are read from the archive"
	if restore.All {
		where = "are on the disk"
	}
	_, err = fmt.Fprintf(c.App.Writer, "restored %s as of %s; %s of log %s\n",
		counted(restored.Topics, "topic"), restored.AsOf.UTC().Format(archive.TimeLayout), humanize.Bytes(uint64(restored.Bytes)), where)
	return err
}
