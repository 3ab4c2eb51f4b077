package archive

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/test/internal/harness"
)

// life is one machine, from its restore to the loss of its disk. Each writer counts on from what the restore has brought back.
type life struct {
	*testing.T
	box   *harness.Box
	mount *harness.Mount
	// These are the last numbers that fsync, a commit and acks=all have acknowledged.
	synced, committed, acked atomic.Int64
}

const partitions, keys = 4, 7

// writeFiles appends each number to a partition of lines, and then to a key of table.
func (l *life) writeFiles(next int64) {
	var files []*os.File
	for _, path := range []string{"lines/0/append", "lines/1/append", "lines/2/append", "lines/3/append", "table/append.kv"} {
		file, err := os.OpenFile(l.mount.Path(path), os.O_WRONLY, 0)
		if err != nil {
			return
		}
		defer file.Close()
		files = append(files, file)
	}
	for ; ; next++ {
		_, err := fmt.Fprintln(files[next%partitions], next)
		if err == nil {
			_, err = fmt.Fprintf(files[partitions], "k%d\t%d %s\n", next%keys, next, strings.Repeat("x", 100))
		}
		if err == nil && next%16 == 0 {
			if err = files[next%partitions].Sync(); err == nil {
				l.synced.Store(next)
			}
		}
		if err != nil {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func (l *life) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(l.mount.ListenAddress()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
	require.NoError(l, err)
	return client
}

// transact commits each number to both partitions of pairs, and aborts a negative one now and then.
func (l *life) transact(ctx context.Context, client *kgo.Client, next int64) {
	for try := 0; client.BeginTransaction() == nil; try++ {
		number, commits := -next, try%4 != 3
		if commits {
			number = next
		}
		for partition := range int32(2) {
			if client.ProduceSync(ctx, &kgo.Record{Topic: "pairs", Partition: partition, Value: fmt.Append(nil, number)}).FirstErr() != nil {
				return
			}
		}
		if client.EndTransaction(ctx, kgo.TransactionEndTry(commits)) != nil {
			return
		}
		if commits {
			l.committed.Store(next)
			next++
		}
	}
}

func (l *life) produce(ctx context.Context, client *kgo.Client, next int64) {
	for ; client.ProduceSync(ctx, &kgo.Record{Topic: "acked", Value: fmt.Append(nil, next)}).FirstErr() == nil; next++ {
		l.acked.Store(next)
		time.Sleep(5 * time.Millisecond)
	}
}

// numbers returns the one that each line of some files starts with, sorted.
func (l *life) numbers(paths ...string) (numbers []int64) {
	for _, path := range paths {
		text, err := os.ReadFile(l.mount.Path(path))
		require.NoError(l, err)
		for lines := bufio.NewScanner(strings.NewReader(string(text))); lines.Scan(); {
			number, err := strconv.ParseInt(strings.Fields(lines.Text())[0], 10, 64)
			require.NoError(l, err)
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// count requires that some files have each number from 1 on, once.
func (l *life) count(paths ...string) int64 {
	numbers := l.numbers(paths...)
	for i, number := range numbers {
		require.EqualValues(l, i+1, number, "%s", paths)
	}
	return int64(len(numbers))
}

// verify requires a state that the folder has been in, and returns how far each writer had got.
func (l *life) verify() (lines, pairs, acked int64) {
	lines, pairs, acked = l.count("lines/log"), l.count("pairs/0/log"), l.count("acked/log")
	require.Equal(l, pairs, l.count("pairs/1/log"), "a transaction is split")
	require.Equal(l, lines, l.count("copies/log", "lines/groups/copier/pending"), "the group and its output differ")
	require.NotContains(l, l.box.ReadFile(l.mount.Path(".topicfs/errors")), "past the log's end")
	if lines > keys {
		// The last line may lack its key, which is made up for here.
		l.box.Sh(`printf 'k%d\t%d\n' $1 $2 >> mnt/table/append.kv`, fmt.Sprint(lines%keys), fmt.Sprint(lines))
		for number := lines - keys + 1; number <= lines; number++ {
			require.Equal(l, []int64{number}, l.numbers(fmt.Sprint("table/keys/k", number%keys)))
		}
	}
	return lines, pairs, acked
}

func TestEachRestoreAfterTheLossOfTheDiskIsAConsistentPrefix(t *testing.T) {
	t.Parallel()
	losses := 20
	if harness.Soak() {
		losses = 500
	}
	server, random := startMinIO(t), rand.New(rand.NewPCG(1, 2))
	// A long chain of restores would only make the check of each slower.
	const lossesEach = 20
	for chain := range losses / lossesEach {
		box := boxFor(t, server.address)
		box.Env = append(box.Env, fmt.Sprintf("archive=%s/%d", place, chain))
		runChain(t, box, fmt.Sprintf("%s/%d", place, chain), random, lossesEach)
		box.Close()
	}
}

func runChain(t *testing.T, box *harness.Box, archive string, random *rand.Rand, losses int) {
	flags := func(archiveSync bool) []string {
		return []string{
			"--listen", "0", "--archive", archive, "-X", fmt.Sprint("archive.sync=", archiveSync), "-X", "archive.interval.ms=200",
			"-X", "archive.history.ms=3s", "-X", "segment.bytes=16384", "-X", "log.cleaner.backoff.ms=100", "-X", "min.cleanable.dirty.ratio=0.01",
		}
	}
	mount := box.Mount("data", "mnt", flags(false)...)
	box.Sh(`cd mnt; mkdir lines table pairs acked copies lines/groups/copier
		echo partitions=4 > lines/config; echo partitions=2 > pairs/config; echo cleanup.policy=compact > table/config
		echo local.retention.bytes=0 > lines/config`)
	awaitState(t, box, "mnt", "current")
	var lines, pairs, acked, lostUnsynced int64
	for loss := range losses {
		l := &life{T: t, box: box, mount: mount}
		archiveSync := loss%2 == 1
		ctx, cancel := context.WithCancel(t.Context())
		transactional, idempotent := l.client(kgo.TransactionalID("app")), l.client()
		var writers sync.WaitGroup
		writers.Go(func() { l.writeFiles(lines + 1) })
		writers.Go(func() { l.transact(ctx, transactional, pairs+1) })
		writers.Go(func() { l.produce(ctx, idempotent, acked+1) })
		copier := box.Start(`exec topicfs consume mnt/lines/groups/copier --follow --output mnt/copies/append -- cat`)
		harness.Eventually(t, "each writer to get going", func() bool { return l.synced.Load() > 0 && l.committed.Load() > 0 && l.acked.Load() > 0 })
		// Every fifth lives long enough for a checkpoint.
		time.Sleep(time.Duration(random.IntN(800+loss%5/4*6000)) * time.Millisecond)

		mount.Kill()
		cancel()
		transactional.Close()
		idempotent.Close()
		writers.Wait()
		copier.Kill()
		require.NoError(t, os.RemoveAll(box.Path("data")))

		box.Sh(`topicfs restore $1 "$archive" data`, []string{"", "", "--all"}[loss%3])
		mount.Flags = flags(!archiveSync)
		mount.Start()
		was := lines
		lines, pairs, acked = l.verify()
		require.GreaterOrEqual(t, lines, was)
		if archiveSync {
			require.GreaterOrEqual(t, lines, l.synced.Load(), "fsync")
			require.GreaterOrEqual(t, pairs, l.committed.Load(), "a commit")
			require.GreaterOrEqual(t, acked, l.acked.Load(), "acks=all")
		} else {
			lostUnsynced += max(l.synced.Load()-lines, 0)
		}
	}
	mount.Stop()
	box.Sh(`topicfs check data; topicfs check "$archive"`)
	t.Logf("%d lines, %d transactions; without archive.sync, %d synced lines were lost", lines, pairs, lostUnsynced)
	require.Positive(t, lostUnsynced, "or the disk was never lost ahead of the archive, and archive.sync has proved nothing")
}
