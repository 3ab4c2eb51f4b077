package test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"topicfs/test/internal/harness"
)

func TestPackingIsInvisibleThroughAMount(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse")
	box := harness.New(t)
	mount := box.Mount("data", "mnt", "-X", "file.delete.delay.ms=0", "-X", "log.cleaner.backoff.ms=1h")
	box.Sh(`mkdir mnt/t; printf '%s\n' partitions=2 segment.bytes=128KiB compression.type=zstd > mnt/t/config
		for i in $(seq 3000); do echo "GET /orders/$i 200" >&3; echo "PUT /users/$i 204" >&4; done 3>> mnt/t/0/append 4>> mnt/t/1/append
		echo roll > mnt/t/ctl`)
	box.Mount("data", "beside", "--read-only")
	const survey = `for m in mnt beside; do (cd $m/t; stat -c '%n %i %s %y' ?/parts/*; md5sum log log.jsonl ?/log.kv ?/parts/*); done`
	const logBytes = `cat data/t-?/*.log | wc -c`
	before := box.Sh(survey)
	box.Sh(logBytes + ` > unpacked`)

	// Each is read past its first bytes only after the packing, or after a reload as well.
	var packed, reloaded []func()
	for _, dir := range []string{"mnt/t/", "beside/t/"} {
		for _, name := range []string{"log", "log.jsonl", "0/offset/100-2900.kv", "1/parts/00000000000000000000.txt"} {
			for _, checks := range []*[]func(){&packed, &reloaded} {
				want, file := box.ReadFile(dir+name), harness.OpenFile(t, box.Path(dir+name), os.O_RDONLY)
				_, err := io.ReadFull(file, make([]byte, 3))
				require.NoError(t, err)
				*checks = append(*checks, func() { require.True(t, want[3:] == readRest(t, file), dir+name) })
			}
		}
	}
	box.Sh(`echo clean > mnt/t/ctl; test $(` + logBytes + `) -lt $(($(cat unpacked) / 8))`)
	for _, check := range packed {
		check()
	}
	require.Equal(t, before, box.Sh(survey))
	mount.Reload()
	for _, check := range reloaded {
		check()
	}
	require.Equal(t, before, box.Sh(survey))
	require.Empty(t, box.Sh(`cat {mnt,beside}/.topicfs/errors; topicfs check data > /dev/null`))
}

func TestACallerOfCleanCanBeStopped(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse")
	box := harness.New(t)
	box.Mount("data", "mnt", "-X", "log.cleaner.backoff.ms=1h")
	box.Sh(`mkdir mnt/t; echo cleanup.policy=compact > mnt/t/config; printf 'k\t1\nk\t2\n' >> mnt/t/append.kv; echo roll > mnt/t/ctl`)
	// A lease on the file that compaction is about to make holds it up, and so every later clean.
	const staged = "data/t-0/00000000000000000000.log.1.cleaned"
	box.WriteFile(staged, "")
	leased, err := os.Open(box.Path(staged))
	require.NoError(t, err)
	defer leased.Close()
	_, err = unix.FcntlInt(leased.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	require.NoError(t, err)
	clean := func(traps string) *harness.Process {
		caller := box.Start(traps + `; echo clean > mnt/t/ctl`)
		harness.Eventually(t, "the caller is in its write", func() bool {
			call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", caller.PID()))
			return strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_WRITE, " "))
		})
		return caller
	}
	first := clean(`:`)
	harness.Eventually(t, "the compaction waits for the lease", func() bool {
		lease, _ := unix.FcntlInt(leased.Fd(), unix.F_GETLEASE, 0)
		return lease == unix.F_UNLCK
	})

	patient, killed, trapping := clean(`trap : USR1`), clean(`trap : USR1`), clean(`trap 'exit 7' TERM`)
	patient.Signal(unix.SIGUSR1)
	killed.Signal(unix.SIGUSR1)
	trapping.Signal(unix.SIGTERM)
	require.Equal(t, 7, trapping.Wait().Code)
	killed.Kill()
	require.True(t, first.Running() && patient.Running())

	require.NoError(t, leased.Close())
	require.Zero(t, first.Wait().Code)
	require.Equal(t, harness.Result{}, patient.Wait())
	require.Equal(t, "2\n", box.Sh(`cat mnt/t/log mnt/.topicfs/errors`))
}
