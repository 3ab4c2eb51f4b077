package test

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

func TestAConditionalWriterKeepsItsOffsetAndItsRefusal(t *testing.T) {
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		box, mount := harness.MountWithTopic(t)
		box.Sh(`mkdir mnt/t/1`)
		begin := func(path, text string, want error) *os.File {
			file := harness.OpenFile(t, mount.Path(path), os.O_WRONLY)
			_, err := file.WriteString(text)
			require.ErrorIs(t, err, want)
			return file
		}
		early := begin("t/0/append.at-3", "too early\n", syscall.EEXIST)
		winner, overtaken := begin("t/0/append.at-0", "a\nb\nhal", nil), begin("t/1/append.at-0", "x\n", nil)
		replace(mount)
		_, err := winner.WriteString("f\n")
		require.NoError(t, err)
		_, err = early.WriteString("the end is 3 by now\n")
		require.ErrorIs(t, err, syscall.EEXIST)
		box.Sh(`echo y >> mnt/t/1/append`)
		replace(mount)
		_, err = overtaken.WriteString("z\n")
		require.ErrorIs(t, err, syscall.EEXIST)
		require.Equal(t, "a\nb\nhalf\nx\ny\n", box.Sh(`cat mnt/t/0/log mnt/t/1/log`))
	})
}

// Under unfinished.line.policy=drop an unfinished line asks for no offset, so its close has no condition to fail.
func TestAnOvertakenUnfinishedLineIsRefusedOnlyIfItWouldBeStored(t *testing.T) {
	for policy, want := range map[string]error{"store": syscall.EEXIST, "drop": nil} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			box, mount := harness.MountWithTopic(t, "-X", "unfinished.line.policy="+policy)
			file := harness.OpenFile(t, mount.Path("t/0/append.at-0"), os.O_WRONLY)
			_, err := file.WriteString("whole\nhal")
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(mount.Path("t/0/append"), []byte("other\n"), 0))
			require.ErrorIs(t, file.Close(), want)
			require.Equal(t, "whole\nother\n", box.ReadFile("mnt/t/0/log"))
			if want == nil {
				harness.Eventually(t, "the report", func() bool {
					return strings.Contains(box.ReadFile("mnt/.topicfs/errors"), "unfinished.line.policy is drop")
				})
				require.Contains(t, box.ReadFile("data/topicfs.unfinished"), `"value":"hal"`)
			}
		})
	}
}

// A write that the crashed server had stored is sent again, and must not be refused for its own records.
func TestCrashesRefuseNoWriteOfTheOnlyConditionalWriter(t *testing.T) {
	t.Parallel()
	const maxWrites = 2_000_000
	box, mount := harness.MountWithTopic(t)
	harness.Need(t, "resend")
	box.Sh(`echo flush.messages=1 > mnt/t/config`) // which keeps the server between storing and replying
	file := harness.OpenFile(t, mount.Path("t/0/append.at-0"), os.O_WRONLY)
	var want strings.Builder
	var stop atomic.Bool
	failure := make(chan error, 1)
	go func() {
		var err error
		for i := 0; err == nil && !stop.Load() && i < maxWrites; i++ {
			text := fmt.Sprintf("%d\n%d, again\n", i, i)
			want.WriteString(text)
			_, err = file.WriteString(text)
		}
		failure <- err
	}()
	for range 3 {
		mount.Crash()
	}
	stop.Store(true)
	require.NoError(t, <-failure)
	require.Equal(t, want.String(), box.ReadFile(mount.Path("t/0/log")))
}

func TestAUsersOwnErrorsOutliveTheServer(t *testing.T) {
	eachTakeover(t, func(t *testing.T, replace func(*harness.Mount)) {
		harness.Need(t, "root", "setpriv")
		box := harness.New(t)
		mount := box.Mount("data", "mnt", "--allow-other")
		const other = `setpriv --reuid 1001 --regid 1001 --clear-groups bash -c "$1"`
		box.Sh(`mkdir -m 777 mnt/t; mkfifo -m 666 go`)
		user := box.Start(other, `echo first > mnt/t/ctl; exec 3> mnt/t/0/append.at-7 4< mnt/.topicfs/errors; echo ready
			read < go; echo second >&3; cut -f 2 <&4; cut -f 2 <&4`)
		harness.Eventually(t, "the user's files", func() bool { return user.Stdout() != "" })
		replace(mount)
		box.Sh(`echo root > mnt/t/config || echo > go`)
		require.Equal(t, "ready\nt/ctl\nt/0/append.at-7\n", user.Wait().Stdout)
	})
}
