package catalog

import (
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// service holds the instances of all services whose names differ only in case.
// But for what queries derive from it, it is never modified once in a snapshot.
type service struct {
	// key is in lower case. The pointer outlives rebuilds, and the indexes hold it.
	key *registry.Key
	// registrations stand for the sources, unless there is something unusual to say.
	registrations registry.Registrations
	unusual       *unusual
	// The instances are in the order of the sources' registrations: in few, or else in many.
	few  []Instance
	many *manyInstances
	// served is the set of the plain name. A small service has it only while it is in use.
	served  atomic.Pointer[Set]
	derived derivedSets
	// size is that of the sources.
	size          uint32
	unread, stale bool
	// irregular is set if some instance has a hostname or a fault.
	irregular bool
}

// unusual is what most services have no need of.
type unusual struct {
	sources []registry.Service
	// warnings are the things that have been logged about the service.
	warnings []string
}

func (s *service) exists() bool { return s.registrations.Len() > 0 || s.unusual != nil }

func (s *service) sources() []registry.Service {
	switch {
	case s.unusual != nil:
		return s.unusual.sources
	case s.exists():
		return []registry.Service{{Key: *s.key, Registrations: s.registrations}}
	}
	return nil
}

func (s *service) countInstances() int {
	if s.many != nil {
		return s.many.instances.Len()
	}
	return len(s.few)
}

func (s *service) instances() chunked.List[*Instance] {
	if s.many != nil {
		return s.many.instances
	}
	pointers := make([]*Instance, len(s.few))
	for i := range s.few {
		pointers[i] = &s.few[i]
	}
	return chunked.Of(pointers)
}

func (s *service) all(yield func(*Instance) bool) {
	if s.many != nil {
		s.many.instances.All(yield)
	}
	for i := range s.few {
		if !yield(&s.few[i]) {
			return
		}
	}
}

// sourceAt returns the key, in Nomad's letter case, of the instance at an index.
func (s *service) sourceAt(index int) registry.Key {
	for i := 0; s.unusual != nil && i < len(s.unusual.sources); i++ {
		if index -= s.unusual.sources[i].Registrations.Len(); index < 0 {
			return s.unusual.sources[i].Key
		}
	}
	return *s.key
}

func (s *service) counts() (counts Counts) {
	if s.many != nil {
		return s.many.counts
	}
	if s.exists() {
		counts.Services = 1
	}
	for i := range s.few {
		counts.addInstance(&s.few[i], 1)
	}
	return counts
}

// staleSince is when the first of its sources stopped following Nomad, if any did.
func (s *service) staleSince() (since time.Time) {
	for i := 0; s.stale && i < len(s.unusual.sources); i++ {
		since = registry.Earlier(since, s.unusual.sources[i].StaleSince)
	}
	return since
}

func (s *service) logged() []string {
	if s.unusual == nil {
		return nil
	}
	return s.unusual.warnings
}

func (s *service) appendPicked(members []Member, f *filter) []Member {
	for instance := range s.candidates(f) {
		if f.picks(instance) {
			members = append(members, memberOf(instance))
		}
	}
	return members
}

// plainSet returns the served instances, or nil.
func (s *service) plainSet() *Set {
	set := s.served.Load()
	if set != nil || s.many != nil {
		return set
	}
	if set = s.newPlainSet(); set != nil {
		s.derived.pool.charge(set.Members.Len())
		s.served.Store(set)
	}
	return set
}

func (s *service) newPlainSet() *Set {
	served := s.counts().Instances[Served]
	if served == 0 {
		return nil
	}
	return newSet(s.appendPicked(make([]Member, 0, served), &filter{}), false, s.lineage(s.derived.id))
}

func (s *service) lineage(key uint64) lineage { return lineage{key, []*derivedSets{&s.derived}} }

// set returns the instances that the filter picks, or nil.
func (s *service) set(f *filter) *Set {
	if *f == (filter{}) {
		return s.plainSet()
	}
	if s.many != nil {
		if set := s.derived.get(s.derived.keyOf(f)); set != nil {
			return set.orNil()
		}
	}
	return s.pick(f)
}

func (s *service) pick(f *filter) *Set {
	var all, picked [states]int
	candidates := 0
	for instance := range s.candidates(f) {
		candidates++
		all[instance.State]++
		if f.picks(instance) {
			picked[instance.State]++
		}
	}
	if s.many != nil {
		all = s.many.counts.Instances
	}
	count := picked[Served] + picked[Withheld]
	if next, exists := f.lastResort(); exists && count == 0 && candidates > 0 && all[Withheld] > 0 {
		return s.set(&next)
	}
	// Nothing is remembered that is as quick to find out again. That covers every made-up
	// term, which has no candidates.
	isPlain := count > 0 && count == picked[Served] && count == all[Served]
	switch {
	case candidates <= fewInstances && count == 0:
		return nil
	case candidates <= fewInstances && isPlain:
		return s.plainSet()
	case isPlain:
		return s.remember(f, s.plainSet(), 0)
	}
	set := newSet(s.appendPicked(make([]Member, 0, count), f), false, s.lineage(s.derived.keyOf(f)))
	if s.many == nil {
		// Its sets would take as much memory as the service, and most services are this small.
		return set
	}
	return s.remember(f, set, count).orNil()
}

// remember keeps the set of a filter, of whose members so many take new memory.
func (s *service) remember(f *filter, set *Set, newMembers int) *Set {
	key, members := s.derived.keyOf(f), set.Members.Len()
	if set == s.plainSet() {
		members = 0
	}
	remember(key, set, members, newMembers)
	if _, node := s.derived.slot(key); node != nil && set.Members.Len() >= manyItems {
		node.filter.Store(new(*f))
	}
	return set
}
