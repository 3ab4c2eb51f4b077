package fusefs

import (
	"context"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/fusefs/internal/kernel"
)

// syncQueues is the requests that wait for a sync of an append file. One call of Sync serves all that came before
// it began. They hold no goroutine, since waking one for each would cost more than the disk's flush does.
// Each has a caller that is blocked in the kernel, which bounds their number.
type syncQueues struct {
	mu      sync.Mutex
	waiting map[syncedFile][]syncRequest // a file has an entry for as long as a task serves it
}

// syncedFile is the same for all nodes of one append file.
type syncedFile struct {
	topic *engine.Topic
	path  string
}

type syncRequest struct {
	handle *handle
	reply  kernel.Reply
	since  time.Time
}

// add reports whether the file needs a task.
func (q *syncQueues) add(file syncedFile, request syncRequest) (first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting == nil {
		q.waiting = map[syncedFile][]syncRequest{}
	}
	waiting, served := q.waiting[file]
	q.waiting[file] = append(waiting, request)
	return !served
}

func (q *syncQueues) take(file syncedFile) []syncRequest {
	q.mu.Lock()
	defer q.mu.Unlock()
	requests := q.waiting[file]
	q.waiting[file] = nil
	return requests
}

// finish ends a file's task, or reports false if more requests are waiting.
func (q *syncQueues) finish(file syncedFile) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting[file]) > 0 {
		return false
	}
	delete(q.waiting, file)
	return true
}

// syncBeforeReply makes a handle's records durable before a request is answered. The request must
// return the status. If that is OK the sync may be yet to come, and its error then takes the place of the reply.
func (f *filesystem) syncBeforeReply(h *handle, in *fuse.InHeader) fuse.Status {
	postponed := f.conn.Postpone(in, func(reply kernel.Reply) {
		file := syncedFile{h.node.Topic(), h.node.Path()}
		if f.syncs.add(file, syncRequest{h, reply, time.Now()}) {
			f.conn.Schedule(func() ([]kernel.Reply, bool) { return f.syncQueued(file) })
		}
	})
	if postponed {
		return fuse.OK
	}
	return f.refuseOnce(h, h.node.Sync(context.Background()))
}

// syncQueued is a kernel.Task. It runs only while the file has requests waiting.
func (f *filesystem) syncQueued(file syncedFile) (replies []kernel.Reply, again bool) {
	requests := f.syncs.take(file)
	err := requests[0].handle.node.Sync(context.Background())
	replies = make([]kernel.Reply, len(requests))
	for i, r := range requests {
		if i > 0 { // the engine has counted the first
			f.metrics.Synced(time.Since(r.since))
		}
		replies[i] = r.reply
		replies[i].Status = f.refuseOnce(r.handle, err)
	}
	finished := f.syncs.finish(file)
	return replies, !finished
}
