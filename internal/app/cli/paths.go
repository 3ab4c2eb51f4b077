package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/engine"
	"topicfs/internal/app/consume"
	"topicfs/internal/app/daemon"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/metrics"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree"
	"topicfs/internal/vfs/tree/selfdir"
)

func catCommand() command {
	return command{
		name:    "cat",
		args:    "SOURCE PATH...",
		summary: "print files of the tree, with no mount",
		details: `Prints each PATH as a mount of SOURCE would give it. It needs no FUSE and changes
nothing, so it is safe beside a live mount.`,
		example: "topicfs cat data orders/0/offset/-10\ntopicfs cat kafka://localhost:9092 orders/time/-15m.jsonl",
		flags:   readingFlags(),
		run: func(c *cli.Context) error {
			return withTree(c, forReading, func(t *tree.Tree) (failed error) {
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
		flags:   readingFlags(),
		run: func(c *cli.Context) error {
			return withTree(c, forReading, func(t *tree.Tree) error {
				folder := c.Args().Get(1)
				names, err := t.List(c.Context, folder)
				if err != nil {
					return fmt.Errorf("%s: %w", path.Clean(folder), err)
				}
				var listing strings.Builder
				for _, name := range names {
					if name != selfdir.Name { // hidden, as ls(1) has it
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
It needs no FUSE, and is refused while a writable mount has the folder.

With --create, a PATH of TOPIC/groups/NAME makes that group and reads no input.`,
		example: "echo 'first order' | topicfs append --create data orders/append",
		flags: append(sourceFlags(),
			switchFlag("create", "make the data folder, the topic and a group that PATH names, if missing"), allowDeleteFlag()),
		run: func(c *cli.Context) error {
			return withTree(c, forWriting, func(t *tree.Tree) error {
				name := c.Args().Get(1)
				err := findOrCreateTopic(c, t, name)
				isGroup := false
				if err == nil && c.Bool("create") {
					isGroup, err = createGroup(c.Context, t, name)
				}
				if err == nil && !isGroup {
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

func findOrCreateTopic(c *cli.Context, t *tree.Tree, file string) error {
	topic, _, _ := strings.Cut(path.Clean("/" + file)[1:], "/")
	_, err := t.Engine.Topic(c.Context, topic)
	switch {
	case topic == selfdir.Name:
		return nil
	case !errors.Is(err, fault.NotFound):
		return err
	case !c.Bool("create"):
		return fault.NotFound.Errorf("%w", err).Remedy("add --create to make it")
	}
	return t.Engine.CreateTopic(c.Context, topic, t.Owner)
}

var groupPath = regexp.MustCompile(`^(/[^/]+(?:/\d+)?/groups)/([^/]+)(/.*)?$`)

// createGroup makes the group that a path lies in, if any, and reports whether the path is the group's folder itself.
func createGroup(ctx context.Context, t *tree.Tree, file string) (isGroup bool, err error) {
	parts := groupPath.FindStringSubmatch(path.Clean("/" + file))
	if parts == nil {
		return false, nil
	}
	groups, name, inside := parts[1], parts[2], parts[3]
	node, err := t.Walk(ctx, groups)
	if folder, ok := node.(vfs.Folder); ok {
		if _, err = folder.Lookup(ctx, name); errors.Is(err, fault.NotFound) {
			err = folder.Mkdir(ctx, name, t.Owner)
		}
	}
	return inside == "", err
}

// The values of withTree's readOnly.
const forReading, forWriting = true, false

// withTree opens the command's SOURCE for as long as use runs.
func withTree(c *cli.Context, readOnly bool, use func(*tree.Tree) error) error {
	source, err := readSource(c)
	if err != nil {
		return err
	}
	openTree, err := treeOpener(c, source)
	if err != nil {
		return err
	}
	release := func() {}
	if !readOnly && source.IsFolder() {
		release = consume.LockFileOf(source.Name).HoldTurn()
	}
	t, closer, err := openTree(c.Context, readOnly)
	release()
	if err != nil {
		return err
	}
	return errors.Join(use(t), closer.Close())
}

// treeOpener returns a function that opens a source with no mount, as often as needed.
func treeOpener(c *cli.Context, source daemon.Source) (consume.Opener, error) {
	errorLog := selfdir.NewErrorLog(daemon.NewLogHandler(c.App.ErrWriter))
	opts, err := source.Options(slog.New(errorLog))
	if err == nil && !c.Bool("create") {
		err = source.CheckExists()
	}
	// The mount may be given a longer retention than the defaults that hold here.
	opts.NoCleaning = true
	return func(ctx context.Context, readOnly bool) (*tree.Tree, io.Closer, error) {
		opts := opts
		opts.ReadOnly = readOnly
		e, err := engine.Open(ctx, source.Name, opts)
		if err != nil {
			return nil, nil, err
		}
		scraper := daemon.Scraper(ctx, e, metrics.New())
		return tree.New(e, tree.Options{Settings: opts.Settings, Log: opts.Log, Errors: errorLog, Metrics: scraper}), e, nil
	}, err
}
