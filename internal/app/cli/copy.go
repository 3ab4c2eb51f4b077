package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/engine"
	"topicfs/internal/app/daemon"
	"topicfs/internal/app/transfer"
	"topicfs/internal/base/fault"
	"topicfs/internal/base/objects"
	"topicfs/internal/base/retry"
)

// exitLost says that a copy is complete but for records that the source no longer had.
const exitLost = 3

func copyCommand() command {
	return command{
		name:    "copy",
		args:    "SOURCE DEST [TOPIC[:NEW_NAME]...]",
		summary: "copy topics to a data folder or a cluster",
		details: `Copies the topics, or all listed ones, with their partitions and settings. DEST is a
data folder, which keeps the offsets too, or kafka://HOST:PORT. Run again, even after
a kill, it copies only what is new. It refuses a topic that holds other records, and
exits 3 if retention or damage took records before they were copied, or if deleted
keys may live on. A data folder does not clean a copy until its ctl is told promote.`,
		example: "topicfs copy data backup\ntopicfs copy --follow data kafka://broker:9092 orders:edge1.orders",
		flags: append(readingFlags(),
			&cli.StringSliceFlag{Name: "dest-config", KeepSpace: true,
				Usage: "read DEST's client settings, and settings for its topics, from `FILE`"},
			switchFlag("groups", "carry each consumer group over, with the same records pending; the default to a data folder"),
			switchFlag("follow", "go on with new records, partitions and topics until a signal"),
			switchFlag("skip-damaged", "leave out what cannot be read in a folder, rather than stop its partition there"),
			&cli.StringFlag{Name: "state-dir",
				Usage: "keep the checkpoints of copies to a cluster in `DIR`, not in ~/.local/state/topicfs/copy"},
		),
		run: runCopy,
	}
}

type topicName struct{ from, to string }

func readTopicNames(args []string) (names []topicName, err error) {
	taken := map[string]bool{}
	for _, arg := range args {
		from, to, renamed := strings.Cut(arg, ":")
		if !renamed {
			to = from
		}
		if from == "" || to == "" || strings.ContainsAny(from+to, ":/") {
			return nil, usageErrorf("%q is neither TOPIC nor TOPIC:NEW_NAME", arg)
		}
		if taken[to] {
			return nil, usageErrorf("two topics would be copied to %s", to)
		}
		taken[to], names = true, append(names, topicName{from, to})
	}
	return names, nil
}

func readDest(c *cli.Context) (dest daemon.Source, stateDir string, err error) {
	// Each topic is then grown to its source's size, which may be below a cluster's default.
	dest = daemon.Source{Name: c.Args().Get(1), ConfigFiles: c.StringSlice("dest-config"), Overrides: []string{"num.partitions=1"}}
	if objects.IsBucket(dest.Name) {
		return dest, "", usageErrorf("DEST cannot be an archive: mount the data folder with --archive instead")
	}
	if dest.IsFolder() {
		return dest, "", checkFolderName("DEST", dest.Name)
	}
	// Another writer's open transaction must count as records too.
	dest.Overrides = append(dest.Overrides, "isolation.level=read_uncommitted")
	if stateDir = c.String("state-dir"); stateDir != "" {
		return dest, stateDir, nil
	}
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return dest, "", usageErrorf("a copy to a cluster needs --state-dir, since %v", err)
		}
		base = filepath.Join(home, ".local", "state")
	}
	return dest, filepath.Join(base, "topicfs", "copy"), nil
}

func runCopy(c *cli.Context) (err error) {
	names, err := readTopicNames(c.Args().Slice()[2:])
	if err != nil {
		return err
	}
	source, err := readSource(c)
	if err != nil {
		return err
	}
	dest, stateDir, err := readDest(c)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills
	progress := newCopyProgress(c.App.ErrWriter)
	log := slog.New(daemon.NewLogHandler(progress))

	source.ReadOnly = true
	from, err := openSide(ctx, source, log, c.Bool("follow"))
	if err != nil {
		return fmt.Errorf("SOURCE: %w", err)
	}
	defer func() { err = cmp.Or(from.Close(), err) }()
	if !c.Bool("follow") { // a copy that follows waits for its topics instead
		if err := checkTopicsExist(ctx, from, names); err != nil {
			return err
		}
	}
	to, err := openSide(ctx, dest, log, c.Bool("follow"))
	if err != nil {
		return fmt.Errorf("DEST: %w", err)
	}

	copier := transfer.NewCopier(from, to)
	copier.Follow, copier.SkipDamaged, copier.StateDir = c.Bool("follow"), c.Bool("skip-damaged"), stateDir
	copier.Groups = c.Bool("groups") || !c.IsSet("groups") && dest.IsFolder()
	for _, name := range names {
		copier.Add(name.from, name.to)
	}
	began := time.Now()
	finish := progress.show(func() (done, due int64) { s := copier.Summary(); return s.OffsetsDone, s.OffsetsDue })
	err = errors.Join(copier.Run(ctx), to.Close())
	finish()
	if err != nil {
		return err
	}
	return reportCopy(c, copier.Summary(), time.Since(began), ctx.Err() != nil && !copier.Follow)
}

// openSide waits for a cluster that is away, if the copy follows.
func openSide(ctx context.Context, side daemon.Source, log *slog.Logger, follow bool) (*engine.Engine, error) {
	const backoff = 2 * time.Second
	opts, err := side.Options(log)
	if err != nil {
		return nil, err
	}
	opts.NoCleaning = true // a copy only adds
	if err := side.CheckExists(); err != nil && side.ReadOnly {
		return nil, err
	}
	for told := false; ; told = true {
		e, err := engine.Open(ctx, side.Name, opts)
		switch {
		case err == nil && !side.ReadOnly && e.Source().Traits().ReadOnly:
			return nil, errors.Join(fault.ReadOnly.Errorf("%s is an archive or a broker's folder, which a copy never changes", side.Name).
				Remedy("give a data folder, or the broker's address as kafka://HOST:PORT"), e.Close())
		case errors.Is(err, fault.Busy) && side.IsFolder():
			return nil, fault.Busy.Errorf("%w", err).Remedy("stop that, or copy to its listener as kafka://HOST:PORT")
		case !follow || !errors.Is(err, fault.Timeout):
			return e, err
		case !told:
			log.Warn("the copy waits and tries again: " + fault.Explain(err))
		}
		if !retry.Sleep(ctx, backoff) {
			return nil, err
		}
	}
}

// checkTopicsExist finds a mistyped name before anything is made.
func checkTopicsExist(ctx context.Context, source *engine.Engine, names []topicName) error {
	for _, name := range names {
		if _, err := source.Topic(ctx, name.from); errors.Is(err, fault.NotFound) {
			known, _ := source.Topics(ctx) // only for a hint
			return fault.NotFound.Errorf("SOURCE has no topic %q%s", name.from, suggest(name.from, known))
		}
	}
	return nil
}
