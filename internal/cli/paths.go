package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/engine"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/daemon"
	"topicfs/internal/vfs/tree"
)

func catCommand() command {
	return command{
		name:    "cat",
		args:    "SOURCE PATH...",
		summary: "print files of the tree, with no mount",
		details: `Prints each PATH as a mount of SOURCE would give it. It needs no FUSE and changes
nothing, so it is safe beside a live mount.`,
		example: "topicfs cat data orders/0/offset/-10\ntopicfs cat kafka://localhost:9092 orders/time/-15m.jsonl",
		flags:   sourceFlags(),
		run: func(c *cli.Context) error {
			return withTree(c, forReading, func(_ *engine.Engine, t *tree.Tree) (failed error) {
				// As with cat(1), a bad path does not keep the others from being printed.
				for _, name := range c.Args().Tail() {
					if err := t.Cat(c.Context, name, c.App.Writer); err != nil {
						failed = exitStatus(report(c.App.ErrWriter, fmt.Errorf("%s: %w", name, err)))
					}
				}
				return failed
			})
		},
	}
}

func lsCommand() command {
	return command{
		name:    "ls",
		args:    "SOURCE [PATH]",
		summary: "list a folder of the tree, with no mount",
		details: "Lists the names in PATH, or the topics, one a line. It needs no FUSE and changes nothing.",
		example: "topicfs ls data\ntopicfs ls /var/lib/kafka/data orders/0/segments",
		flags:   sourceFlags(),
		run: func(c *cli.Context) error {
			return withTree(c, forReading, func(_ *engine.Engine, t *tree.Tree) error {
				folder := c.Args().Get(1)
				names, err := t.List(c.Context, folder)
				if err != nil {
					return fmt.Errorf("%s: %w", path.Clean(folder), err)
				}
				var listing strings.Builder
				for _, name := range names {
					if name != ".topicfs" { // hidden, as ls(1) has it
						listing.WriteString(name + "\n")
					}
				}
				_, err = fmt.Fprint(c.App.Writer, listing.String())
				return err
			})
		},
	}
}

func appendCommand() command {
	return command{
		name:    "append",
		args:    "SOURCE PATH",
		summary: "write standard input to a file of the tree, with no mount",
		details: `Writes standard input to PATH as a mount of SOURCE would take it, and makes it
durable. A PATH that ends in .receipts prints each record's partition and offset.
It needs no FUSE, and is refused while a writable mount has the folder.`,
		example: "echo 'first order' | topicfs append --create data orders/append",
		flags:   append(sourceFlags(), switchFlag("create", "make the topic, and the data folder, if missing"), allowDeleteFlag()),
		run: func(c *cli.Context) error {
			return withTree(c, forWriting, func(e *engine.Engine, t *tree.Tree) error {
				name := c.Args().Get(1)
				err := findOrCreateTopic(c, e, name)
				if err == nil {
					err = t.Append(c.Context, name, c.App.Reader, c.App.Writer)
				}
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				return nil
			})
		},
	}
}

func findOrCreateTopic(c *cli.Context, e *engine.Engine, file string) error {
	topic, _, _ := strings.Cut(path.Clean("/" + file)[1:], "/")
	_, err := e.Topic(c.Context, topic)
	switch {
	case !errors.Is(err, fault.NotFound):
		return err
	case !c.Bool("create"):
		return fault.NotFound.Errorf("%w", err).Remedy("add --create to make it")
	}
	return e.CreateTopic(c.Context, topic, engine.Access{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Mode: 0o755})
}

type purpose int

const (
	forReading purpose = iota
	forWriting
)

// withTree opens the command's SOURCE for as long as use runs.
func withTree(c *cli.Context, purpose purpose, use func(*engine.Engine, *tree.Tree) error) error {
	errorLog := tree.NewErrorLog(daemon.NewLogHandler(c.App.ErrWriter))
	source, err := readSource(c)
	if err != nil {
		return err
	}
	opts, err := source.Options(slog.New(errorLog))
	if err != nil {
		return err
	}
	if source.IsFolder() && !c.Bool("create") {
		if _, err := os.Stat(engine.Folders(source.Name)[0]); err != nil {
			return err
		}
	}
	opts.ReadOnly = purpose == forReading
	// The mount may be given a longer retention than the defaults that hold here.
	opts.NoCleaning = true
	e, err := engine.Open(c.Context, source.Name, opts)
	if err != nil {
		return err
	}
	err = use(e, tree.New(e, tree.Options{
		Settings: opts.Settings, Log: opts.Log, Errors: errorLog, Metrics: daemon.Scraper(c.Context, e, metrics.New()), CacheDir: opts.CacheDir,
	}))
	return errors.Join(err, e.Close())
}
