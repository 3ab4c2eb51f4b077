package test

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/test/internal/harness"
)

func TestAValueThatWaitsInAPipeOutlivesAShorterOne(t *testing.T) {
	t.Parallel()
	harness.Need(t, "busybox")
	box, _ := mountWithKeys(t)
	got := box.Sh(`mkfifo pipe; exec 5<> pipe
		printf 'k\ta-much-longer-value\n' >> mnt/t/append.kv; busybox cat $K/k >&5
		printf 'k\tshort\n' >> mnt/t/append.kv
		for _ in 1 2 3; do sleep 0.02; stat $K/k > /dev/null; done
		head -c 19 <&5`)
	assert.Equal(t, "a-much-longer-value", got)
}

// stalledSender has a process send a log's last page, and then takes its processor away, as the kernel may
// between a sendfile's taking the page and its reading the size. It prints whether the process has had
// to run again before the size rose.
const stalledSender = `
import mmap, os, time
here, there = ({cpu} for cpu in sorted(os.sched_getaffinity(0))[:2])
os.sched_setaffinity(0, here)
shared = memoryview(mmap.mmap(-1, 24)).cast("q")
STEPS, HOGGING, DONE = range(3)
def fork(work):
    if pid := os.fork():
        return pid
    os.sched_setaffinity(0, there)
    work()
    os._exit(0)
def send():
    os.sendfile(pipe_in, log, 0, 4096)
    deadline = time.time() + 30
    while not shared[DONE] and time.time() < deadline:
        shared[STEPS] += 1
def hog():
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    shared[HOGGING], end = shared[STEPS], time.time() + 0.1
    while not shared[DONE] and time.time() < end:
        pass
def until(flag):
    deadline = time.time() + 30
    while not shared[flag] and time.time() < deadline:
        time.sleep(0.001)

out, log = os.open("mnt/t/append", os.O_WRONLY), os.open("mnt/t/0/log", os.O_RDONLY)
pipe_out, pipe_in = os.pipe()
os.write(out, b"xx\n"); os.fstat(log)
children = [fork(send)]; until(STEPS)
children += [fork(hog)]; until(HOGGING)
os.write(out, b"xx\n")
size, has_run = os.fstat(log).st_size, shared[STEPS] > shared[HOGGING]
shared[DONE] = 1
for child in children:
    os.waitpid(child, 0)
print(size, has_run, os.read(pipe_out, 4096))
`

func TestALogDoesNotGrowUnderASendfileThatHasLostItsProcessor(t *testing.T) {
	harness.Need(t, "root", "python3")
	box, mount := harness.MountWithTopic(t)
	if runtime.NumCPU() < 2 || box.Try(`chrt --fifo 1 true`).Code != 0 {
		t.Skip("it needs two processors and real-time scheduling")
	}
	box.WriteFile("stalled.py", stalledSender)
	// The server must not be stalled along with the sender.
	got := box.Sh(`first=$(python3 -c 'import os; print(min(os.sched_getaffinity(0)))')
		taskset --all-tasks --cpu-list --pid $first $1 > /dev/null; python3 stalled.py`, strconv.Itoa(mount.ServerPID()))
	assert.Equal(t, "6 True b'xx\\n'\n", got)
}
