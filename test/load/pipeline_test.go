package load

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

func TestThreeWorkersOutliveAPoisonJob(t *testing.T) {
	t.Parallel()
	for _, batch := range []string{"1", "7"} {
		t.Run("batches of "+batch, func(t *testing.T) {
			box := harness.New(t)
			box.Mount("data", "mnt", "-X", "num.partitions=4")
			box.Sh(`mkdir mnt/jobs mnt/dead mnt/jobs/groups/g`)
			var workers []*harness.Process
			for range 3 {
				workers = append(workers, box.Start(`exec topicfs consume --follow --max-records $1 --retries 2 --backoff 10ms \
					--dead-letter mnt/dead mnt/jobs/groups/g -- sh -c 'jobs=$(cat); case $jobs in *17*) exit 3;; esac; echo "$jobs" >> handled'`, batch))
			}
			box.Sh(`seq 40 >> mnt/jobs/append`)
			harness.Eventually(t, "all jobs to be committed", func() bool { return box.Sh(`cat mnt/jobs/groups/g/pending`) == "" })

			assert.Equal(t, box.Sh(`seq 40 | grep -vx 17`), box.Sh(`sort -n handled`))
			assert.Equal(t, "17\n", box.Sh(`cat mnt/dead/log`))
			for _, worker := range workers {
				assert.True(t, worker.Running(), worker.Stderr())
			}
		})
	}
}

// pipeline is a consume that spreads keyed output over three partitions with small segments.
type pipeline struct {
	box    *harness.Box
	prefix string   // of the paths
	flags  []string // that name the source
}

func newPipeline(t *testing.T) (*harness.Box, *harness.Mount) {
	box := harness.New(t)
	mount := box.Mount("data", "mnt", "-X", "num.partitions=3")
	box.Sh(`mkdir mnt/{in,clean,killed} mnt/in/groups/{clean,killed}
		echo segment.bytes=4KiB > mnt/killed/config
		seq 12000 >> mnt/in/0/append`)
	return box, mount
}

func (p pipeline) start(name string, flags ...string) *harness.Process {
	args := append([]string{"consume", "--output", p.prefix + name + "/append.kv", p.prefix + "in/groups/" + name}, p.flags...)
	args = append(append(args, flags...), "--", "sed", `s/.*/&\tseen &/`)
	return p.box.StartCmd(exec.Command(p.box.Binary(), args...))
}

// killOften interrupts the pipeline at random moments, and then lets it finish. Its output must be that of one clean run.
func (p pipeline) killOften(t *testing.T, rounds int, kill func(round int, worker *harness.Process)) {
	read := func(path string) string { return p.box.Sh(`topicfs cat data "$1"`, path) }
	require.Zero(t, p.start("clean").Wait().Code)
	random := rand.New(rand.NewPCG(1, 2))
	// The wait adapts to the machine: it grows while nothing gets done, and shrinks otherwise.
	longest, offsets, advanced := 10*time.Millisecond, "", 0
	for round := range rounds {
		worker := p.start("killed", "--follow", "--max-records", "8")
		time.Sleep(time.Duration(random.Int64N(int64(longest))))
		kill(round, worker)
		if now := read("in/groups/killed/offsets"); now != offsets {
			longest, offsets, advanced = longest*9/10+time.Millisecond, now, advanced+1
		} else {
			longest = min(longest*13/10, 5*time.Second)
		}
	}
	assert.Greater(t, advanced, rounds/3, "most kills must come after some work")
	assert.NotEmpty(t, read("in/groups/killed/pending"), "all kills must come before the end of the work")

	harness.Eventually(t, "the pipeline to finish", func() bool {
		result := p.start("killed").Wait()
		require.Zero(t, result.Code, result.Stderr)
		return read("in/groups/killed/pending") == ""
	})
	assert.Equal(t, 12000, strings.Count(read("clean/log"), "\n"))
	for partition := range 3 {
		require.Equal(t, read(fmt.Sprintf("clean/%d/log.kv", partition)), read(fmt.Sprintf("killed/%d/log.kv", partition)))
	}
}

func childrenOf(pid int) (children []int) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, thread.Name()))
		for word := range strings.FieldsSeq(string(list)) {
			if child, err := strconv.Atoi(word); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

func killWorkerOrCommand(round int, worker *harness.Process) {
	switch round % 4 {
	case 0:
		worker.Signal(syscall.SIGTERM)
		worker.Wait()
	case 1:
		for _, command := range childrenOf(worker.PID()) {
			_ = syscall.Kill(command, syscall.SIGKILL) // it may have ended
		}
		time.Sleep(2 * time.Millisecond)
	}
	worker.Kill()
}

func TestAPipelineKilled200TimesGivesTheOutputOfOneCleanRun(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	t.Run("on a mount", func(t *testing.T) {
		t.Parallel()
		box, _ := newPipeline(t)
		pipeline{box: box, prefix: "mnt/"}.killOften(t, 200, killWorkerOrCommand)
	})
	t.Run("with no mount", func(t *testing.T) {
		t.Parallel()
		box, mount := newPipeline(t)
		mount.Stop()
		pipeline{box: box, flags: []string{"--source", "data"}}.killOften(t, 200, killWorkerOrCommand)
		box.Sh(`topicfs check data`)
	})
}

func TestAPipelineOutlivesReloadsAndCrashesOfTheServer(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "resend")
	box, mount := newPipeline(t)
	p := pipeline{box: box, prefix: "mnt/"}
	require.Zero(t, p.start("clean").Wait().Code)
	worker := p.start("killed", "--follow", "--max-records", "40")
	for range 10 {
		time.Sleep(15 * time.Millisecond)
		mount.Reload()
		time.Sleep(15 * time.Millisecond)
		mount.Crash()
	}
	harness.Eventually(t, "the pipeline to finish", func() bool {
		return !worker.Running() || box.Sh(`cat mnt/in/groups/killed/pending`) == ""
	})
	assert.Empty(t, worker.Stderr())
	box.Sh(`for p in 0 1 2; do cmp mnt/clean/$p/log.kv mnt/killed/$p/log.kv || exit; done`)
}
