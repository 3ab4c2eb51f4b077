package cli

import (
	"errors"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"topicfs/internal/app/daemon"
)

func mountCommand() command {
	return command{
		name:    "mount",
		args:    "SOURCE MNT",
		summary: "serve a source's topics as files",
		details: `Mounts SOURCE on the empty folder MNT, making either folder if it is missing, and
prints the retention in force. It serves until a signal or an unmount, and then
wakes blocked readers, flushes and exits. After a crash, run the same command again.`,
		example: `topicfs mount --daemon data mnt
topicfs mount data mnt -X retention.ms=30d -X num.partitions=4
topicfs mount --listen 9092 data mnt
topicfs mount --archive s3://bucket/prefix data mnt
topicfs mount /var/lib/kafka/data mnt
topicfs mount kafka://localhost:9092 mnt -F client.properties`,
		flags: slices.Concat(readingFlags(), []cli.Flag{
			archiveFlag(),
			switchFlag("daemon", "serve in the background, and return once the mount is usable"),
			switchFlag("read-only", "take no writes, and clean nothing"),
			switchFlag("allow-other", "let other users in, as far as each topic's owner and mode allow"),
			allowDeleteFlag(),
			switchFlag("exact-sizes", "on a broker's folder or a cluster, make stat read the records rather than estimate"),
			&cli.StringSliceFlag{Name: "kernel-option",
				Usage: "give the kernel a mount `OPTION`, such as noexec, noatime, sync or context=LABEL"},
		}, daemonFlags(), listenFlags()),
		run: runDaemon,
	}
}

// daemonFlags are those of mount and of serve.
func daemonFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "pid-file", Usage: "keep the daemon's process id in `FILE`"},
		&cli.StringFlag{Name: "log-file", Usage: "append the log to `FILE`"},
		&cli.StringFlag{Name: "metrics-listen", Usage: "serve Prometheus metrics on `[HOST:]PORT`, under /metrics"},
	}
}

func runDaemon(c *cli.Context) error {
	config := daemon.Config{
		AllowOther: c.Bool("allow-other"), ExactSizes: c.Bool("exact-sizes"),
		KernelOptions: c.StringSlice("kernel-option"),
	}
	var errs [6]error
	config.Source, errs[0] = readSource(c)
	config.Mountpoint, errs[1] = absolute(c.Args().Get(1))
	config.PIDFile, errs[2] = absolute(c.String("pid-file"))
	config.LogFile, errs[3] = absolute(c.String("log-file"))
	config.Listen, errs[4] = readListen(c, config.Source)
	config.MetricsAddress, errs[5] = metricsAddress(c)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if c.Bool("daemon") {
		config.Source.WorkDir, _ = os.Getwd() // if that has been removed, no path in it can be found anyway
		line := c.Lineage()[1].Args().Slice() // the app's arguments: this command, its flags and its own arguments
		return daemon.RunInBackground(c.Context, config, line, c.App.ErrWriter)
	}
	return daemon.Run(c.Context, config, c.App.ErrWriter)
}

func umountCommand() command {
	return command{
		name:    "umount",
		args:    "MNT",
		summary: "unmount, and wait until all is flushed",
		details: `Asks the daemon on MNT to stop, even if the mount is busy, and returns when all is
flushed and the daemon has gone. It waits up to archive.timeout.ms for an archive, and
fails if that is still behind. It also clears the mount of a daemon that has died.`,
		example: "topicfs umount mnt",
		run:     func(c *cli.Context) error { return daemon.Stop(c.Args().First()) },
	}
}

func reloadCommand() command {
	return command{
		name:    "reload",
		args:    "MNT",
		summary: "upgrade a daemon and read its settings again, with files kept open",
		details: `Replaces the server of the daemon on MNT with the binary that is now at its path, reads
its settings files again, and returns when the new one serves. Open files go on. If the
new server cannot start, the old one goes on and the reason is printed. For topicfs serve,
give its --pid-file as MNT.`,
		example: "topicfs reload mnt",
		run:     func(c *cli.Context) error { return daemon.Reload(c.Context, c.Args().First()) },
	}
}
