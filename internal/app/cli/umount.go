package cli

import (
	"github.com/urfave/cli/v2"

	"topicfs/internal/app/daemon"
)

func umountCommand() command {
	return command{
		name:    "umount",
		args:    "MNT",
		summary: "unmount, and wait until all is flushed",
		details: `Asks the daemon on MNT to stop, even if the mount is busy, and returns when all is
flushed and the daemon has gone. It also clears the mount of a daemon that has died.`,
		example: "topicfs umount mnt",
		run:     func(c *cli.Context) error { return daemon.Stop(c.Args().First()) },
	}
}
