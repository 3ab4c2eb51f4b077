package budget

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// Uncharged is the largest batch that costs nothing: a little over Kafka's default max.message.bytes.
const Uncharged = 1<<20 + 64<<10

// Make is Take for a new buffer of n bytes. Records that point into a buffer keep it in memory, so its
// maker cannot know when it is free. The bytes are given back when the garbage collector frees it.
func (p *Pool) Make(ctx context.Context, n int) ([]byte, error) {
	if err := p.Take(ctx, n); err != nil {
		return nil, err
	}
	return p.newBuffer(n), nil
}

// TryMake is Make that does not wait. It returns nil if there is no room.
func (p *Pool) TryMake(n int) []byte {
	if p.TryTake(n) != nil {
		return nil
	}
	return p.newBuffer(n)
}

func (p *Pool) newBuffer(n int) []byte {
	buffer := make([]byte, n)
	runtime.AddCleanup(&buffer[0], p.Give, n)
	wakeCollector()
	return buffer
}

// ShortOfBatches reports whether a reader waits for room for a batch. Others should then let go of theirs.
func ShortOfBatches() bool { return Stored.waiting.Load()+Inflated.waiting.Load() > 0 }

// OnShortage has reclaim called again and again while ShortOfBatches. It must not block.
func OnShortage(reclaim func()) {
	collector.mu.Lock()
	defer collector.mu.Unlock()
	collector.reclaimers = append(collector.reclaimers, reclaim)
}

// collector runs the garbage collector when dropped batches may be in someone's way.
// Go's own would wait for new allocations, and those are waiting for it.
var collector struct {
	mu         sync.Mutex
	running    bool
	reclaimers []func()
}

// wakeCollector starts a goroutine that ends as soon as no batch is in the way, which may be at once.
func wakeCollector() {
	collector.mu.Lock()
	defer collector.mu.Unlock()
	if !collector.running {
		collector.running = true
		go collect()
	}
}

func collect() {
	const tick, calmGap = 10 * time.Millisecond, time.Second
	var took time.Duration
	for last := time.Now(); ; time.Sleep(tick) {
		collector.mu.Lock()
		reclaimers, urgent := collector.reclaimers, ShortOfBatches()
		needed := urgent || Stored.drawsOnCommon() || Inflated.drawsOnCommon()
		collector.running = needed
		collector.mu.Unlock()
		if !needed {
			return
		}
		if urgent {
			for _, reclaim := range reclaimers {
				reclaim()
			}
		}
		// A large heap takes long to collect, and must leave time for the work.
		if gap := time.Since(last); urgent && gap >= took || gap >= max(calmGap, 10*took) {
			began := time.Now()
			runtime.GC()
			last, took = time.Now(), time.Since(began)
		}
	}
}

func (p *Pool) drawsOnCommon() bool {
	held, _ := p.Usage()
	return held > p.reserved
}
