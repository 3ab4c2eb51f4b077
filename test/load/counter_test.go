// Package load tests topics that thousands of short processes share.
package load

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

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
	harness.Long(t)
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
			box, mount := harness.MountWithTopic(t)
			box.WriteFile("mnt/t/config", "cleanup.policy=compact\npartitions=2\n")
			box.Env = append(box.Env, "K="+mount.Path("t/keys"))
			box.WriteFile("counter.py", pythonCounter)
			got := box.Sh(`echo 0 > $K/n; for w in 1 2 3 4; do (` + worker + `) & all+=($!); done
				for w in "${all[@]}"; do wait $w; done; cat $K/new 2> /dev/null || cat $K/n`)
			assert.Equal(t, "400", strings.TrimSpace(got))
		})
	}
}
