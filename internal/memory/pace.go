package memory

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

// pacePeriod is the time that bulk work gets between two looks at the runtime.
const pacePeriod = 2 * time.Millisecond

var (
	// nextPace is in Unix nanoseconds.
	nextPace atomic.Int64
	// allocatedAtWait is all that the process had allocated at the end of the last wait.
	allocatedAtWait atomic.Uint64
)

// Pace waits for the garbage collector while the runtime is past GOMEMLIMIT. Bulk work calls it for each
// item. Go gives the collector at most half the CPU, and rather lets a busy loop take the heap past the limit.
func Pace() {
	now := time.Now().UnixNano()
	if wait := time.Duration(nextPace.Load() - now); wait > 0 && wait <= pacePeriod {
		return
	}
	if heap := readRuntime(); heap.resident-heap.free > heap.goLimit && heap.hasMoved() {
		runtime.GC()
		allocatedAtWait.Store(readRuntime().allocated)
	}
	nextPace.Store(time.Now().Add(pacePeriod).UnixNano())
}

// IsOverrun reports whether work that cannot call Pace has taken the runtime well past GOMEMLIMIT, and near the limit.
func (l Limit) IsOverrun() bool {
	heap := readRuntime()
	return heap.resident > max(heap.goLimit, uint64(l.unit())*goRuntime)/25*26 && heap.hasMoved()
}

// Release collects, and gives the kernel all that is free.
func Release() {
	debug.FreeOSMemory()
	allocatedAtWait.Store(readRuntime().allocated)
}

// runtimeBytes are the runtime's own figures. What is free is still resident.
type runtimeBytes struct{ resident, free, goLimit, allocated uint64 }

// hasMoved lets some work be done between two waits, even if the live heap itself is past the limit.
func (r runtimeBytes) hasMoved() bool { return r.allocated-allocatedAtWait.Load() > r.goLimit/64 }

func readRuntime() runtimeBytes {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/gc/gomemlimit:bytes"},
		{Name: "/gc/heap/allocs:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) uint64 { return samples[i].Value.Uint64() }
	return runtimeBytes{resident: value(0) - value(1), free: value(2), goLimit: value(3), allocated: value(4)}
}
