package memory

import (
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

// pacePeriod is the time that bulk work gets between two looks at the runtime.
const pacePeriod = 50 * time.Millisecond

// nextPace is in Unix nanoseconds.
var nextPace atomic.Int64

// Pace waits for the garbage collector while the runtime is past GOMEMLIMIT. Bulk work calls it for each
// item. Go gives the collector at most half the CPU, and rather lets a busy loop take the heap past the limit.
func Pace() {
	began := time.Now()
	if wait := time.Duration(nextPace.Load() - began.UnixNano()); wait > 0 && wait < time.Minute {
		return
	}
	pause := pacePeriod
	if isPastLimit() {
		runtime.GC()
		pause = max(pause, time.Since(began)/4) // Work goes on even if the live heap itself is past the limit.
	}
	nextPace.Store(time.Now().Add(pause).UnixNano())
}

// isPastLimit allows for a runtime that works well, and so stays right at its limit.
func isPastLimit() bool {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(samples)
	used, limit := samples[0].Value.Uint64()-samples[1].Value.Uint64(), samples[2].Value.Uint64()
	return used > limit+limit/50
}
