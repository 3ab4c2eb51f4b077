package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// The broker loses the end of two logs, as in a power cut, and other records get those offsets. The
// mounts are stopped meanwhile, so that they never see a log that is shorter than they knew it.
func testLostTail(t *testing.T, s *session) {
	flags := []string{"-X", "default.api.timeout.ms=2m"}
	mounts := []int{s.mountTopic(flags...).ServerPID(), s.mount("sizes", append(flags, "--exact-sizes", "--cache-bytes", "1")...).ServerPID()}
	s.Sh(`mkdir $T-keys $T-intact; echo cleanup.policy=compact > $T-keys/config; echo whole >> $T-intact/append
		for i in 0 1 2; do echo old$i >> $T/append; done; echo kept > $T-keys/keys/a; cat $T-keys/keys/a`)
	kept := map[string]int64{}
	for _, topic := range []string{s.topic, s.topic + "-keys"} {
		segment := filepath.Join(s.DataDir(1), topic+"-0", "00000000000000000000.log")
		info, err := os.Stat(segment)
		require.NoError(t, err)
		kept[segment] = info.Size()
	}
	s.Sh(`for i in 3 4 5; do echo old$i >> $T/append; done; echo lost > $T-keys/keys/b`)
	const before = "old0\nold1\nold2\nold3\nold4\nold5\n"
	s.expect(before+"a\nb\n30\n", `cat $T/0/log; ls $T-keys/keys; stat -c %s sizes/$N/0/log`)
	open, err := os.Open(s.Path("mnt", s.topic, "0/log"))
	require.NoError(t, err)
	defer open.Close()
	// This reader waits at the end of a topic of which its mount has read nothing.
	idle, err := syscall.Open(s.Path("sizes", s.topic+"-keys", "0/follow"), syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	require.NoError(t, err)
	defer syscall.Close(idle)
	readIdle := func() error {
		_, err := syscall.Read(idle, make([]byte, 100))
		return err
	}
	require.ErrorIs(t, readIdle(), syscall.EAGAIN)
	follower, bystander := s.Start(`cat $T/0/log.follow`), s.Start(`cat $T-intact/log.follow`)
	s.awaitOutput(follower, before)
	s.awaitOutput(bystander, "whole\n")

	signal := func(signal syscall.Signal) {
		for _, pid := range mounts {
			assert.NoError(t, syscall.Kill(pid, signal))
		}
	}
	signal(syscall.SIGSTOP)
	defer signal(syscall.SIGCONT)
	s.Kill(t)
	for segment, size := range kept {
		require.NoError(t, os.Truncate(segment, size))
	}
	s.Restart(t)
	s.Sh(`printf 'newer%s\n' 3 4 5 6 | kcat -b $B -P -t $N; printf '%s:new\n' c d | kcat -b $B -P -t $N-keys -K:; echo more | kcat -b $B -P -t $N-intact`)
	signal(syscall.SIGCONT)

	const after = "old0\nold1\nold2\nnewer3\nnewer4\nnewer5\nnewer6\n"
	s.expect(after, `kcat -b $B -C -t $N -eq`)
	s.expect(after+"newer3\n", `cat $T/0/log $T/0/offset/3`)
	s.expect("a\nc\nd\n43\n", `ls $T-keys/keys; stat -c %s sizes/$N/0/log`)
	ended := follower.Wait()
	assert.Equal(t, before, ended.Stdout)
	assert.Contains(t, ended.Stderr, "Stale file handle")
	_, err = open.ReadAt(make([]byte, 1), int64(len(before)))
	assert.ErrorIs(t, err, syscall.ESTALE)
	harness.Eventually(t, "the idle reader to fail", func() bool { return errors.Is(readIdle(), syscall.ESTALE) })
	assert.Regexp(t, "the cluster has lost .*offsets .*5 of "+s.topic+"/0", s.ReadFile("mnt/.topicfs/errors"))
	s.awaitOutput(bystander, "whole\nmore\n")
}
