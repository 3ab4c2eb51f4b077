package fusefs

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/engine"
	"topicfs/fusefs/internal/kernel"
	"topicfs/internal/base/disk/disktest"
	"topicfs/internal/enginetest"
)

const patience = time.Minute

// stalledDisk is a mount of two partitions, on a disk where one kind of operation on the first one's log waits for the test.
type stalledDisk struct {
	*enginetest.Fixture
	t       *testing.T
	server  *Server
	arrived atomic.Int32
	outcome chan error // of one operation; once it is closed, all succeed
	heal    func()
}

func mountStalledDisk(t *testing.T, operation string) *stalledDisk {
	if _, err := os.Stat(kernel.Device); err != nil {
		t.Skip("needs FUSE")
	}
	d := &stalledDisk{Fixture: enginetest.InMemory(t, 2), t: t, outcome: make(chan error)}
	d.heal = sync.OnceFunc(func() { close(d.outcome) })
	var err error
	d.server, err = MountEngine(d.Engine, t.TempDir(), Options{})
	require.NoError(t, err)
	t.Cleanup(func() {
		d.heal()
		assert.NoError(t, d.server.Close())
	})
	require.NoError(t, d.await(d.start("echo first >> t/0/append && echo first >> t/1/append")))
	d.Memory.Hook(func(op disktest.Op) error {
		if op.Name != operation || !strings.Contains(op.Path, "/t-0/") || !strings.HasSuffix(op.Path, ".log") {
			return nil
		}
		d.arrived.Add(1)
		return <-d.outcome
	})
	return d
}

// start runs a script in the mount.
func (d *stalledDisk) start(script string) <-chan error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	cmd := exec.CommandContext(ctx, "sh", "-c", `cd "$0" || exit; `+script, d.server.mountpoint)
	require.NoError(d.t, cmd.Start())
	ended := make(chan error, 1)
	go func() {
		defer cancel()
		ended <- cmd.Wait()
	}()
	return ended
}

func (d *stalledDisk) await(ended <-chan error) error {
	select {
	case err := <-ended:
		return err
	case <-time.After(patience):
		require.FailNow(d.t, "a script has not ended")
		return nil
	}
}

func (d *stalledDisk) awaitArrivals(count int32) {
	require.Eventually(d.t, func() bool { return d.arrived.Load() == count }, patience, time.Millisecond)
}

// gather starts one writer whose flush stalls, and others that sync meanwhile, by fsync and by O_DSYNC.
func (d *stalledDisk) gather() (first <-chan error, others []<-chan error) {
	const write = "echo line | dd of=t/0/append status=none "
	first = d.start(write + "conv=fsync")
	d.awaitArrivals(1)
	// They start in turn, since two that open at once may share a node, whose lock would keep one in the kernel.
	for _, how := range slices.Repeat([]string{"conv=fsync", "oflag=dsync"}, 4) {
		others = append(others, d.start(write+how))
		require.Eventually(d.t, func() bool { return d.queued() == len(others) }, patience, time.Millisecond)
	}
	return first, others
}

func (d *stalledDisk) queued() (count int) {
	queues := &d.server.fs.syncs
	queues.mu.Lock()
	defer queues.mu.Unlock()
	for _, requests := range queues.waiting {
		count += len(requests)
	}
	return count
}

func (d *stalledDisk) end(partition int) int64 {
	_, end, err := d.Topic.Reader(partition).Bounds(d.t.Context())
	require.NoError(d.t, err)
	return end
}

func TestSyncsThatComeDuringAFlushShareTheNextAndWaitForIt(t *testing.T) {
	d := mountStalledDisk(t, "sync")
	first, others := d.gather()
	require.NoError(t, d.await(d.start("echo line | dd of=t/1/append conv=fsync status=none")), "another partition need not wait")
	assert.Empty(t, first)

	d.outcome <- nil
	require.NoError(t, d.await(first))
	d.awaitArrivals(2)
	for _, other := range others {
		assert.Empty(t, other, "its flush has not ended")
	}
	d.heal()
	for _, other := range others {
		require.NoError(t, d.await(other))
	}
	assert.EqualValues(t, 2, d.arrived.Load())

	afterCut, err := engine.Open(t.Context(), "/data", engine.Options{Disk: d.Memory.PowerCut(1), Now: d.Now})
	require.NoError(t, err)
	defer afterCut.Close()
	d.Topic, err = afterCut.Topic(t.Context(), enginetest.TopicName)
	require.NoError(t, err)
	assert.EqualValues(t, 2+len(others), d.end(0))
}

func TestAFailedFlushFailsAllWhoShareItAndStopsThePartition(t *testing.T) {
	d := mountStalledDisk(t, "sync")
	first, others := d.gather()
	d.outcome <- nil
	require.NoError(t, d.await(first))
	d.awaitArrivals(2)
	d.outcome <- syscall.EIO
	d.heal()
	for _, other := range others {
		require.Error(t, d.await(other))
	}
	require.Error(t, d.await(d.start("echo line >> t/0/append")))
	require.Error(t, d.await(d.start("sync t/0/append")))
	require.NoError(t, d.await(d.start("echo line >> t/1/append && sync t/1/append")))
}

// The write comes in a run of brief requests, for which no other worker is woken.
func TestABriefWriteThatStallsHoldsUpNoOtherRequest(t *testing.T) {
	d := mountStalledDisk(t, "write")
	stalled := d.start(`exec 3>> t/0/append 4>> t/1/append; for i in $(seq 2000); do echo line >&4; done; echo line >&3`)
	d.awaitArrivals(1)
	require.NoError(t, d.await(d.start("ls t && echo line | dd of=t/1/append conv=fsync status=none")))
	assert.Empty(t, stalled)
	d.heal()
	require.NoError(t, d.await(stalled))
	assert.EqualValues(t, 2, d.end(0))
}
