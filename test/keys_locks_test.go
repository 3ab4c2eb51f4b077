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
	box, mount := mountWithTopic(t)
	box.WriteFile("mnt/t/config", "cleanup.policy=compact\npartitions=2\n")
	box.Env = append(box.Env, "K="+mount.Path("t/keys"))
	return box, mount
}

// pythonCounter is a loop whose body is given on one line.
const pythonCounter = `
import os, struct, sys
from fcntl import *
K = os.environ["K"]; key = K + "/n"
def add(f):
    f.seek(0); n = int(f.read() or 0); f.seek(0); f.truncate(); f.write(str(n + 1)); f.flush()
def overwrite(f):
    n = int(f.read()); f.seek(0); f.write(str(n + 1)); f.flush()
kept = open(key, "r+")
for _ in range(100):
    exec(sys.argv[1])
`

func TestACounterUnderALockLosesNothing(t *testing.T) {
	t.Parallel()
	harness.Need(t, "python3", "flock")
	const add = `n=0; read -r n < $K/n || true; echo $((n + 1)) > $K/n`
	shell := func(step string) string { return `for i in {1..100}; do ` + step + `; done` }
	python := func(step string) string { return `python3 counter.py '` + step + `'` }
	for name, worker := range map[string]string{
		"flock on the key":         shell(`flock $K/n sh -c '` + add + `'`),
		"flock makes the key":      shell(`flock $K/new sh -c '` + strings.ReplaceAll(add, "K/n", "K/new") + `'`),
		"flock on another key":     shell(`flock $K/lock sh -c '` + add + `'`),
		"flock on the folder":      shell(`flock $K sh -c '` + add + `'`),
		"flock outside the mount":  shell(`flock lock sh -c '` + add + `'`),
		"read from the descriptor": shell(`exec 9<> $K/n; flock 9; read -r n <&9; echo $((n + 1)) > $K/n; exec 9>&-`),
		"read-only descriptor":     shell(`exec 9< $K/n; flock 9; read -r n <&9; echo $((n + 1)) > $K/n; exec 9<&-`),
		"write to the descriptor":  shell(`exec 9<> $K/n; flock 9; read -r n < $K/n; echo $((n + 1)) >&9; flock -u 9`),
		"r+ and close":             python(`f = open(key, "r+"); flock(f, LOCK_EX); overwrite(f); f.close()`),
		"r+ and LOCK_UN":           python(`f = open(key, "r+"); flock(f, LOCK_EX); overwrite(f); flock(f, LOCK_UN); f.close()`),
		"r+ kept open":             python(`flock(kept, LOCK_EX); add(kept); flock(kept, LOCK_UN)`),
		"a+":                       python(`f = open(key, "a+"); flock(f, LOCK_EX); add(f); f.close()`),
		"fcntl and close":          python(`f = open(key, "r+"); lockf(f, LOCK_EX); overwrite(f); f.close()`),
		"fcntl kept open":          python(`lockf(kept, LOCK_EX); add(kept); lockf(kept, LOCK_UN)`),
		"fcntl made shared":        python(`lockf(kept, LOCK_EX); add(kept); lockf(kept, LOCK_SH); lockf(kept, LOCK_UN)`),
		"fcntl on an open file":    python(`f = open(key, "r+"); fcntl(f, F_OFD_SETLKW, struct.pack("hhqqq", F_WRLCK, 0, 0, 0, 0)); overwrite(f); f.close()`),
		"fcntl and flock":          python(`f = open(key, "r+"); lockf(f, LOCK_EX); flock(f, LOCK_EX); overwrite(f); f.close()`),
		"r+ before another lock":   python(`f = open(key, "r+"); l = open("lock", "w"); flock(l, LOCK_EX); overwrite(f); f.close(); l.close()`),
		"r+ and the folder's lock": python(`l = os.open(K, 0); flock(l, LOCK_EX); add(kept); os.fsync(kept); os.close(l)`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box, _ := mountWithKeys(t)
			box.WriteFile("counter.py", pythonCounter)
			got := box.Sh(`echo 0 > $K/n; for w in 1 2 3 4; do (` + worker + `) & all+=($!); done
				for w in "${all[@]}"; do wait $w; done; cat $K/new 2> /dev/null || cat $K/n`)
			assert.Equal(t, "400", strings.TrimSpace(got))
		})
	}
}

func TestFcntlLocksBelongToProcessesAndOutliveTheServer(t *testing.T) {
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
