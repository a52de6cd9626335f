package catalog

import (
	"iter"
	"net/netip"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Match is what a snapshot has for a selector.
type Match struct {
	// Set is nil if no instance is picked.
	Set *Set
	// Unread is set if a service that could not be read may have instances to add.
	Unread bool
	// Ambiguous is set if two allocations have the short ID.
	Ambiguous bool
	// StaleSince is when the oldest service involved stopped following Nomad on its own.
	StaleSince time.Time
}

// Find returns the instances for the selector of a name. The selector's Where is not
// read: the caller has turned it into a cluster and a place.
func (s *Snapshot) Find(selector *names.Selector, place Place) Match {
	f := newFilter(selector, place)
	switch {
	case selector.Group == names.ByAlloc && s.ambiguous(selector, &f):
		return Match{Ambiguous: true}
	case selector.Service == "":
		return s.findInGroup(selector, &f)
	}
	found := s.service(registry.Key{Namespace: selector.Namespace, Service: selector.Service})
	if found == nil {
		return Match{}
	}
	return Match{Set: found.set(&f), Unread: found.unread, StaleSince: found.staleSince}
}

func (s *Snapshot) findInGroup(selector *names.Selector, f *filter) (match Match) {
	if s.stale.Len() > 0 {
		for found := range s.group(selector) {
			match.StaleSince = registry.Earlier(match.StaleSince, found.staleSince)
		}
	}
	match.Set = s.groupSet(selector, f)
	match.Unread = match.Set == nil && s.MayHide(selector)
	return match
}

func (s *Snapshot) groupSet(selector *names.Selector, f *filter) *Set {
	query := jobQuery{selector.Namespace, *f}
	if set, known := s.jobs.get(&query); known {
		return set
	}
	var members []Member
	for found := range s.group(selector) {
		members = found.appendPicked(members, f)
	}
	set := newSet(members, false)
	if len(members) > memoAbove {
		s.jobs.put(query, set)
	}
	return set
}

// MayHide reports whether a service that could not be read might have instances for the selector.
func (s *Snapshot) MayHide(selector *names.Selector) bool {
	if selector.Service != "" {
		found := s.service(registry.Key{Namespace: selector.Namespace, Service: selector.Service})
		return found != nil && found.unread
	}
	_, hides := s.facets.Get(facetCount{facet: unreadFacet(selector.Namespace)})
	return hides
}

// group returns the services that the selector's job or allocation has instances in.
func (s *Snapshot) group(selector *names.Selector) iter.Seq[*service] {
	return func(yield func(*service) bool) {
		first := groupEntry{group: selector.Group, namespace: selector.Namespace, id: selector.ID}
		if first.group == names.ByAlloc {
			first.id = shortID(first.id)
		}
		s.groups.Ascend(first, func(entry groupEntry) bool {
			return entry.group == first.group && entry.namespace == first.namespace && entry.id == first.id &&
				yield(s.service(registry.Key{Namespace: entry.namespace, Service: entry.service}))
		})
	}
}

func (s *Snapshot) ambiguous(selector *names.Selector, f *filter) bool {
	if len(selector.ID) != shortAllocID {
		return false
	}
	first := ""
	for found := range s.group(selector) {
		for instance := range found.usable {
			switch alloc := instance.Registration.Alloc; {
			case !f.names(instance):
			case first == "":
				first = alloc
			case first != alloc:
				return true
			}
		}
	}
	return false
}

// Has reports whether any instance is picked by a selector, which may leave open
// the service, job, allocation or namespace.
func (s *Snapshot) Has(selector names.Selector, place Place) bool {
	if selector.Service == "" && selector.ID == "" {
		_, found := s.facets.Get(facetCount{facet: facet{selector.Group, selector.Namespace, place.Datacenter, selector.Tag}})
		if !found || place.Node == "" {
			return found
		}
		// Nodes have no facets, which would outnumber the instances.
	}
	f, found := newFilter(&selector, place), false
	s.eachService(&selector, func(candidate *service) bool {
		found = candidate.countPicked(&f) > 0
		return !found
	})
	return found
}

// eachService visits the services in which a selector may pick instances, until visit returns false.
func (s *Snapshot) eachService(selector *names.Selector, visit func(*service) bool) {
	switch {
	case selector.Service != "":
		if found := s.service(registry.Key{Namespace: selector.Namespace, Service: selector.Service}); found != nil {
			visit(found)
		}
	case selector.ID != "":
		s.group(selector)(visit)
	default:
		for found := range s.allServices {
			if (selector.Namespace == "" || found.key.Namespace == selector.Namespace) && !visit(found) {
				return
			}
		}
	}
}

// Instances returns the instances that fall under a selector, whatever their state,
// each with the lower-case key of its service.
func (s *Snapshot) Instances(selector names.Selector) iter.Seq2[registry.Key, *Instance] {
	return func(yield func(registry.Key, *Instance) bool) {
		f := newFilter(&selector, Place{})
		s.eachService(&selector, func(found *service) bool {
			for i := range found.instances {
				if instance := &found.instances[i]; f.names(instance) && !yield(*found.key, instance) {
					return false
				}
			}
			return true
		})
	}
}

// HasEndpoint reports whether an address and port are registered, or were within two TTLs.
func (s *Snapshot) HasEndpoint(endpoint netip.AddrPort, ttl uint32) (found bool) {
	s.endpoints.Ascend(endpointEntry{endpoint, firstKey}, func(entry endpointEntry) bool {
		found = entry.endpoint == endpoint
		return false
	})
	if found {
		return true
	}
	left, found := s.departed.Get(departure{endpoint: endpoint})
	return found && left.lingers(ttl)
}

// Endpoints returns the addresses and ports for which HasEndpoint holds, some perhaps
// twice. An address that is registered without a port has port 0.
func (s *Snapshot) Endpoints(ttl uint32) iter.Seq[netip.AddrPort] {
	return func(yield func(netip.AddrPort) bool) {
		for entry := range s.endpoints.Scan {
			if !yield(entry.endpoint) {
				return
			}
		}
		s.departed.Scan(func(left departure) bool { return !left.lingers(ttl) || yield(left.endpoint) })
	}
}

// ServicesIn returns the lower-case keys of the services with an address in the prefix, some perhaps twice.
func (s *Snapshot) ServicesIn(prefix netip.Prefix) iter.Seq[registry.Key] {
	return func(yield func(registry.Key) bool) {
		s.endpoints.Ascend(endpointEntry{netip.AddrPortFrom(prefix.Addr(), 0), firstKey}, func(entry endpointEntry) bool {
			return prefix.Contains(entry.endpoint.Addr()) && yield(*entry.service)
		})
	}
}
