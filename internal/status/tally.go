package status

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// State is how a service is doing.
type State string

// The states of a service.
const (
	Healthy  State = "healthy"
	Degraded State = "degraded"
	// Down services have instances, and none is healthy.
	Down State = "down"
	// Unusable services have only instances that cannot be put into DNS. That is often meant,
	// as for a worker that registers no address, so it is no alarm.
	Unusable State = "unusable"
	// Unknown services could not be read, or their data has expired.
	Unknown State = "unknown"
	// Gone services had instances a while ago.
	Gone State = "gone"
)

// Counts are a service's instances. Skipped ones cannot be put into DNS.
type Counts struct {
	Healthy   int `json:"healthy"`
	Unhealthy int `json:"unhealthy"`
	Skipped   int `json:"skipped"`
}

// Total counts them all.
func (c Counts) Total() int { return c.Healthy + c.Unhealthy + c.Skipped }

func (c Counts) state() State {
	switch {
	case c.Total() == 0:
		return Unknown
	case c.Skipped == c.Total():
		return Unusable
	case c.Healthy == 0:
		return Down
	case c.Healthy < c.Total():
		return Degraded
	}
	return Healthy
}

// Tally is the counts of one service, whose key is in lower case.
type Tally struct {
	registry.Key
	Counts
}

func tallyOf(cluster *catalog.Snapshot, key registry.Key) Tally {
	counts := cluster.CountsOf(key)
	all := counts.Instances
	t := Tally{key, Counts{Healthy: all[catalog.Served] + all[catalog.Withheld], Skipped: all[catalog.Skipped]}}
	if !counts.MayBeUnhealthy() {
		return t
	}
	// Some may be withheld only on this node, which cannot reach them.
	for _, instance := range cluster.InstancesOf(key) {
		if instance.Unhealthy || instance.LastResort {
			t.Healthy, t.Unhealthy = t.Healthy-1, t.Unhealthy+1
		}
	}
	return t
}

// scanBatch services take about as long as a query takes to cross a network.
const scanBatch = 250

// scan yields every service's key, by name. The job has one thread, and Go looks for
// new packets only when that is idle, or every 10 ms. So it pauses; to yield would not do.
func scan(cluster *catalog.Snapshot) iter.Seq[registry.Key] {
	return func(yield func(registry.Key) bool) {
		seen := 0
		for key := range cluster.ServicesByName {
			if seen++; seen%scanBatch == 0 {
				time.Sleep(100 * time.Microsecond)
			}
			if !yield(key) {
				return
			}
		}
	}
}

// Tallies returns every service, if there are no more than the limit. Otherwise it returns
// only those that are down, and if even they are too many, equally many of each namespace.
func (c *Cluster) Tallies(limit int) (list []Tally) {
	if c.Counts.Services <= limit {
		for key := range scan(c.Snapshot) {
			if t := tallyOf(c.Snapshot, key); t.Total() > 0 {
				list = append(list, t)
			}
		}
		return list
	}
	wanted := map[string]int{}
	for t := range down(c.Snapshot) {
		wanted[t.Namespace]++
	}
	each, taken := fairShare(slices.Sorted(maps.Values(wanted)), limit), map[string]int{}
	for t := range down(c.Snapshot) {
		if taken[t.Namespace]++; taken[t.Namespace] <= each && len(list) < limit {
			list = append(list, t)
		}
	}
	return list
}

func down(cluster *catalog.Snapshot) iter.Seq[Tally] {
	return func(yield func(Tally) bool) {
		if !cluster.Counts.MayBeUnhealthy() {
			return
		}
		for key := range scan(cluster) {
			if t := tallyOf(cluster, key); t.state() == Down && !yield(t) {
				return
			}
		}
	}
}

// fairShare returns how much of each of the sorted demands fits into the limit, and at least 1.
func fairShare(demands []int, limit int) int {
	left := limit
	for i, demand := range demands {
		if share := left / (len(demands) - i); demand > share {
			return max(share, 1)
		}
		left -= demand
	}
	return limit
}
