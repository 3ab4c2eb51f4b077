package durability

import (
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// The writes are of the kinds that are undone after they have reached the files: those to several
// partitions or segments that meet a full disk or a crash, and the output of a transaction.
func TestABackupFollowsItsSourceThroughKillsAndFullDisks(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "resend")
	box := harness.New(t)
	newImage(t, box, 96)
	mount := box.Mount("disk/data", "mnt", "-X", "segment.bytes=200000", "-X", "file.delete.delay.ms=0")
	random := rand.New(rand.NewPCG(1, 2))
	const describe = `topicfs cat $1 {wide,out}$2/{0..3}/log.jsonl in$2/groups/g/offsets | cksum`
	for round := range quickOrSoak(6, 200) {
		// Each round has topics of its own, so that the disk has room for all rounds.
		n := strconv.Itoa(round)
		box.Sh(`mkdir -p mnt/{wide,out}$1/{0..3} mnt/in$1/groups/g; seq 20000 >> mnt/in$1/append; rm -rf backup stop
			seq -f '%g	a value that takes some room, so that a write is large and spans several batches' 8000 > lines`, n)
		follower := box.Start(`exec topicfs copy --follow disk/data backup`)
		harness.Eventually(t, "the copy has begun", func() bool { return box.Try(`topicfs cat backup in$1/0/offset/19999`, n).Stdout != "" })
		full := round%3 == 0
		if full {
			box.Sh(`sync -f disk; fallocate -l $(($(df --output=avail -k disk | tail -n 1) - $1))K disk/fill`, strconv.Itoa(300+random.IntN(2000)))
		}
		writers := box.Start(`for _ in {1..25}; do [ -e stop ] || cat lines >> mnt/wide$1/append.kv || true; done 2> /dev/null &
			for _ in {1..100}; do [ -e stop ] || topicfs consume --max-records 500 mnt/in$1/groups/g --output mnt/out$1/append.kv -- sed 's/$/\tseen/' || true; done 2> /dev/null
			wait`, n)
		time.Sleep(time.Duration(20+random.IntN(100)) * time.Millisecond)
		if full {
			harness.Eventually(t, "the disk is full", func() bool { return box.Try(`grep -q "wide$1.* is full" mnt/.topicfs/errors`, n).Code == 0 })
		}

		// While the server is stopped, the copy has time to take whatever lies in the files.
		server, whole := mount.ServerPID(), round%2 == 1
		require.NoError(t, syscall.Kill(server, syscall.SIGSTOP))
		time.Sleep(50 * time.Millisecond)
		box.WriteFile("stop", "")
		if whole { // or the keeper would start another server
			require.NoError(t, syscall.Kill(mount.PID(), syscall.SIGSTOP))
		}
		require.NoError(t, syscall.Kill(server, syscall.SIGKILL))
		if whole {
			mount.Kill()
		}
		writers.Wait()
		if box.Sh(`rm -f disk/fill`); whole {
			mount.Start()
		}
		box.Sh(`cat lines >> mnt/wide$1/append.kv; topicfs consume mnt/in$1/groups/g --output mnt/out$1/append.kv -- sed 's/$/\tseen/'`, n)

		follower.Signal(syscall.SIGTERM)
		followed := follower.Wait()
		require.Zero(t, followed.Code, "round %d: %s", round, followed.Stderr)
		assert.Empty(t, followed.Stderr, "round %d", round)
		box.Sh(`topicfs copy disk/data backup`)
		require.Equal(t, box.Sh(describe, "disk/data", n), box.Sh(describe, "backup", n), "round %d", round)
		require.Equal(t, "20000\n", box.Sh(`topicfs cat backup out$1/log | wc -l`, n), "round %d", round)
		box.Sh(`for topic in wide in out; do echo delete > mnt/$topic$1/ctl; done`, n)
	}
}
