package groupdir

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"topicfs/engine"
	"topicfs/internal/base/budget"
	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/ingest"
	"topicfs/internal/vfs/tree/node"
	"topicfs/internal/vfs/tree/table"
)

// A worker keeps the unlisted file worker open, and writes a line to it that lists all its jobs, whenever they
// change and again each second. So the rows of running go with a worker that dies, and come back after a reload.

// Workers is what the workers of one tree have reported. Its zero value is ready for use.
type Workers struct {
	mu  sync.Mutex
	all map[*worker]bool
}

// worker is one open worker file.
type worker struct {
	node.FixedBytes
	workers *Workers
	topic   *engine.Topic
	group   string
	// These are under the mu of workers.
	jobs  []job
	claim budget.Claim
}

// job is a row of running. A report is a JSON array of them.
type job struct{ Partition, First, Last, PID, Started, Attempt int64 }

const runningColumns = "partition first_offset last_offset pid started attempt"

func (f *groupFolder) workerFile() vfs.File {
	return &node.WriteOnly{Base: f.Child("worker", node.ReadWriteMask, vfs.Flags{Appends: true}), OpenToWrite: f.openWorker}
}

func (f *groupFolder) openWorker(_ context.Context, mode vfs.OpenMode) (vfs.Handle, error) {
	account := f.Env.WritersAccount(mode.User)
	w := &worker{workers: f.parent.workers, topic: f.Topic(), group: f.Group, claim: budget.Claim{Account: account}}
	return vfs.Handle{Reader: w, Writer: node.Appender{Writer: ingest.NewControlWriter(node.Commands(w.parse), account)}}, nil
}

func (w *worker) parse(line string) (func(context.Context) error, error) {
	var jobs []job
	if json.Unmarshal([]byte(line), &jobs) != nil {
		return nil, fault.Invalid.Errorf("the line lists no jobs").Remedy("leave this file to topicfs consume")
	}
	return func(context.Context) error {
		w.workers.mu.Lock()
		defer w.workers.mu.Unlock()
		if err := w.claim.Set(cap(jobs) * int(unsafe.Sizeof(job{}))); err != nil {
			return err
		}
		if w.workers.all == nil {
			w.workers.all = map[*worker]bool{}
		}
		w.jobs, w.workers.all[w] = jobs, true
		return nil
	}, nil
}

func (w *worker) Close() {
	w.workers.mu.Lock()
	defer w.workers.mu.Unlock()
	delete(w.workers.all, w)
	w.claim.Release()
}

func (f *groupFolder) running(context.Context) (table.Table, error) {
	var jobs []job
	workers := f.parent.workers
	workers.mu.Lock()
	for w := range workers.all {
		if w.topic == f.Topic() && w.group == f.Group {
			jobs = append(jobs, w.jobs...)
		}
	}
	workers.mu.Unlock()
	slices.SortFunc(jobs, func(a, b job) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.First, b.First))
	})
	t := table.Table{Columns: strings.Fields(runningColumns)}
	for _, j := range jobs {
		if f.Partition == engine.AllPartitions || j.Partition == int64(f.Partition) {
			t.Rows = append(t.Rows, []table.Cell{
				table.Number(j.Partition), table.Number(j.First), table.Number(j.Last), table.Number(j.PID), table.Timestamp(j.Started), table.Number(j.Attempt),
			})
		}
	}
	return t, nil
}
