package cores_test

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/cores"
)

const deadline = 30 * time.Second

func onCores(t *testing.T, count int) {
	was := cores.Count
	cores.Count = count
	t.Cleanup(func() { cores.Count = was })
}

// share waits for the helper of an earlier test to be free.
func share(t *testing.T, count int, do func(int)) (job *cores.Job) {
	t.Helper()
	require.Eventually(t, func() bool {
		job = cores.Share(count, do)
		return job != nil
	}, deadline, time.Millisecond)
	return job
}

func TestEachRunsEveryStepOnceOnAnyNumberOfCores(t *testing.T) {
	for _, count := range []int{1, 2, 8} {
		onCores(t, count)
		var callers sync.WaitGroup
		for range 6 {
			callers.Go(func() {
				for steps := range 200 {
					runs := make([]int, steps)
					cores.Each(steps, func(step int) { runs[step]++ })
					assert.Equal(t, slices.Repeat([]int{1}, steps), runs)
				}
			})
		}
		callers.Wait()
	}
}

func TestNoMoreJobsRunThanThereArePairsOfCores(t *testing.T) {
	for count, want := range map[int]int{1: 0, 2: 1, 3: 1, 8: 4} {
		onCores(t, count)
		release := make(chan struct{})
		var jobs []*cores.Job
		for range want {
			jobs = append(jobs, share(t, 1, func(int) { <-release }))
		}
		assert.Nil(t, cores.Share(1, func(int) {}), "on %d cores", count)
		close(release)
		for _, job := range jobs {
			job.Close()
		}
	}
}

func TestTheCallerGoesOnPastAHelperThatIsStuck(t *testing.T) {
	onCores(t, 2)
	entered, release := make(chan struct{}), make(chan struct{})
	var ran [4]atomic.Bool
	job := share(t, len(ran), func(step int) {
		if step == 0 {
			close(entered)
			<-release
		}
		ran[step].Store(true)
	})
	select {
	case <-entered:
	case <-time.After(deadline):
		require.FailNow(t, "the helper never began")
	}
	job.Await(2)
	assert.True(t, ran[1].Load() && ran[2].Load())

	// The step outlasts the poll, so Close must sleep until it has ended.
	time.AfterFunc(20*time.Millisecond, func() { close(release) })
	taken := job.Close()
	for step := range ran {
		assert.Equal(t, step < taken, ran[step].Load(), "step %d of the %d that were taken", step, taken)
	}
}
