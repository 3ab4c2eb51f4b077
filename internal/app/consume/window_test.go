package consume

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/batch"
	"topicfs/internal/enginetest"
	"topicfs/internal/vfs/format"
)

// addKeyed appends the numbers from 0 on, with so many different keys, or with none.
func (r *rig) addKeyed(count, keys int) {
	for i := range count {
		rec := batch.Record{Timestamp: enginetest.Epoch - 1e6 + int64(i), Value: strconv.AppendInt(nil, int64(i), 10)}
		if keys > 0 {
			rec.Key = fmt.Appendf(nil, "k%d", i%keys)
		}
		r.Append(i%r.Topic.Info().Partitions, rec)
	}
}

func TestJobsOfOneKeyKeepTheirOrder(t *testing.T) {
	r := newRig(t, 2)
	r.addKeyed(60, 5) // so each key lies in both partitions
	for _, maxRecords := range []int{0, 2} {
		require.NoError(t, r.write("t/groups/g/offsets", "earliest\n"))
		require.NoError(t, r.run(Options{Jobs: 8, MaxRecords: maxRecords, Format: format.KV}, `sleep 0.0$(($$ % 3)); cat`))
		last, lines := map[string]int{}, strings.Split(strings.TrimSpace(r.stdout), "\n")
		for _, line := range lines {
			key, value, _ := strings.Cut(line, "\t")
			number, _ := strconv.Atoi(value)
			require.Greater(t, number+1, last[key], "%s, with %d records in a job", key, maxRecords)
			last[key] = number + 1
		}
		assert.Len(t, lines, 60)
		assert.Empty(t, r.pending())
	}
}

func TestJobsRunAtOnceButNoMoreThanAsked(t *testing.T) {
	r := newRig(t, 1)
	r.addKeyed(9, 0)
	// Each waits until its third of the jobs has begun.
	require.NoError(t, r.run(Options{Jobs: 3}, `cd `+r.dir+`; read n; mkdir running.$n; touch begun.$n; ls -d running.* | wc -l
		until [ $(ls begun.* | wc -l) -ge $((n / 3 * 3 + 3)) ]; do sleep 0.01; done; rmdir running.$n`))
	assert.Equal(t, "3", slices.Max(strings.Fields(r.stdout)))
}

func TestAStuckJobLetsAWholeWindowPassButNotTheCommit(t *testing.T) {
	r := newRig(t, 1)
	r.addKeyed(windowJobs+20, 0)
	err := r.run(Options{Jobs: 4}, `read n; case $n in 2) until [ -e `+r.dir+`/last ]; do sleep 0.01; done; exit 1;; `+fmt.Sprint(windowJobs+19)+`) : > `+r.dir+`/last;; esac`)
	require.ErrorContains(t, err, "offsets 0:2-2, attempt 1")
	assert.True(t, strings.HasPrefix(r.pending(), "2\n3\n"))
	r.Restart()
	r.openTree()
	require.NoError(t, r.run(Options{}, `cat`))
	assert.Equal(t, "2\n", r.stdout)
	assert.Empty(t, r.pending())
}

func TestJobsCommitTheOffsetsThatHoldNoRecord(t *testing.T) {
	r := newRig(t, 1)
	r.addKeyed(12, 0)
	require.NoError(t, r.write("t/0/ctl", "erase 0\nerase 4-6\nerase 11\n"))
	r.beforeOpen = func(path string) error { // one more goes after it was claimed
		if strings.HasSuffix(path, "/attempts") {
			return r.write("t/0/ctl", "erase 9\n")
		}
		return nil
	}
	require.NoError(t, r.run(Options{Jobs: 1}, `cat`))
	assert.Equal(t, "1\n2\n3\n7\n8\n10\n", r.stdout)
	assert.Contains(t, r.cat("t/groups/g/offsets.jsonl"), `"next_offset":12,`)
}

func TestJobsTellOfRecordsThatAreDeletedUnderThem(t *testing.T) {
	r := newRig(t, 1)
	r.addKeyed(6, 0)
	r.beforeOpen = func(path string) error {
		if strings.HasSuffix(path, "/attempts") {
			return r.write("t/0/ctl", "delete-before 4\n")
		}
		return nil
	}
	require.NoError(t, r.run(Options{Jobs: 1}, `cat`))
	assert.Equal(t, "0\n4\n5\n", r.stdout)
	assert.Contains(t, r.stderr, "missed 3 offsets (t, offsets 0:1-3)")
	assert.Contains(t, r.cat("t/groups/g/offsets.jsonl"), `"next_offset":6,`)
}

func TestOneJobsBadOutputCostsTheOthersNothing(t *testing.T) {
	r := newRig(t, 1)
	r.addKeyed(16, 0)
	require.NoError(t, r.Engine.CreateTopic(t.Context(), "dead", r.Topic.Info().Access))
	require.NoError(t, r.write("dead/config", "message.timestamp.type=LogAppendTime\n")) // the fixture's clock stands in the past
	require.NoError(t, r.run(Options{Jobs: 16, Output: "out/append.kv", DeadLetter: "dead"}, `read n; [ $n = 5 ] || printf 'k\t'; sleep 0.1; echo $n`))
	assert.Len(t, strings.Fields(r.cat("out/log")), 15)
	assert.Equal(t, "5\n", r.cat("dead/log"))
}

func TestARecordsVariablesAreItsOwnAndNeverStopItsJob(t *testing.T) {
	r := newRig(t, 1)
	var headers, long batch.Headers
	headers.Add([]byte("a=b"), []byte("c"))
	headers.Add([]byte("nul"), []byte("\x00"))
	long.Add([]byte("h"), make([]byte, 200<<10))
	r.Append(0, batch.Record{Key: []byte("\xff\n"), Headers: headers}, batch.Record{Key: []byte("\x00")}, batch.Record{Key: make([]byte, 200<<10), Headers: long})
	require.NoError(t, r.run(Options{Jobs: 1}, `echo "[${TOPICFS_KEY-unset}] [$TOPICFS_KEY_BASE64] [$TOPICFS_HEADER_A_B] [${TOPICFS_HEADER_NUL-unset}]"`))
	assert.Equal(t, "[\xff\n] [] [c] [unset]\n[unset] [AA==] [] [unset]\n[unset] [] [] [unset]\n", r.stdout)
	assert.Contains(t, r.stderr, "left out of the environment (t, offsets 0:2-2")
}

func TestJobsReachMorePartitionsThanAWindowHolds(t *testing.T) {
	r := newRig(t, windowJobs+10)
	r.addKeyed(windowJobs+10, 0)
	require.NoError(t, r.run(Options{Jobs: 4}, `:`))
	assert.Empty(t, r.pending())
}

func TestJobsCannotWriteOverEachOthersOutput(t *testing.T) {
	r := newRig(t, 1)
	r.addKeyed(2, 0)
	require.NoError(t, r.run(Options{Jobs: 2}, `cat; flags=$(sed -n 's/^flags:.//p' /proc/$$/fdinfo/1); echo $((flags & 02000))`))
	assert.ElementsMatch(t, []string{"0", "1", "1024", "1024"}, strings.Fields(r.stdout))
}
