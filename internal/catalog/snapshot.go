package catalog

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Snapshot is a cluster's record set at one moment. It is never modified.
type Snapshot struct {
	Status registry.Status
	// Version rises whenever the records change.
	Version uint64
	Counts  Counts

	indexes
	nodeIndexes
}

// Counts are the sizes of a record set.
type Counts struct {
	Services  int
	Instances [states]int
	BadTags   int
}

func (c *Counts) add(other Counts, sign int) {
	c.Services += sign * other.Services
	c.BadTags += sign * other.BadTags
	for state, count := range other.Instances {
		c.Instances[state] += sign * count
	}
}

// Dump returns what the snapshot was built from.
func (s *Snapshot) Dump() registry.Dump {
	dump := registry.Dump{Status: s.Status, Services: make([]registry.Service, 0, s.Counts.Services)}
	for service := range s.allServices {
		dump.Services = append(dump.Services, service.sources...)
	}
	for node := range s.Nodes {
		dump.Nodes = append(dump.Nodes, node.source)
	}
	return dump
}

// FirstStale returns the earliest moment, from the given one on, at which a service
// stopped following Nomad on its own. It is zero if there is none.
func (s *Snapshot) FirstStale(from time.Time) (since time.Time) {
	s.stale.Ascend(&service{key: firstKey, staleSince: from}, func(found *service) bool {
		since = found.staleSince
		return false
	})
	return since
}
