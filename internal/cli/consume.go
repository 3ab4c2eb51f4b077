package cli

import (
	"github.com/urfave/cli/v2"

	"topicfs/internal/cli/consume"
	"topicfs/internal/daemon"
	"topicfs/internal/vfs/format"
)

func consumeCommand() command {
	return command{
		name:    "consume",
		args:    "GROUP_DIR -- CMD [ARG...]",
		summary: "feed a group's pending records to a command, and commit them if it succeeds",
		details: `Runs CMD with what the group has not yet committed as its standard input. Exit
status 0 commits the whole batch; anything else commits nothing. CMD does not run
when nothing is pending.

The batch's partitions are locked meanwhile, and those that another consume holds
are passed over, so several workers can share a group. The batch waits in an
unnamed file under $TMPDIR, so CMD never sees part of one.`,
		example: `mkdir mnt/orders/groups/billing
topicfs consume mnt/orders/groups/billing -- ./bill
topicfs consume --follow --format jsonl --max-records 100 mnt/orders/groups/billing -- jq .value`,
		flags: []cli.Flag{
			&cli.StringFlag{Name: "format", Value: "lines", Usage: "`FORMAT` of the input: lines, kv, jsonl, or raw for one record's exact bytes"},
			&cli.IntFlag{Name: "max-records", DefaultText: "no limit", Usage: "put at most `COUNT` records in a batch"},
			switchFlag("follow", "go on with batch after batch, waiting for records, until a signal or a failure"),
		},
		run: runConsume,
	}
}

func runConsume(c *cli.Context) error {
	f, known := map[string]format.Format{
		"lines": format.Lines, "kv": format.KV, "jsonl": format.JSONL, "raw": format.Raw,
	}[c.String("format")]
	most := c.Int("max-records")
	switch {
	case !known:
		return usageErrorf("unknown format %q: choose lines, kv, jsonl or raw", c.String("format"))
	case c.IsSet("max-records") && most < 1:
		return usageErrorf("--max-records must be 1 or more")
	case f == format.Raw && most > 1:
		return usageErrorf("--format raw gives one record to each run of the command, so --max-records cannot be %d", most)
	case f == format.Raw:
		most = 1
	}
	ctx, stop := daemon.UntilSignal(c.Context)
	defer stop()
	return consume.Run(ctx, consume.Options{
		GroupDir:   c.Args().First(),
		Command:    c.Args().Tail(),
		Format:     f,
		MaxRecords: most,
		Follow:     c.Bool("follow"),
		Stdout:     c.App.Writer,
		Stderr:     c.App.ErrWriter,
	})
}
