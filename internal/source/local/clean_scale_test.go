package local

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"topicfs/internal/base/disk"
	"topicfs/internal/base/disk/disktest"
)

// fillSegments writes two records to each of count segments of 1 KiB. Compaction drops one of each two.
func (r *fixture) fillSegments(name string, count int) *topic {
	t := r.create(name, "segment.bytes=1024", "cleanup.policy=compact")
	for i := range count {
		r.append(t, 0, "same="+strings.Repeat("x", 400), fmt.Sprintf("k%d=%s", i, strings.Repeat("x", 400)))
	}
	require.NoError(r.t, t.Partition(0).Roll(r.t.Context()))
	return t
}

// countingFS counts the bytes that are written.
type countingFS struct {
	*disktest.FS
	written *int64
}

type countingFile struct {
	disk.File
	written *int64
}

func (f countingFS) Open(path string, mode disk.Mode) (disk.File, error) {
	file, err := f.FS.Open(path, mode)
	return countingFile{file, f.written}, err
}

func (f countingFile) WriteAt(p []byte, offset int64) (int, error) {
	*f.written += int64(len(p))
	return f.File.WriteAt(p, offset)
}

func TestCompactionWritesInProportionToTheLog(t *testing.T) {
	for _, count := range []int{500, 5000} {
		var written int64
		r := must(tryRig(t, dataDir, Options{Disk: countingFS{disktest.New(), &written}, Settings: mountSettings(t)}))
		r.stopJobs()
		topic := r.fillSegments("t", count)
		logBytes := written
		written = 0
		require.NoError(t, topic.Partition(0).Clean(t.Context()))
		t.Logf("%d segments of %d bytes in all: wrote %d", count, logBytes, written)
		require.Less(t, written, 3*logBytes)
		require.Len(t, r.read(topic, 0), count+1)
		require.NoError(t, r.Close())
	}
}

func TestCompactionGetsOnWhereItsRewritesWouldFillTheDisk(t *testing.T) {
	fsys := disktest.New()
	r := must(openStill(t, fsys, mountSettings(t)))
	topic := r.fillSegments("t", 200)
	require.NoError(t, topic.parts()[0].checkpoint())
	// No manifest fits beside more than three new segments.
	staged := map[string]bool{}
	fsys.Hook(func(op disktest.Op) error {
		if strings.Contains(op.Path, ".log.") && strings.HasSuffix(op.Path, ".cleaned") {
			switch op.Name {
			case "create":
				staged[op.Path] = true
			case "remove", "rename":
				delete(staged, op.Path)
			}
		}
		if op.Name == "write" && strings.Contains(op.Path, "manifest") && len(staged) > 3 {
			return syscall.ENOSPC
		}
		return nil
	})
	require.NoError(t, topic.Partition(0).Clean(t.Context()))
	require.Len(t, r.read(topic, 0), 201)
}

func TestACleanWaitsNeitherForALargerOneNorPastItsContext(t *testing.T) {
	fsys := disktest.New()
	r := must(openStill(t, fsys, mountSettings(t)))
	large, small := r.fillSegments("large", 30), r.fillSegments("small", 3)
	begun, resume := make(chan struct{}), make(chan struct{})
	begin := sync.OnceFunc(func() { close(begun) })
	fsys.Hook(func(op disktest.Op) error {
		if op.Name == "create" && strings.Contains(op.Path, "large-0") {
			begin()
			<-resume
		}
		return nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	outcome := make(chan error, 1)
	go func() { outcome <- large.Partition(0).Clean(ctx) }()
	<-begun

	patient, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	require.NoError(t, small.Partition(0).Clean(patient))
	require.Len(t, r.read(small, 0), 4)

	hasty, stop := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer stop()
	require.ErrorIs(t, large.Partition(0).Clean(hasty), context.DeadlineExceeded)
	require.ErrorIs(t, large.Partition(0).DeleteBefore(hasty, 1), context.DeadlineExceeded)

	cancel()
	close(resume)
	require.ErrorIs(t, <-outcome, context.Canceled)
	require.NoError(t, large.Partition(0).Clean(patient))
	require.Len(t, r.read(large, 0), 31)
	require.Empty(t, r.reports.String())
}
