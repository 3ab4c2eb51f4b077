package budget

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// heapBytes is the Total, with room for garbage and for what is too small to charge.
const heapBytes = Total + 68<<20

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
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	live, charged := int(samples[0].Value.Uint64()+samples[1].Value.Uint64()), 0
	for _, p := range Pools() {
		held, _ := p.Usage()
		charged += held
	}
	debug.SetMemoryLimit(int64(max(heapBytes, live+max(live-charged, heapBytes-Total))))
	runtime.AddCleanup(new(*byte), setMemoryLimit, struct{}{})
}
