package budget

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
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
