package catalog

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Place narrows a look-up to a datacenter or a node, in lower case.
type Place struct {
	Datacenter, Node string
}

// Holds reports whether the instance runs in the place.
func (p Place) Holds(instance *Instance) bool {
	return (p.Datacenter == "" || p.Datacenter == instance.Datacenter()) && (p.Node == "" || p.Node == instance.Registration.Node)
}

// service holds the instances of all services whose names differ only in case.
// But for what queries derive from it, it is never modified once in a snapshot.
type service struct {
	// key is in lower case. The pointer outlives rebuilds, and the indexes hold it.
	key *registry.Key
	// registrations stand for the sources, unless there is something unusual to say.
	registrations []registry.Registration
	unusual       *unusual
	instances     []Instance
	// served is the set of the plain name, once that is asked for. A small service has it only while it is in use.
	served atomic.Pointer[Set]
	tally

	derived  derivedSets
	postings atomic.Pointer[postings]
}

// unusual is what most services have no need of.
type unusual struct {
	sources []registry.Service
	// warnings are the things that have been logged about the service.
	warnings []string
}

// tally is small, since every service has one.
type tally struct {
	inState [states]int32
	badTags int32
	// size is that of the sources.
	size          uint32
	unread, stale bool
	lastResort    bool
}

func (s *service) exists() bool { return s.registrations != nil || s.unusual != nil }

func (s *service) sources() []registry.Service {
	switch {
	case s.unusual != nil:
		return s.unusual.sources
	case s.registrations != nil:
		return []registry.Service{{Key: *s.key, Registrations: s.registrations}}
	}
	return nil
}

func (s *service) counts() Counts {
	counts := Counts{BadTags: int(s.badTags)}
	if s.exists() {
		counts.Services = 1
	}
	for state, count := range s.inState {
		counts.Instances[state] = int(count)
	}
	if s.lastResort {
		counts.LastResorts = counts.Instances[Served]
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

// filter picks instances within a service.
type filter struct {
	Place
	group           names.Group
	id, tag, prefix string
	tagEnds         bool
	// doubted picks the instances that are withheld on a doubt too.
	doubted bool
}

// shortAllocID is the length of NOMAD_SHORT_ALLOC_ID.
const shortAllocID = 8

func newFilter(selector *names.Selector, place Place) filter {
	return filter{Place: place, group: selector.Group, id: selector.ID, tag: selector.Tag, prefix: selector.Prefix, tagEnds: selector.TagEnds}
}

// names reports whether the instance falls under the filter, served or not.
func (f *filter) names(instance *Instance) bool {
	switch {
	case !f.Holds(instance),
		f.prefix != "" && !instance.HasPrefix(f.prefix),
		f.group == names.ByJob && (instance.job() == "" || f.id != "" && f.id != instance.job()),
		f.group == names.ByAlloc && f.id != "" && f.id != instance.Registration.Alloc && f.id != shortID(instance.Registration.Alloc):
		return false
	case f.tagEnds:
		return slices.ContainsFunc(instance.Tags(), func(tag string) bool {
			before, found := strings.CutSuffix(tag, f.tag)
			return found && strings.HasSuffix(before, ".")
		})
	}
	return f.tag == "" || slices.Contains(instance.Tags(), f.tag)
}

// picks reports whether the instance belongs in the answer.
func (f *filter) picks(instance *Instance) bool {
	ignoresHealth := f.group == names.ByAlloc || f.doubted && instance.Doubted
	return (instance.State == Served || instance.State == Withheld && ignoresHealth && !instance.Unreachable) && f.names(instance)
}

// lastResort returns the filter to try if f picks nothing, so that a doubt empties no name.
func (f *filter) lastResort() (next filter, exists bool) {
	next = *f
	next.doubted = true
	return next, !f.doubted
}

// HasPrefix reports whether the instance is tagged for a client's _<x>._<proto>.
func (i *Instance) HasPrefix(prefix string) bool {
	return slices.Contains(i.Tags(), prefix) || slices.Contains(i.Tags(), prefixService(prefix))
}

// prefixService returns the <x> of _<x>._<proto>, and "" for any other tag.
func prefixService(tag string) string {
	service, _, found := strings.Cut(tag, "._")
	if !found || !strings.HasPrefix(service, "_") {
		return ""
	}
	return service[1:]
}

func shortID(alloc string) string { return alloc[:min(len(alloc), shortAllocID)] }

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
	set, served := s.served.Load(), int(s.inState[Served])
	if set != nil || served == 0 {
		return set
	}
	set = newSet(s.appendPicked(make([]Member, 0, served), &filter{}), false, lineage{s.derived.id, []*derivedSets{&s.derived}})
	if len(s.instances) <= fewInstances {
		s.derived.pool.charge(served)
	}
	s.served.Store(set)
	return set
}

// set returns the instances that the filter picks, or nil.
func (s *service) set(f *filter) *Set {
	if *f == (filter{}) {
		return s.plainSet()
	}
	if len(s.instances) > fewInstances {
		if set := s.derived.get(s.derived.keyOf(f)); set != nil {
			return set.orNil()
		}
	}
	return s.pick(f)
}

func (s *service) pick(f *filter) *Set {
	candidates, picked, served := 0, 0, 0
	for instance := range s.candidates(f) {
		candidates++
		if f.picks(instance) {
			picked++
			if instance.State == Served {
				served++
			}
		}
	}
	if next, exists := f.lastResort(); exists && picked == 0 && candidates > 0 && s.inState[Withheld] > 0 {
		return s.set(&next)
	}
	// Nothing is remembered that is as quick to find out again. That covers every made-up
	// term, which has no candidates.
	isPlain := picked > 0 && picked == served && served == int(s.inState[Served])
	switch {
	case candidates <= fewInstances && picked == 0:
		return nil
	case candidates <= fewInstances && isPlain:
		return s.plainSet()
	case isPlain:
		set := s.plainSet()
		remember(s.derived.keyOf(f), set, 0)
		return set
	}
	key, members := s.derived.keyOf(f), s.appendPicked(make([]Member, 0, picked), f)
	if len(s.instances) <= fewInstances {
		// Its sets would take as much memory as the service, and most services are this small.
		return newSet(members, false, lineage{key, []*derivedSets{&s.derived}})
	}
	return s.derived.derive(key, members).orNil()
}
