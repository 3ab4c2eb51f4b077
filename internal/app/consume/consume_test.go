package consume

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/internal/app/consume/supervisor"
	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
	"topicfs/internal/vfs/tree"
)

// The supervisor is this binary, started again.
func TestMain(m *testing.M) {
	if !supervisor.Serve(os.Args) {
		m.Run()
	}
}

// rig runs workers on the group t/groups/g of an engine that stays open, as with --source.
type rig struct {
	*enginetest.Fixture
	t     *testing.T
	tree  *tree.Tree
	dir   string
	added int64
	// beforeOpen, unless nil, is told of each file that a worker opens, and may refuse it.
	beforeOpen     func(path string) error
	stdout, stderr string // of the last run
}

func newRig(t *testing.T, partitions int) *rig {
	t.Parallel()
	r := &rig{Fixture: enginetest.InMemory(t, partitions), t: t, dir: t.TempDir()}
	r.openTree()
	require.NoError(t, r.Topic.CreateGroup(t.Context(), "g"))
	require.NoError(t, r.Engine.CreateTopic(t.Context(), "out", engine.Access{Mode: 0o755}))
	return r
}

func (r *rig) openTree() {
	r.tree = tree.New(r.Engine, tree.Options{Log: slog.New(slog.DiscardHandler)})
}

// add appends a record that is newer than all before it.
func (r *rig) add(partition int, value string) {
	r.added++
	r.Append(partition, batch.Record{Timestamp: enginetest.Epoch - 1e6 + r.added, Key: []byte("k"), Value: []byte(value)})
}

// addSpread appends a to e, in an order that is not the partitions'.
func (r *rig) addSpread() {
	for i, partition := range []int{2, 0, 2, 1, 0} {
		r.add(partition, string(rune('a'+i)))
	}
}

func (r *rig) cat(path string) string {
	var text strings.Builder
	require.NoError(r.t, r.tree.Cat(r.t.Context(), path, &text))
	return text.String()
}

func (r *rig) pending() string { return r.cat("t/groups/g/pending") }

func (r *rig) write(path, text string) error {
	return r.tree.Append(r.t.Context(), path, strings.NewReader(text), nil)
}

type hookedFiles struct {
	*unmounted
	beforeOpen func(path string) error
}

func (h hookedFiles) open(path string, access int) (file, error) {
	if h.beforeOpen != nil {
		if err := h.beforeOpen(path); err != nil {
			return nil, err
		}
	}
	return h.unmounted.open(path, access)
}

func (r *rig) run(opts Options, script string) error { return r.runUntil(r.t.Context(), opts, script) }

func (r *rig) runUntil(ctx context.Context, opts Options, script string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	output := func(name string, into *string) (*os.File, func()) {
		file, err := os.Create(filepath.Join(r.dir, name))
		require.NoError(r.t, err)
		return file, func() {
			text, err := os.ReadFile(file.Name())
			require.NoError(r.t, err)
			require.NoError(r.t, file.Close())
			*into = string(text)
		}
	}
	stdout, keepStdout := output("stdout", &r.stdout)
	defer keepStdout()
	stderr, keepStderr := output("stderr", &r.stderr)
	defer keepStderr()
	opts.GroupDir, opts.Command, opts.Stdout, opts.Stderr = "t/groups/g", []string{"sh", "-c", script}, stdout, stderr
	if opts.Format == nil {
		opts.Format = format.Lines
	}
	source := Source{Locks: LockFileOf(r.dir), Open: func(context.Context, bool) (*tree.Tree, io.Closer, error) {
		return r.tree, io.NopCloser(nil), nil
	}}
	w, err := newWorker(hookedFiles{&unmounted{ctx: ctx, source: source}, r.beforeOpen}, opts)
	if err != nil {
		return err
	}
	defer w.close()
	return w.run(ctx)
}

func TestABatchIsWhatPendingShows(t *testing.T) {
	r := newRig(t, 3)
	r.addSpread()
	r.add(1, "not UTF-8: \xff")
	for _, f := range []format.Format{format.Lines, format.KV, format.JSONL} {
		// With a limit, the batch is copied record by record.
		for _, limit := range []int{0, 100} {
			require.NoError(t, r.write("t/groups/g/offsets", "earliest\n"))
			want := r.cat("t/groups/g/pending" + f.Suffix())
			require.NoError(t, r.run(Options{Format: f, MaxRecords: limit}, `cat; echo $TOPICFS_OFFSETS`))
			assert.Equal(t, want+"0:0-1 1:0-1 2:0-1\n", r.stdout)
			assert.Empty(t, r.pending())
		}
	}
}

func TestOnlyWhatWasReadIsCommitted(t *testing.T) {
	r := newRig(t, 3)
	r.addSpread()
	require.ErrorContains(t, r.run(Options{}, `cat; exit 7`), "nothing of the batch is committed")
	require.ErrorContains(t, r.run(Options{}, `true`), "without reading one of the records")
	assert.Equal(t, "a\nb\nc\nd\ne\n", r.pending())

	// The first run reads two records and a half, and the second fails.
	require.Error(t, r.run(Options{}, `test "$TOPICFS_OFFSETS" = "0:0-1 1:0-0 2:0-1" && dd bs=5 count=1`))
	assert.Equal(t, "c\nd\ne\n", r.pending())
	require.NoError(t, r.run(Options{MaxRecords: 2}, `read -r line; echo $line`))
	assert.Equal(t, "c\nd\n", r.stdout)
	assert.Equal(t, "e\n", r.pending())
}

func TestAPartitionThatIsLockedIsPassedOver(t *testing.T) {
	r := newRig(t, 3)
	r.addSpread()
	lock, err := LockFileOf(r.dir).lockName("t/2/groups/g", false)
	require.NoError(t, err)
	defer lock.Close()
	require.NoError(t, r.run(Options{}, `cat`))
	assert.Equal(t, "b\nd\ne\n", r.stdout)
	assert.Equal(t, "a\nc\n", r.pending())
}

func TestRetriesWaitLongerAndStartAnewForEachBatch(t *testing.T) {
	r := newRig(t, 1)
	r.add(0, "a")
	r.add(0, "b")
	require.NoError(t, r.run(Options{Retries: 2, Backoff: time.Millisecond}, `test $TOPICFS_ATTEMPT = 3 && read -r line`))
	var waits []string
	for line := range strings.Lines(r.stderr) {
		_, wait, _ := strings.Cut(strings.TrimSpace(line), "trying again in ")
		waits = append(waits, wait)
	}
	assert.Equal(t, []string{"1ms", "2ms", "1ms", "2ms"}, waits)
	assert.Empty(t, r.pending())
}

func TestARecordThatFailsAloneBecomesADeadLetter(t *testing.T) {
	r := newRig(t, 3)
	r.addSpread()
	require.NoError(t, r.write("out/config", "message.timestamp.type=LogAppendTime\n")) // the worker's clock is not the fixture's
	require.NoError(t, r.run(Options{DeadLetter: "out"}, `batch=$(cat); case $batch in *c*) exit 3;; esac; echo $batch`))
	assert.ElementsMatch(t, []string{"a", "b", "d", "e"}, strings.Fields(r.stdout))
	assert.Equal(t, "k\tc\n", r.cat("out/log.kv"))
	assert.Contains(t, r.cat("out/log.jsonl"), `{"key":"topicfs.partition","value":"2"},{"key":"topicfs.offset","value":"1"}`)
	assert.Empty(t, r.pending())
}

func TestADeletedRecordIsNotSaidToBeADeadLetter(t *testing.T) {
	r := newRig(t, 1)
	r.add(0, "a")
	hasStarted := false
	r.beforeOpen = func(path string) error {
		if hasStarted = hasStarted || strings.HasSuffix(path, "attempts"); hasStarted && strings.HasSuffix(path, "0-0.jsonl") {
			return r.write("t/0/ctl", "delete-before 1\n")
		}
		return nil
	}
	require.NoError(t, r.run(Options{DeadLetter: "out"}, `exit 3`))
	assert.Empty(t, r.cat("out/log"))
	assert.Contains(t, r.stderr, "there is no dead letter")
}

func TestOutputIsStoredOnlyWithItsCommit(t *testing.T) {
	r := newRig(t, 3)
	r.addSpread()
	require.Error(t, r.run(Options{Output: "out/append"}, `cat; exit 1`))
	require.ErrorContains(t, r.run(Options{Output: "out/append.jsonl"}, `cat`), "its output was refused")
	assert.Empty(t, r.cat("out/log"))
	require.NoError(t, r.run(Options{Output: "out/append"}, `tr a-z A-Z`))
	assert.Equal(t, "A\nB\nC\nD\nE\n", r.cat("out/log"))
	assert.Empty(t, r.pending())
}

func TestARetryDoesNotShrinkLaterBatchesOfOutput(t *testing.T) {
	r := newRig(t, 1)
	for _, value := range []string{"a", "b", "c"} {
		r.add(0, value)
	}
	g := newGatherer(group{files: &unmounted{ctx: t.Context(), tree: r.tree}, topic: "t"}, format.Lines)
	all := ranges{0: {0, 2}}
	for _, limits := range []batchLimits{{}, {bytes: outputBatchBytes}} {
		in, err := g.gather(t.Context(), all, limits)
		require.NoError(t, err)
		require.NoError(t, in.file.Close())
		assert.Equal(t, all, in.offsets)
	}
}

func TestRecordsDeletedAfterTheClaimAreReported(t *testing.T) {
	for _, limit := range []int{0, 10} {
		t.Run(fmt.Sprint("limit ", limit), func(t *testing.T) {
			r := newRig(t, 1)
			r.add(0, "a")
			r.add(0, "b")
			r.beforeOpen = func(path string) error {
				if strings.Contains(path, "/offset/") {
					return r.write("t/0/ctl", "delete-before 1\n")
				}
				return nil
			}
			require.NoError(t, r.run(Options{MaxRecords: limit}, `cat`))
			assert.Equal(t, "b\n", r.stdout)
			assert.Contains(t, r.stderr, "missed 1 offsets (t, offsets 0:0-0)")
		})
	}
}

func TestAViewThatGoesStaleIsOpenedAgain(t *testing.T) {
	r := newRig(t, 3)
	r.addSpread()
	views := 0
	r.beforeOpen = func(path string) error {
		if !strings.Contains(path, "/offset/") {
			return nil
		}
		views++
		if views%2 == 1 {
			return syscall.ESTALE
		}
		return nil
	}
	require.NoError(t, r.run(Options{}, `read -r line; echo $line`))
	assert.Equal(t, "a\nb\nc\nd\ne\n", r.stdout)
}

func TestASignalWhileABatchIsGatheredEndsAFollowerQuietly(t *testing.T) {
	r := newRig(t, 1)
	r.add(0, "a")
	for _, follow := range []bool{true, false} {
		ctx, signal := context.WithCancel(t.Context())
		r.beforeOpen = func(path string) error {
			if strings.Contains(path, "/offset/") {
				signal()
			}
			return nil
		}
		err := r.runUntil(ctx, Options{Follow: follow}, `cat`)
		signal()
		assert.Equal(t, follow, err == nil, "%v", err)
		assert.Empty(t, r.stdout)
		assert.Equal(t, "a\n", r.pending())
	}
}

func TestACommandThatHangsIsEnded(t *testing.T) {
	r := newRig(t, 1)
	r.add(0, "a")
	require.ErrorContains(t, r.run(Options{Timeout: 20 * time.Millisecond}, `exec sleep 600`), "timed out after 20ms")
	assert.Equal(t, "a\n", r.pending())
}
