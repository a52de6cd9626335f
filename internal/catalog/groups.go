package catalog

import (
	"hash/maphash"
	"iter"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// groupEntry says that a job, or an allocation by its short ID, has instances in a service.
type groupEntry struct {
	// hash stands for the group, in a fifth of the memory. Filters compare the ID itself.
	hash    uint64
	service *registry.Key
}

func groupHash(group names.Group, namespace, id string) uint64 {
	if group == names.ByAlloc {
		id = shortID(id)
	}
	return maphash.Comparable(keySeed, [2]string{namespace, id}) + uint64(group)
}

// job is what queries have learned of a job with several services, since one of them last changed.
type job struct {
	derived    derivedSets
	staleSince atomic.Pointer[time.Time]
}

// renewJobs lists a service under the jobs that it now has, and appends the derived sets of those that the change outdates.
func (x *indexes) renewJobs(c change, outdated []*derivedSets) []*derivedSets {
	jobs := map[string]bool{}
	for _, changed := range [...][]*Instance{c.left, c.came} {
		for _, instance := range changed {
			jobs[instance.job()] = true
		}
	}
	// A job's sets point at its instances, and it remembers since when they are stale.
	if !c.isPatch() || !c.old.staleSince().Equal(c.built.staleSince()) {
		for instance := range c.built.all {
			jobs[instance.job()] = true
		}
	}
	delete(jobs, "")
	for id := range jobs {
		f := filter{group: names.ByJob, id: id}
		isPresent := c.built.hasCandidate(&f, func(instance *Instance) bool { return instance.State != Skipped && f.names(instance) })
		hash := groupHash(names.ByJob, c.built.key.Namespace, id)
		if _, listed := x.groups.Get(groupEntry{hash, c.built.key}); listed != isPresent {
			setOrDelete(x.groups, groupEntry{hash, c.built.key}, isPresent)
		}
		if known := x.renewJob(hash, c.built.derived.pool); known != nil {
			outdated = append(outdated, &known.derived)
		}
	}
	return outdated
}

// renewJob drops what is known of a job, and returns it, or nil.
func (x *indexes) renewJob(hash uint64, pool *derivedPool) *job {
	services := 0
	x.groups.Ascend(groupEntry{hash, firstKey}, func(entry groupEntry) bool {
		if entry.hash == hash {
			services++
		}
		return entry.hash == hash && services < 2
	})
	old, known := x.jobs.Get(hash)
	switch {
	case services > 1 && known:
		x.jobs.Set(hash, &job{derived: old.derived.next()})
	case services > 1:
		x.jobs.Set(hash, &job{derived: pool.newSets()})
	case known:
		x.jobs.Delete(hash)
	}
	return old
}

// group returns the services that the selector's job or allocation has instances in.
func (s *Snapshot) group(selector *names.Selector) iter.Seq[*service] {
	return func(yield func(*service) bool) {
		hash := groupHash(selector.Group, selector.Namespace, selector.ID)
		s.groups.Ascend(groupEntry{hash, firstKey}, func(entry groupEntry) bool {
			return entry.hash == hash && (entry.service.Namespace != selector.Namespace || yield(s.service(*entry.service)))
		})
	}
}

func (s *Snapshot) findInGroup(selector *names.Selector, f *filter) (match Match) {
	if known, several := s.jobs.Get(groupHash(selector.Group, selector.Namespace, selector.ID)); several {
		match = s.findInJob(known, selector, f)
	} else {
		var buffer [4]Part
		parts := buffer[:0]
		for found := range s.group(selector) {
			match.StaleSince = registry.Earlier(match.StaleSince, found.staleSince())
			if set := found.set(f); set != nil {
				parts = append(parts, Part{Set: set})
			}
		}
		if len(parts) > 0 {
			match.Set = Merge(parts)
		}
	}
	match.Unread = match.Set == nil && s.MayHide(selector)
	return match
}

func (s *Snapshot) findInJob(known *job, selector *names.Selector, f *filter) Match {
	if known.staleSince.Load() == nil {
		var staleSince time.Time
		instances := 0
		for found := range s.group(selector) {
			staleSince = registry.Earlier(staleSince, found.staleSince())
			instances += found.countInstances()
		}
		known.derived.instances.Store(int32(instances))
		known.staleSince.Store(&staleSince)
	}
	match, key := Match{StaleSince: *known.staleSince.Load()}, known.derived.keyOf(f)
	if set := known.derived.get(key); set != nil {
		match.Set = set.orNil()
	} else if s.hasFacet(facet{group: names.ByJob, namespace: selector.Namespace, place: Place{Datacenter: f.Datacenter}}) {
		// A datacenter that a query has made up does not get this far.
		var members []Member
		for found := range s.group(selector) {
			members = found.appendPicked(members, f)
		}
		if next, exists := f.lastResort(); exists && len(members) == 0 {
			for found := range s.group(selector) {
				members = found.appendPicked(members, &next)
			}
		}
		match.Set = known.derived.derive(key, members).orNil()
	}
	return match
}

// ambiguous reports whether two allocations have the selector's short ID.
func (s *Snapshot) ambiguous(selector *names.Selector, f *filter) bool {
	if len(selector.ID) != shortAllocID {
		return false
	}
	first := ""
	for found := range s.group(selector) {
		for instance := range found.candidates(f) {
			switch alloc := instance.Registration.Alloc; {
			case instance.State == Skipped || !f.names(instance):
			case first == "":
				first = alloc
			case first != alloc:
				return true
			}
		}
	}
	return false
}
