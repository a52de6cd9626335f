package catalog

import (
	"iter"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// ServicesByName returns the lower-case keys of all services, ordered by name and then by namespace.
func (s *Snapshot) ServicesByName(yield func(registry.Key) bool) {
	s.namesakes.Scan(func(key *registry.Key) bool { return yield(*key) })
}

// InstancesOf returns all instances of a lower-case key, each with its service's key as Nomad spells it.
func (s *Snapshot) InstancesOf(key registry.Key) iter.Seq2[registry.Key, *Instance] {
	return func(yield func(registry.Key, *Instance) bool) {
		found := s.service(key)
		if found == nil {
			return
		}
		index := 0
		for instance := range found.all {
			if !yield(found.sourceAt(index), instance) {
				return
			}
			index++
		}
	}
}

// CountsOf returns the sizes of a lower-case key's service.
func (s *Snapshot) CountsOf(key registry.Key) Counts {
	if found := s.service(key); found != nil {
		return found.counts()
	}
	return Counts{}
}

// Spelling returns the key, as Nomad spells it, under which an instance of a lower-case key is registered.
func (s *Snapshot) Spelling(key registry.Key, instance *Instance) registry.Key {
	if found := s.service(key); found != nil && len(found.sources()) == 1 {
		return found.sources()[0].Key
	}
	for spelled, other := range s.InstancesOf(key) {
		if other == instance {
			return spelled
		}
	}
	return key
}

// Healthy is the same on every node, unlike State.
func (i *Instance) Healthy() bool { return i.State != Skipped && !i.Unhealthy && !i.LastResort }
