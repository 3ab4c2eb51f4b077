package listener

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"topicfs/internal/source"
)

// With acks=all, a Produce is answered once its batches are durable: there is no replica to stand in for the disk.

// unsyncedResponse is the answer to such a request, while its batches are stored but not yet synced.
type unsyncedResponse struct {
	*kmsg.ProduceResponse
	batches []unsyncedBatch
	// bytes is about what it takes in memory.
	bytes int
}

type unsyncedBatch struct {
	topic  string
	log    source.StorePartition
	end    int64
	answer *produceAnswer
}

// syncBatches syncs several partitions at a time, so that they share the disk's flushes. A failure goes into the batch's answer.
func (c *conn) syncBatches(batches []unsyncedBatch) {
	defer func(began time.Time) { c.server.engine.Options().Metrics.Synced(time.Since(began)) }(time.Now())
	byLog := map[source.StorePartition][]unsyncedBatch{}
	for _, b := range batches {
		byLog[b.log] = append(byLog[b.log], b)
	}
	logs := make(chan []unsyncedBatch, len(byLog))
	for _, ofLog := range byLog {
		logs <- ofLog
	}
	close(logs)
	work := func() {
		for ofLog := range logs {
			for _, b := range ofLog { // the first flush covers them all
				if err := b.log.SyncTo(b.end); err != nil {
					b.answer.BaseOffset = -1
					b.answer.ErrorCode, b.answer.ErrorMessage = c.refuse(partitionPath(b.topic, b.answer.Partition), err)
				}
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(len(byLog), syncsAtOnce) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
}

// acker is a connection's second goroutine. It syncs and answers while the first reads on, so
// that all the requests which are stored during one flush share the next.
type acker struct {
	queue chan answer // each holds an *unsyncedResponse
	room  *semaphore.Weighted
}

// acknowledge sends an answer after those before it, once its batches are durable. It waits only while the queue is full.
func (c *conn) acknowledge(a answer, bytes int) {
	if c.acker == nil {
		c.acker = &acker{make(chan answer, maxUnsyncedBytes/unsyncedEntryBytes), semaphore.NewWeighted(maxUnsyncedBytes)}
		go c.sendAcks()
	}
	_ = c.acker.room.Acquire(context.Background(), int64(bytes)) // it fails only with its context
	c.acker.queue <- a
}

func (c *conn) sendAcks() {
	for first := range c.acker.queue {
		answers := []answer{first}
		for range len(c.acker.queue) {
			answers = append(answers, <-c.acker.queue)
		}
		var batches []unsyncedBatch
		bytes := 0
		for _, a := range answers {
			response := a.response.(*unsyncedResponse)
			batches, bytes = append(batches, response.batches...), bytes+response.bytes
		}
		c.syncBatches(batches)
		var out []byte
		var err error
		for i := 0; i < len(answers) && err == nil; i++ {
			out, err = appendAnswer(out, answers[i])
		}
		if err == nil {
			c.setDeadline(c.socket.SetWriteDeadline, sendTimeout)
			_, err = c.stream.Write(out)
		}
		if err != nil {
			_ = c.socket.Close() // which ends the first goroutine's read
		}
		c.acker.room.Release(int64(bytes))
	}
}

// awaitAcks returns once all that were queued are sent, and reports whether it had to wait.
func (c *conn) awaitAcks() (waited bool) {
	if c.acker == nil {
		return false
	}
	waited = !c.acker.room.TryAcquire(maxUnsyncedBytes)
	if waited {
		_ = c.acker.room.Acquire(context.Background(), maxUnsyncedBytes)
	}
	c.acker.room.Release(maxUnsyncedBytes)
	return waited
}
