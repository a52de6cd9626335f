package catalog

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Snapshot is a cluster's record set at one moment. It is never modified.
type Snapshot struct {
	Status registry.Status
	// Version rises whenever the records change, and NodesVersion when those of the nodes do.
	Version, NodesVersion uint64
	Counts                Counts
	// Size is about how many bytes the services and nodes take.
	Size int

	indexes
	nodeIndexes
}

// Counts are the sizes of a record set.
type Counts struct {
	Services  int
	Instances [states]int
	BadTags   int
	// LastResorts are among the Served.
	LastResorts int
	// Unhealthy counts those that are neither Skipped nor Healthy.
	Unhealthy int
}

func (c Counts) hasSound() bool { return c.Instances[Served] > c.LastResorts }

func (c *Counts) addInstance(instance *Instance, sign int) {
	c.Instances[instance.State] += sign
	c.BadTags += sign * int(instance.badTags)
	if instance.LastResort {
		c.LastResorts += sign
	}
	if instance.Unhealthy || instance.LastResort {
		c.Unhealthy += sign
	}
}

func (c *Counts) add(other Counts, sign int) {
	c.Services += sign * other.Services
	c.BadTags += sign * other.BadTags
	c.LastResorts += sign * other.LastResorts
	c.Unhealthy += sign * other.Unhealthy
	for state, count := range other.Instances {
		c.Instances[state] += sign * count
	}
}

// Dump returns what the snapshot was built from.
func (s *Snapshot) Dump() registry.Dump {
	dump := registry.Dump{Status: s.Status, Services: make([]registry.Service, 0, s.Counts.Services)}
	for service := range s.allServices {
		dump.Services = append(dump.Services, service.sources()...)
	}
	for node := range s.Nodes {
		dump.Nodes = append(dump.Nodes, node.source)
	}
	return dump
}

// Sources returns what the service of a lower-case key was built from.
func (s *Snapshot) Sources(key registry.Key) []registry.Service {
	if found := s.service(key); found != nil {
		return found.sources()
	}
	return nil
}

// Retains returns about how many bytes are held by the snapshot, and no longer by a later one.
func (s *Snapshot) Retains(later *Snapshot) (bytes int) {
	for old := range s.allServices {
		if now := later.service(*old.key); now != old {
			bytes += old.retains(now)
		}
	}
	return bytes
}

// retains takes a later build, or nil. Only those of a large service share memory.
func (s *service) retains(later *service) int {
	if s.many == nil || later == nil || later.many == nil {
		return int(s.size)
	}
	// A posting takes half of this. The rest is for the other lists, which are copied along with the postings.
	const perPosting = 32
	bytes := perPosting * s.many.postings.Unshared(later.many.postings)
	for d := range chunked.Diff(s.many.instances, later.many.instances, compareIDs) {
		if d.Was != nil {
			bytes += int(s.size) / s.countInstances()
		}
	}
	return min(bytes, int(s.size))
}

// FirstStale returns the earliest moment, from the given one on, at which a service
// stopped following Nomad on its own. It is zero if there is none.
func (s *Snapshot) FirstStale(from time.Time) (since time.Time) {
	first := &service{key: firstKey, unusual: &unusual{sources: []registry.Service{{StaleSince: from}}}, stale: true}
	s.stale.Ascend(first, func(found *service) bool {
		since = found.staleSince()
		return false
	})
	return since
}
