package test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// mountWithKeys mounts a compacted topic t. In the box's scripts, $K is its keys/.
func mountWithKeys(t *testing.T) (*harness.Box, *harness.Mount) {
	t.Helper()
	box, mount := harness.MountWithTopic(t)
	box.WriteFile("mnt/t/config", "cleanup.policy=compact\npartitions=2\n")
	box.Env = append(box.Env, "K="+mount.Path("t/keys"))
	return box, mount
}

func TestFcntlLocksBelongToProcessesAndOutliveTheServer(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "python3")
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		box, mount := mountWithKeys(t)
		box.WriteFile("lock.py", `
import errno, os, struct, sys, time
from fcntl import *
f = open(os.environ["K"] + "/n", "r+")
def after(name):
    print("waiting", flush=True)
    while not os.path.exists(name): time.sleep(0.01)
try: exec(sys.argv[1])
except OSError as e: print(errno.errorcode[e.errno])`)
		try := func(step string) string { return strings.TrimSpace(box.Sh(`python3 lock.py "$1"`, step)) }
		start := func(step string) *harness.Process {
			p := box.Start(`exec python3 lock.py "$1"`, step)
			harness.Eventually(t, "the lock", func() bool { return p.Stdout() != "" })
			return p
		}
		box.Sh(`echo 0 > $K/n`)
		assert.Equal(t, "EINVAL", try(`lockf(f, LOCK_EX, 1, 1)`))

		// A close ends the lock, although a copy of the descriptor stays.
		holder := start(`lockf(f, LOCK_EX); f.write("1"); f.flush(); d = os.dup(f.fileno()); after("close"); f.close(); after("end")`)
		replace(mount)
		assert.Equal(t, "EAGAIN", try(`lockf(f, LOCK_SH | LOCK_NB)`))
		assert.Equal(t, strconv.Itoa(holder.PID()), try(`print(struct.unpack("hhqqi4x", fcntl(f, F_GETLK, struct.pack("hhqqq", F_RDLCK, 0, 0, 0, 0)))[4])`))
		assert.Equal(t, "1", try(`open("close", "w"); lockf(f, LOCK_SH); print(f.read())`))

		// Two who have read under a shared lock cannot both go on to write.
		const upgrade = `lockf(f, LOCK_SH); after("upgrade"); lockf(f, LOCK_EX); print("alone")`
		first, second := start(upgrade), start(upgrade)
		box.Sh(`touch upgrade`)
		assert.ElementsMatch(t, []string{"waiting\nalone\n", "waiting\nEDEADLOCK\n"}, []string{first.Wait().Stdout, second.Wait().Stdout})

		killed := start(`lockf(f, LOCK_EX); f.write("half"); f.flush(); after("never")`)
		killed.Kill()
		assert.Equal(t, "1", try(`lockf(f, LOCK_EX); print(f.read())`))
	})
}

func TestAnOpenThatWritesNothingKeepsWhatOthersStored(t *testing.T) {
	t.Parallel()
	harness.Need(t, "flock")
	box, _ := mountWithKeys(t)
	assert.Equal(t, "made\n", box.Sh(`flock $K/a sh -c 'echo made > $K/a'; cat $K/a`))
	assert.Equal(t, "again\n", box.Sh(`(flock 9; echo again > $K/a) 9> $K/a; cat $K/a`))
	assert.Empty(t, box.Sh(`(flock 9) 9> $K/a; cat $K/a`))
	assert.Empty(t, box.Sh(`flock $K/b true; cat $K/b`))
}

// Each value that `>>` stores must be the record before it and one more line.
func TestAnAppendToAKeyNeverUndoesAPut(t *testing.T) {
	t.Parallel()
	box, mount := mountWithKeys(t)
	box.Sh(`
		(for i in {1..600}; do echo -n + >> $K/k; done) &
		(for i in {1..600}; do echo -n + >> $K/k; done) &
		(for i in {1..600}; do echo -n put$i > $K/k; done) &
		(for i in {1..600}; do printf 'k\tline%d\n' $i >> mnt/t/append.kv; done) &
		(for i in {1..200}; do echo -n moved$i > $K/new; mv $K/new $K/k; done) &
		wait`)
	log, err := os.ReadFile(mount.Path("t/log.kv"))
	require.NoError(t, err)
	previous, appends := "", 0
	for line := range strings.Lines(string(log)) {
		value, ours := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "k\t")
		if !ours {
			continue
		}
		if strings.HasSuffix(value, "+") {
			require.Equal(t, previous+"+", value)
			appends++
		}
		previous = value
	}
	assert.Greater(t, appends, 600) // one to a file that mv has replaced goes with it
}
