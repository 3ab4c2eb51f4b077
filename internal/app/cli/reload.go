package cli

import (
	"github.com/urfave/cli/v2"

	"topicfs/internal/app/daemon"
)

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
