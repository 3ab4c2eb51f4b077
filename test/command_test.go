package test

import (
	"fmt"
	"math/rand/v2"
	"net"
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

// inOwnMachine runs a script with mounts and processes of its own, so that it can
// lay things over system folders, and leaves no daemon behind.
func inOwnMachine(t *testing.T, box *harness.Box, script string) string {
	t.Helper()
	harness.Need(t, "fuse", "root", "unshare")
	const unshare = "unshare --mount --propagation private --pid --fork --kill-child --mount-proc "
	if box.Try(unshare+"true").Code != 0 {
		harness.Missing(t, "the right to make namespaces")
	}
	// The copies of other tests' mounts would keep their daemons from seeing an unmount.
	const dropCopies = "umount --all --lazy --no-mtab --types fuse.topicfs || true\n"
	return box.Sh(unshare+`bash -e -o pipefail -c "$1" bash "$2"`, dropCopies+script, box.Binary())
}

func TestMountFromFstab(t *testing.T) {
	t.Parallel()
	harness.Need(t, "mount.fuse3")
	box := harness.New(t)
	box.WriteFile("fstab", fmt.Sprintf(`
%[1]s/data %[1]s/a topicfs defaults,noatime,nofail,_netdev,x-systemd.automount,allow_other,cleanup.policy="compact,delete",log_file=%[1]s/log 0 0
%[1]s/data %[1]s/b fuse.topicfs ro,nosuid,nodev 0 0
`, box.Dir))
	assert.Equal(t, "2\n# cleanup.policy=compact,delete\nk\tv\nread-only\nk\tv\nrefused\n0\n", inOwnMachine(t, box, `
		mkdir sbin a b
		cp "$1" sbin/topicfs; ln -s topicfs sbin/mount.topicfs; cp "$(command -v mount.fuse3)" sbin/mount.fuse
		mount --bind sbin /sbin
		export LIBMOUNT_UTAB=$PWD/utab

		mount --fstab fstab "$PWD/a"
		mkdir a/t; printf 'k\tv\n' >> a/t/append.kv
		mount --fstab fstab --all
		grep -c fuse.topicfs /proc/self/mounts
		grep cleanup.policy a/t/config
		cat b/t/log.kv
		mkdir b/u || echo read-only
		umount a b

		mount -t topicfs data a
		cat a/t/log.kv
		topicfs umount a
		mount -t topicfs -o bogus data a || echo refused
		grep -c fuse.topicfs /proc/self/mounts || true`))
	assert.Contains(t, box.ReadFile("log"), "retention: ")
}

// asOnADesktop gives any user a home to work in, with topicfs there, and a FUSE device that they may open.
const asOnADesktop = `
	mkdir home; mount -t tmpfs home home; cp "$1" home/topicfs
	mknod -m 666 home/fuse c 10 229; mount --bind home/fuse /dev/fuse
	mount --rbind home /mnt; cd /mnt; umask 022`

func TestMountAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fusermount3", "setpriv")
	box := harness.New(t)
	assert.Equal(t, "1\n65534\none\none\n0\n", inOwnMachine(t, box, asOnADesktop+`
		setpriv --reuid 65534 --regid 65534 --clear-groups bash -e -c '
			mkdir da,ta; ./topicfs mount --daemon da,ta mnt --pid-file pid --kernel-option noexec
			grep -c "^/mnt/da,ta /mnt/mnt fuse.topicfs .*noexec" /proc/self/mounts
			mkdir mnt/t; stat -c %u mnt/t
			echo one >> mnt/t/append
			kill -9 $(< pid); ./topicfs mount --daemon da,ta mnt
			exec 3< mnt/t/log; cat <&3
			./topicfs umount mnt
			./topicfs cat da,ta t/log
			grep -c fuse.topicfs.*=65534 /proc/self/mounts || true'`))
}

func TestWithoutFUSETheErrorNamesTheFixAndCatWorks(t *testing.T) {
	t.Parallel()
	out := inOwnMachine(t, harness.New(t), `
		mkdir dev; mount -t tmpfs dev dev; mknod -m 666 dev/null c 1 3; mount --bind dev /dev
		echo one | topicfs append --create data t/append
		topicfs mount --daemon data mnt 2>&1 || echo "status $?"
		topicfs cat data t/log`)
	assert.Contains(t, out, "--device /dev/fuse")
	assert.Contains(t, out, "\nstatus 1\none\n")
}

func TestUmountSucceedsOnlyIfTheDaemonIsKnownTo(t *testing.T) {
	t.Parallel()
	harness.Need(t, "setpriv")
	for name, c := range map[string]struct{ script, want string }{
		"it ends well": {`topicfs umount mnt`, "^status 0\n$"},
		"it fails": {
			`mount -o remount,ro run; trap 'tail -n 1 log' EXIT; topicfs umount mnt`,
			"ended with an error.*\n.*run/pid: read-only file system\nstatus 1\n$",
		},
		"it is killed after unmounting": {
			// Its last step is to read the pid file, where a FIFO holds it up.
			`daemon=$(< run/pid); rm run/pid; mkfifo run/pid
			topicfs umount mnt & exec 3> run/pid; kill -9 $daemon; wait $!`,
			"ended with an error.*\nstatus 1\n$",
		},
		"it has more privileges": {
			`setpriv --bounding-set=-all --inh-caps=-all topicfs umount mnt`,
			"whether it flushed all is unknown.*permission denied.*\nstatus 1\n$",
		},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Regexp(t, c.want, inOwnMachine(t, harness.New(t), `
				mkdir run; mount -t tmpfs run run
				topicfs mount --daemon data mnt --pid-file run/pid --log-file log
				(`+c.script+`) 2>&1 && echo "status 0" || echo "status $?"
				ls mnt/.topicfs 2> /dev/null || true`))
		})
	}
}

func TestAForcedUnmountEndsTheDaemonWhateverWaits(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse", "root", "flock")
	box := harness.New(t)
	daemon := box.Start(`exec topicfs mount data mnt`)
	harness.Eventually(t, "the mount", func() bool { return harness.Mounted(box.Path("mnt")) })
	box.Sh(`mkdir mnt/t; echo kept >> mnt/t/append`)
	const locked = `exec 3< mnt/t/0/status; flock 3; cat mnt/t/log.follow`
	holder := box.Start(locked)
	harness.Eventually(t, "the lock to be taken", func() bool { return holder.Stdout() == "kept\n" })
	waiter := box.Start(`exec flock mnt/t/0/status true`)
	harness.Eventually(t, "a second to wait for it", func() bool {
		call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", waiter.PID()))
		return strings.HasPrefix(string(call), fmt.Sprint(syscall.SYS_FLOCK, " "))
	})

	require.NoError(t, syscall.Unmount(box.Path("mnt"), syscall.MNT_FORCE|syscall.MNT_DETACH))
	assert.NotZero(t, holder.Wait().Code)
	assert.NotZero(t, waiter.Wait().Code)
	assert.Zero(t, daemon.Wait().Code)
	assert.Equal(t, "kept\n", box.Sh(`topicfs cat data t/log`))
}

func TestMountTellsSystemdWhenItIsReady(t *testing.T) {
	t.Parallel()
	harness.Need(t, "fuse")
	box := harness.New(t)
	socket := fmt.Sprintf("@topicfs-test-%d", rand.Uint64())
	manager, err := net.ListenPacket("unixgram", socket)
	require.NoError(t, err)
	defer manager.Close()
	require.NoError(t, manager.SetDeadline(time.Now().Add(harness.Patience)))
	hear := func() string {
		message := make([]byte, 256)
		n, _, err := manager.ReadFrom(message)
		require.NoError(t, err)
		return string(message[:n])
	}

	daemon := box.Start(`NOTIFY_SOCKET=$1 exec topicfs mount data mnt`, socket)
	assert.Equal(t, fmt.Sprintf("MAINPID=%d\nREADY=1", daemon.PID()), hear())
	box.Sh(`mkdir mnt/t && test -e mnt/t/append`)
	daemon.Signal(syscall.SIGINT)
	assert.Equal(t, "STOPPING=1", hear())
	assert.Zero(t, daemon.Wait().Code)
	assert.False(t, harness.Mounted(box.Path("mnt")))
}

func TestConsumeKilledAtAnyPointMissesNothing(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	const records = 2000
	box := harness.New(t)
	box.Mount("data", "mnt", "-X", "num.partitions=3")
	box.Sh(`mkdir mnt/t mnt/t/groups/g; seq $1 >> mnt/t/append; : > handled`, strconv.Itoa(records))
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		before := len(box.ReadFile("handled"))
		worker := box.StartCmd(exec.Command(box.Binary(), "consume", "--follow", "--max-records", "7", "mnt/t/groups/g", "--", "tee", "-a", "handled"))
		harness.Eventually(t, "a batch, or the end", func() bool {
			return len(box.ReadFile("handled")) > before || box.Sh(`cat mnt/t/groups/g/pending`) == ""
		})
		time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond) // moves the kill about within a batch
		worker.Kill()
	}
	box.Sh(`topicfs consume mnt/t/groups/g -- tee -a handled`)
	box.Sh(`sort -nu handled | cmp - <(seq $1)`, strconv.Itoa(records))
}

func TestConsumeWorkersShareAGroupAndRepeatNothing(t *testing.T) {
	t.Parallel()
	const records = 600
	box := harness.New(t)
	box.Mount("data", "mnt", "-X", "num.partitions=4")
	box.Sh(`mkdir mnt/t mnt/t/groups/g; : > handled`)
	var workers []*harness.Process
	for range 3 {
		workers = append(workers, box.Start(`exec topicfs consume --follow --max-records 10 mnt/t/groups/g -- tee -a handled`))
	}
	box.Sh(`for i in $(seq $1); do echo $i; done >> mnt/t/append`, strconv.Itoa(records))
	harness.Eventually(t, "all to be committed", func() bool { return box.Sh(`cat mnt/t/groups/g/pending`) == "" })
	box.Sh(`sort -n handled | cmp - <(seq $1)`, strconv.Itoa(records))
	for _, worker := range workers {
		assert.True(t, worker.Running(), worker.Stderr())
	}
	assert.Empty(t, box.ReadFile("mnt/.topicfs/errors"))
}
