package cli

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/app/consume"
	"topicfs/internal/app/daemon"
	"topicfs/internal/base/ipc"
	"topicfs/internal/base/settings"
	"topicfs/internal/vfs/format"
)

func consumeCommand() command {
	return command{
		name:    "consume",
		args:    "GROUP_DIR -- CMD [ARG...]",
		summary: "feed a group's pending records to a command, and commit them if it succeeds",
		details: `Runs CMD with what the group has not yet committed as its standard input. Exit
status 0 commits the records that it has read, and it runs again for the rest.
Anything else commits nothing: 75 means later, and 126 and 127 end the worker.
CMD does not run when nothing is pending. It finds its batch in TOPICFS_TOPIC,
TOPICFS_GROUP, TOPICFS_OFFSETS and TOPICFS_ATTEMPT and, if that lies in one
partition, in TOPICFS_PARTITION, TOPICFS_FIRST_OFFSET and TOPICFS_LAST_OFFSET.
A single record also sets TOPICFS_KEY, TOPICFS_TIMESTAMP, TOPICFS_HEADERS and
TOPICFS_HEADER_NAME.

With --jobs, several commands run at once, each on one record. Records of one key
keep their order. The group's file running shows them.

The batch's partitions are locked meanwhile, and those that another consume holds
are passed over, so several workers can share a group. The batch waits in an
unnamed file under $TMPDIR, so CMD never sees part of one.`,
		example: `mkdir mnt/orders/groups/billing
topicfs consume mnt/orders/groups/billing -- ./bill
topicfs consume --follow --max-records 1 --retries 3 --dead-letter mnt/dead mnt/orders/groups/billing -- ./bill
topicfs consume --follow --jobs 8 mnt/orders/groups/billing -- ./bill
topicfs consume --follow --output mnt/totals/append mnt/orders/groups/billing -- jq .total`,
		flags: append([]cli.Flag{
			&cli.StringFlag{Name: "format", Value: "lines",
				Usage: "`FORMAT` of the input: lines, kv, jsonl, long, decoded, or raw for one record's exact bytes"},
			&cli.IntFlag{Name: "jobs", DefaultText: "one batch at a time", Usage: "run up to `COUNT` commands at once, until all that is pending is done"},
			&cli.IntFlag{Name: "max-records", DefaultText: "no limit, or 1 with --jobs", Usage: "put at most `COUNT` records in a batch"},
			switchFlag("follow", "go on with batch after batch, waiting for records, until a signal or a failure"),
			&cli.StringFlag{Name: "linger", Usage: "wait up to `TIME` for a batch to fill"},
			&cli.StringFlag{Name: "timeout", Usage: "end CMD after `TIME`, and count that as a failure"},
			&cli.IntFlag{Name: "retries", Usage: "run a failed batch again up to `COUNT` times"},
			&cli.StringFlag{Name: "backoff", Value: "1s", Usage: "wait `TIME` before a retry, doubling up to a minute"},
			&cli.StringFlag{Name: "dead-letter",
				Usage: "move records that still fail, and fail alone, to the topic `TOPIC_DIR`, and go on"},
			&cli.StringFlag{Name: "output", Usage: "store what CMD prints in `APPEND_FILE` in one step with the commit"},
			&cli.StringFlag{Name: "source", Usage: "use no mount: the paths lie in `SOURCE`, as for cat and append"},
		}, sourceFlags()...),
		run: runConsume,
	}
}

func runConsume(c *cli.Context) error {
	opts, err := consumeOptions(c)
	if err != nil {
		return err
	}
	if opts.Source, err = consumeSource(c); err != nil {
		return err
	}
	ctx, stop := ipc.UntilSignal(c.Context)
	defer stop()
	return consume.Run(ctx, opts)
}

func consumeOptions(c *cli.Context) (opts consume.Options, err error) {
	opts = consume.Options{
		GroupDir: c.Args().First(), Output: c.String("output"), DeadLetter: c.String("dead-letter"),
		Command: c.Args().Tail(), Jobs: c.Int("jobs"), MaxRecords: c.Int("max-records"), Retries: c.Int("retries"), Follow: c.Bool("follow"),
		Stdout: c.App.Writer, Stderr: c.App.ErrWriter,
		Format: map[string]format.Format{
			"lines": format.Lines, "kv": format.KV, "jsonl": format.JSONL, "long": format.Long, "decoded": format.Decoded, "raw": format.Raw,
		}[c.String("format")],
	}
	switch {
	case opts.Format == nil:
		return opts, usageErrorf("unknown format %q: choose lines, kv, jsonl, long, decoded or raw", c.String("format"))
	case c.IsSet("max-records") && opts.MaxRecords < 1:
		return opts, usageErrorf("--max-records must be 1 or more")
	case c.IsSet("jobs") && (opts.Jobs < 1 || opts.Jobs > consume.MaxJobs):
		return opts, usageErrorf("--jobs must be from 1 to %d", consume.MaxJobs)
	case opts.Retries < 0:
		return opts, usageErrorf("--retries must be 0 or more")
	case opts.Format == format.Raw && opts.MaxRecords > 1:
		return opts, usageErrorf("--format raw gives one record to each run of the command, so --max-records cannot be %d", opts.MaxRecords)
	case opts.Format == format.Raw:
		opts.MaxRecords = 1
	}
	// An unset shell variable must not turn one of these off without a word.
	for _, name := range []string{"output", "dead-letter", "source", "linger", "timeout", "backoff"} {
		if c.IsSet(name) && c.String(name) == "" {
			return opts, usageErrorf("--%s is empty", name)
		}
	}
	if opts.Linger, err = durationFlag(c, "linger"); err != nil {
		return opts, err
	}
	if opts.Timeout, err = durationFlag(c, "timeout"); err != nil {
		return opts, err
	}
	opts.Backoff, err = durationFlag(c, "backoff")
	return opts, err
}

// durationFlag wants a unit, since a bare number means seconds to timeout(1) and milliseconds to Kafka.
func durationFlag(c *cli.Context, name string) (time.Duration, error) {
	text := c.String(name)
	if text == "" {
		return 0, nil
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && number > 0 {
		return 0, usageErrorf("--%s needs a unit, as in %ss or %sms", name, text, text)
	}
	millis, err := settings.ParseMillis(text)
	switch {
	case err != nil:
		return 0, usageErrorf("--%s: %q is not a length of time, such as 500ms, 30s or 2h", name, text)
	case millis < 0 || millis > math.MaxInt64/int64(time.Millisecond):
		return 0, usageErrorf("--%s: %s is out of range", name, text)
	}
	return time.Duration(millis) * time.Millisecond, nil
}

// consumeSource returns nil without --source.
func consumeSource(c *cli.Context) (*consume.Source, error) {
	if !c.IsSet("source") {
		for _, flag := range sourceFlags() {
			if c.IsSet(flag.Names()[0]) {
				return nil, usageErrorf("%s needs --source; a mount has its own settings", spellings(flag)[0])
			}
		}
		return nil, nil
	}
	source, err := readNamedSource(c, c.String("source"))
	if err != nil {
		return nil, err
	}
	open, err := treeOpener(c, source)
	if err != nil {
		return nil, err
	}
	locks := consume.LockFileOf(source.Name)
	if !source.IsFolder() {
		if locks, err = clusterLockFile(source); err != nil {
			return nil, err
		}
	}
	return &consume.Source{Open: open, Exclusive: source.IsFolder(), Locks: locks}, nil
}

func clusterLockFile(source daemon.Source) (consume.LockFile, error) {
	dir := source.CacheDir
	if dir == "" {
		home, err := os.UserCacheDir()
		if err != nil {
			return consume.LockFile{}, usageErrorf("%w, so give --cache-dir", err)
		}
		dir = filepath.Join(home, "topicfs")
	}
	locks := consume.LockFileOf(dir)
	locks.Namespace = source.Name
	return locks, os.MkdirAll(dir, 0o700)
}
