package status

import (
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/missing"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// State is how a service is doing.
type State string

// The states of a service.
const (
	Healthy  State = "healthy"
	Degraded State = "degraded"
	// Down services have no healthy instance, though they have others, or a job should run one.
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
	// MissingFrom is the job that should run it, if it has no instance.
	MissingFrom string
}

func (t Tally) state() State {
	if t.MissingFrom != "" {
		return Down
	}
	return t.Counts.state()
}

func tallyOf(cluster *catalog.Snapshot, key registry.Key) Tally {
	counts := cluster.CountsOf(key)
	all := counts.Instances
	// Those that are withheld only because this node cannot reach them count as healthy.
	healthy := all[catalog.Served] + all[catalog.Withheld] - counts.Unhealthy
	return Tally{Key: key, Counts: Counts{Healthy: healthy, Unhealthy: counts.Unhealthy, Skipped: all[catalog.Skipped]}}
}

// scanBatch services take about as long as a query takes to cross a network.
const scanBatch = 250

// census is all services of a cluster: those that it has, and those that it lacks.
type census struct {
	*catalog.Snapshot
	missing []missing.Service
}

func (p ClusterParts) census(cluster *catalog.Snapshot) census {
	return census{cluster, p.Missing.In(cluster)}
}

func (c census) tally(key registry.Key) Tally {
	t := tallyOf(c.Snapshot, key)
	if at, found := slices.BinarySearchFunc(c.missing, key, func(s missing.Service, key registry.Key) int { return missing.CompareKeys(s.Key, key) }); found {
		t.MissingFrom = c.missing[at].Job
	}
	return t
}

// mayHaveDown is false if no service is down or degraded.
func (c census) mayHaveDown() bool { return len(c.missing) > 0 || c.Counts.Unhealthy > 0 }

// keys yields every service's key, by name. The job has one thread, and Go looks for
// new packets only when that is idle, or every 10 ms. So it pauses; to yield would not do.
func (c census) keys(yield func(registry.Key) bool) {
	seen, rest := 0, c.missing
	for key := range c.ServicesByName {
		if seen++; seen%scanBatch == 0 {
			time.Sleep(100 * time.Microsecond)
		}
		for ; len(rest) > 0 && missing.CompareKeys(rest[0].Key, key) < 0; rest = rest[1:] {
			if !yield(rest[0].Key) {
				return
			}
		}
		if !yield(key) {
			return
		}
	}
	for _, service := range rest {
		if !yield(service.Key) {
			return
		}
	}
}

func (c census) down(yield func(Tally) bool) {
	if !c.mayHaveDown() {
		return
	}
	for key := range c.keys {
		if t := c.tally(key); t.state() == Down && !yield(t) {
			return
		}
	}
}

// Tallies returns every service, if there are no more than the limit. Otherwise it returns
// only those that are down, and if even they are too many, equally many of each namespace.
func (c *Cluster) Tallies(limit int) (list []Tally) {
	all := c.parts.census(c.Snapshot)
	if c.Counts.Services+len(all.missing) <= limit {
		for key := range all.keys {
			if t := all.tally(key); t.state() != Unknown {
				list = append(list, t)
			}
		}
		return list
	}
	wanted := map[string]int{}
	for t := range all.down {
		wanted[t.Namespace]++
	}
	each, taken := fairShare(slices.Sorted(maps.Values(wanted)), limit), map[string]int{}
	for t := range all.down {
		if taken[t.Namespace]++; taken[t.Namespace] <= each && len(list) < limit {
			list = append(list, t)
		}
	}
	return list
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
