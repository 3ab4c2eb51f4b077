package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"topicfs/test/internal/harness"
)

// freeze stops the broker's process, which then takes requests and answers none.
func (s *session) freeze() (thaw func()) {
	pid, err := strconv.Atoi(strings.TrimSpace(s.ReadFile(filepath.Join(filepath.Dir(s.LogFile(1)), "pid"))))
	require.NoError(s.t, err)
	require.NoError(s.t, syscall.Kill(pid, syscall.SIGSTOP))
	thaw = func() { assert.NoError(s.t, syscall.Kill(pid, syscall.SIGCONT)) }
	s.t.Cleanup(thaw)
	return thaw
}

// awaitSyscall waits until a process sleeps in a request to a mount.
func (s *session) awaitSyscall(p *harness.Process) {
	harness.Eventually(s.t, "a call on the mount", func() bool {
		channel, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", p.PID()))
		return strings.Contains(string(channel), "request_wait_answer") || strings.Contains(string(channel), "fuse")
	})
}

func testFrozenBroker(t *testing.T, s *session) {
	// No call times out here, so only an interrupt can end one.
	m := s.mountTopic("-X", "default.api.timeout.ms=10m")
	s.mount("hasty", "-X", "default.api.timeout.ms=10m", "-X", "request.timeout.ms=200")
	const writer = `trap : INT; exec 3>> $1/$N/0/append; echo ready >&3; echo open; until [[ -e go ]]; do sleep 0.02; done; echo $2 >&3`
	const longLine = 20_000
	interrupted, retried := s.Start(writer, "mnt", strings.Repeat("x", longLine)), s.Start(writer, "hasty", "retried")
	s.awaitOutput(interrupted, "open\n")
	s.awaitOutput(retried, "open\n")

	thaw := s.freeze()
	before := s.ioCounter(m, "wchar")
	s.WriteFile("go", "")
	harness.Eventually(t, "the write to be sent", func() bool { return s.ioCounter(m, "wchar") > before+longLine })
	reader := s.Start(`exec cat $T/0/log`)
	s.awaitSyscall(reader)
	reader.Signal(syscall.SIGINT)
	assert.NotZero(t, reader.Wait().Code)

	interrupted.Signal(syscall.SIGINT)
	assert.Contains(t, interrupted.Wait().Stderr, "timed out")
	thaw()

	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), "may have been stored")
	assert.Zero(t, retried.Wait().Code)
	s.expect("1\n", `echo after >> $T/append; grep -c retried $T/log`)
}

func testBrokerAway(t *testing.T, s *session) {
	m := s.mountTopic("-X", "default.api.timeout.ms=3s")
	file, err := os.OpenFile(m.Path(s.topic, "append"), os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteString("before\nbegun ")
	require.NoError(t, err)
	follower := s.Start(`cat $T/log.follow`)
	s.awaitOutput(follower, "before\n")

	s.Stop(t)
	listing, reading := s.Start(`ls mnt`), s.Start(`cat $T/log`)
	_, err = file.WriteString("and ended\nand an")
	assert.ErrorIs(t, err, syscall.ETIMEDOUT)
	for _, p := range []*harness.Process{listing, reading, follower} {
		assert.Contains(t, p.Wait().Stderr, "timed out")
	}
	assert.Contains(t, s.ReadFile("mnt/.topicfs/errors"), "did not acknowledge a write")
	assert.Contains(t, s.Try(`topicfs ls kafka://$B`).Stderr, "connection refused")

	s.Restart(t)
	s.eventually("before\n", `cat $T/log`)
	s.eventually("stored\n", `grep -q after $T/log || echo after >> $T/append; grep -q after $T/log && echo stored`)
	_, err = file.WriteString("and ended\nand another\n")
	require.NoError(t, err, "the descriptor works again")
	s.expect("begun and ended\nand another\n", `tail -n 2 $T/log`)
}

type replication struct {
	Leader        int
	Replicas, ISR []int
}

func (s *session) replication() (r replication) {
	_ = json.Unmarshal([]byte(s.Try(`cat $T/0/status.jsonl`).Stdout), &r) // an election may be under way
	return r
}

func testLeaderKilledUnderLoad(t *testing.T, s *session) {
	m := s.mountTopic("-X", "default.replication.factor=2", "-X", "default.api.timeout.ms=90s")
	s.Sh(`printf '%s\n' replication.factor=3 min.insync.replicas=2 > $T/config`)
	harness.Eventually(t, "three replicas in sync", func() bool { return len(s.replication().ISR) == 3 })
	follower := s.Start(`cat $T/0/log.follow`)

	// Several writers, so that some batch is all but sure to be in flight at the kill.
	const writers, maxLines = 4, 1_000_000
	var acknowledged [writers]atomic.Int64
	var done atomic.Bool
	var load errgroup.Group
	defer func() { done.Store(true); _ = load.Wait() }()
	for w := range writers {
		load.Go(func() error {
			file, err := os.OpenFile(m.Path(s.topic, "0/append"), os.O_WRONLY|os.O_APPEND, 0)
			if err != nil {
				return err
			}
			defer file.Close()
			for i := 0; i < maxLines && !done.Load(); i++ {
				if _, err := fmt.Fprintf(file, "%d %d\n", w, i); err != nil {
					return err
				}
				acknowledged[w].Add(1)
			}
			return nil
		})
	}
	progress := func(what string) {
		for w := range writers {
			goal := acknowledged[w].Load() + 50
			harness.Eventually(t, what, func() bool { return acknowledged[w].Load() >= goal })
		}
	}
	progress("writes before the kill")
	leader := s.replication().Leader
	require.NotZero(t, leader)
	s.Kill(t, leader)
	progress("writes after the kill")
	done.Store(true)
	require.NoError(t, load.Wait())

	log := s.Sh(`cat $T/0/log`)
	var seen [writers]int64
	for line := range strings.Lines(log) {
		var w, i int64
		_, err := fmt.Sscan(line, &w, &i)
		require.NoError(t, err)
		require.Equal(t, seen[w], i, "writer %d", w)
		seen[w]++
	}
	for w := range writers {
		assert.Equal(t, acknowledged[w].Load(), seen[w], "writer %d", w)
	}
	s.awaitOutput(follower, log)
	assert.True(t, log == s.Sh(`kcat -b $B -C -t $N -eq`), "kcat reads the same")
	after := s.replication()
	assert.NotContains(t, append(after.ISR, after.Leader), leader)
	assert.Len(t, after.Replicas, 3)
}
