package memory

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

var (
	// accounts has the open ones as its keys.
	accounts sync.Map
	// refusals outlast the accounts, as a counter must outlast a reload.
	refusals = func() map[Part]*atomic.Uint64 {
		counters := map[Part]*atomic.Uint64{}
		for part := range shares {
			counters[part] = new(atomic.Uint64)
		}
		return counters
	}()
)

// exhaustedFor is long enough for any scrape to see a single refusal.
const exhaustedFor = 2 * time.Minute

// Usage is the sum of a part's open accounts.
type Usage struct {
	Part Part
	// Limit is 0 if there is none.
	Limit, Used int
	Refusals    uint64
	// Exhausted is set while the part leaves something out, or has just refused.
	Exhausted bool
}

// Report returns the parts that have an open account, by name.
func Report() []Usage {
	byPart := map[Part]Usage{}
	for key := range accounts.Range {
		a := key.(*Account)
		a.change(func() {
			usage := byPart[a.part]
			usage.Part, usage.Refusals = a.part, refusals[a.part].Load()
			if a.measure != nil {
				a.used = a.measure()
			}
			usage.Used += a.used
			if a.limit < unlimited>>10 { // Even a piece of no limit is none.
				usage.Limit += a.limit
			}
			usage.Exhausted = usage.Exhausted || a.leavingOut || time.Since(a.refusedAt) < exhaustedFor
			byPart[a.part] = usage
		})
	}
	var report []Usage
	for _, part := range slices.Sorted(maps.Keys(byPart)) {
		report = append(report, byPart[part])
	}
	return report
}
