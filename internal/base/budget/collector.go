package budget

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

// The collector is left alone up to minLimitBytes, and beyond that may leave at least minGarbageBytes.
const minLimitBytes, minGarbageBytes = 320 << 20, 64 << 20

// LimitGarbage keeps the garbage collector from doubling what callers hold, as it would by default.
// All else, such as the tables of keys, may grow without making it run more often than usual.
// It does nothing if GOMEMLIMIT is set.
func LimitGarbage() {
	if os.Getenv("GOMEMLIMIT") == "" {
		setMemoryLimit(struct{}{})
	}
}

// setMemoryLimit runs again after each collection.
func setMemoryLimit(struct{}) {
	const classes = "/memory/classes/"
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: classes + "total:bytes"},
		{Name: classes + "heap/objects:bytes"}, {Name: classes + "heap/free:bytes"}, {Name: classes + "heap/released:bytes"},
	}
	metrics.Read(samples)
	bytes := func(i int) int { return int(samples[i].Value.Uint64()) }
	live, overhead, charged := bytes(0), bytes(1)-bytes(2)-bytes(3)-bytes(4), 0
	for _, p := range Pools() {
		held, _ := p.Usage()
		charged += held
	}
	debug.SetMemoryLimit(int64(max(minLimitBytes, overhead+live+max(live-charged, minGarbageBytes))))
	runtime.AddCleanup(new(*byte), setMemoryLimit, struct{}{})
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
