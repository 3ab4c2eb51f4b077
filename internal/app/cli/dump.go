package cli

import (
	"github.com/urfave/cli/v2"

	"topicfs/internal/app/dump"
)

func dumpCommand() command {
	return command{
		name:    "dump",
		args:    "FILE",
		summary: "print a .log, .index or .timeindex file",
		details: `Prints a line for each batch of a .log file or each entry of an index, whether
topicfs or Kafka wrote it. A transaction's marker says commit or abort. It goes on past
damage and past messages in the old formats v0 and v1, and then exits 1.`,
		example: "topicfs dump --records data/orders-0/00000000000000000000.log",
		flags:   []cli.Flag{switchFlag("records", "also print each record of a .log file")},
		run: func(c *cli.Context) error {
			return dump.File(c.App.Writer, c.Args().First(), c.Bool("records"))
		},
	}
}
