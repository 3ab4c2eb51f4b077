package load

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// Each job prints its key and its number. Some always fail, and some fail once.
const eightJobs = `exec topicfs consume $1 --jobs 8 --retries 1 --backoff 1ms --dead-letter mnt/dead --output mnt/out/append.kv mnt/in/groups/g -- sh -c '
	read job; case $job:$TOPICFS_ATTEMPT in *77:*|*3:1) exit 1;; esac; printf "%s\t%s\n" "$TOPICFS_KEY" $job'`

func TestEightJobsAtOnceAreEachDoneOnceThrough200Kills(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "resend")
	box := harness.New(t)
	mount := box.Mount("data", "mnt", "-X", "segment.bytes=16KiB")
	box.Sh(`mkdir -p mnt/in/{1,groups/g} mnt/out mnt/dead`)
	add := func() {
		box.Sh(`last=$(wc -l < mnt/in/log); seq $((last + 1)) $((last + 300)) | awk '{print "k" $1 % 23 "\t" $1}' >> mnt/in/append.kv`)
	}
	random := rand.New(rand.NewPCG(3, 4))
	// The wait adapts to the machine: it grows while nothing gets done, and shrinks otherwise.
	longest, done, advanced := 30*time.Millisecond, "", 0
	for round := range 200 {
		if box.Sh(`[[ $(wc -l < mnt/in/groups/g/pending) -ge 100 ]] || echo low`) != "" {
			add()
		}
		worker := box.Start(eightJobs, "--follow")
		time.Sleep(time.Duration(random.Int64N(int64(longest))))
		switch round % 20 {
		case 7:
			mount.Crash()
		case 17:
			mount.Reload()
		}
		killWorkerOrCommand(round, worker)
		if now := box.Sh(`wc -l < mnt/out/log`); now != done {
			longest, done, advanced = longest*9/10+time.Millisecond, now, advanced+1
		} else {
			longest = min(longest*13/10, 5*time.Second)
		}
	}
	assert.Greater(t, advanced, 200/3, "most kills must come after some work")
	harness.Eventually(t, "the jobs to end", func() bool {
		result := box.Start(eightJobs, "").Wait()
		require.Zero(t, result.Code, result.Stderr)
		return box.Sh(`cat mnt/in/groups/g/pending`) == ""
	})

	assert.Equal(t, box.Sh(`sort -n mnt/in/log`), box.Sh(`sort -n mnt/out,dead/log`), "each job is done or a dead letter, once")
	assert.Empty(t, box.Sh(`awk '$2 <= last[$1] || /77$/ {print} {last[$1] = $2}' mnt/out/log.kv`), "each key keeps its order")
	t.Log(box.Sh(`echo $(wc -l < mnt/in/log) jobs, $(wc -l < mnt/dead/log) dead letters, $(grep -c 'worker died' mnt/dead/log.jsonl) of them for their worker\'s death`))
}
