package catalog

import (
	"iter"
	"net/netip"
	"slices"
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
	return Match{Set: found.set(&f), Unread: found.unread, StaleSince: found.staleSince()}
}

// MayHide reports whether a service that could not be read might have instances for the selector.
func (s *Snapshot) MayHide(selector *names.Selector) bool {
	if selector.Service != "" {
		found := s.service(registry.Key{Namespace: selector.Namespace, Service: selector.Service})
		return found != nil && found.unread
	}
	return s.hasFacet(unreadFacet(selector.Namespace))
}

// Has reports whether any instance is picked by a selector, which may leave open
// the service, job, allocation or namespace.
func (s *Snapshot) Has(selector names.Selector, place Place) bool {
	f, found := newFilter(&selector, place), false
	switch isOpen := selector.Service == "" && selector.ID == ""; {
	case isOpen && (place.Node == "" || slices.Contains(s.indexedNodes, place.Node)):
		return s.hasFacet(facet{selector.Group, selector.Namespace, selector.Tag, place})
	case !isOpen && selector.Service == "":
		return s.findInGroup(&selector, &f).Set != nil
	}
	s.eachService(&selector, func(candidate *service) bool {
		found = candidate.set(&f) != nil
		return !found
	})
	return found
}

// HasInAnyHealth is Has for a service, job or allocation, with the withheld instances too.
func (s *Snapshot) HasInAnyHealth(selector names.Selector, place Place) (found bool) {
	f := newFilter(&selector, place)
	s.eachService(&selector, func(candidate *service) bool {
		found = candidate.hasCandidate(&f, func(instance *Instance) bool { return instance.State != Skipped && f.names(instance) })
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
			for instance := range found.candidates(&f) {
				if f.names(instance) && !yield(*found.key, instance) {
					return false
				}
			}
			return true
		})
	}
}

// HasEndpoint reports whether an address and port are registered, or were within two TTLs.
func (s *Snapshot) HasEndpoint(endpoint netip.AddrPort, ttl uint32) bool {
	if s.isRegistered(endpoint) {
		return true
	}
	left, found := s.departed.Get(departure{endpoint: endpoint})
	return found && left.lingers(ttl)
}

func (s *Snapshot) isRegistered(endpoint netip.AddrPort) (found bool) {
	s.endpoints.Ascend(endpointEntry{endpoint, firstKey}, func(entry endpointEntry) bool {
		found = entry.endpoint == endpoint
		return false
	})
	return found
}

// Endpoints returns the addresses and ports for which HasEndpoint holds, each once. An
// address that is registered without a port has port 0.
func (s *Snapshot) Endpoints(ttl uint32) iter.Seq[netip.AddrPort] {
	return func(yield func(netip.AddrPort) bool) {
		var last netip.AddrPort
		for entry := range s.endpoints.Scan {
			if entry.endpoint != last && !yield(entry.endpoint) {
				return
			}
			last = entry.endpoint
		}
		s.departed.Scan(func(left departure) bool {
			return !left.lingers(ttl) || s.isRegistered(left.endpoint) || yield(left.endpoint)
		})
	}
}

// Addresses returns the registered addresses, each once.
func (s *Snapshot) Addresses(yield func(netip.Addr) bool) {
	var last netip.Addr
	for entry := range s.endpoints.Scan {
		if entry.endpoint.Addr() != last && !yield(entry.endpoint.Addr()) {
			return
		}
		last = entry.endpoint.Addr()
	}
}

// ServicesIn returns the lower-case keys of the services with an address in the prefix, some perhaps twice.
func (s *Snapshot) ServicesIn(prefix netip.Prefix) iter.Seq[registry.Key] {
	return func(yield func(registry.Key) bool) {
		var last *registry.Key
		s.endpoints.Ascend(endpointEntry{netip.AddrPortFrom(prefix.Addr(), 0), firstKey}, func(entry endpointEntry) bool {
			repeated := entry.service == last
			last = entry.service
			return prefix.Contains(entry.endpoint.Addr()) && (repeated || yield(*entry.service))
		})
	}
}

// Services returns the lower-case keys of all services.
func (s *Snapshot) Services(yield func(registry.Key) bool) {
	for found := range s.allServices {
		if !yield(*found.key) {
			return
		}
	}
}

// HasService takes a key in lower case.
func (s *Snapshot) HasService(key registry.Key) bool { return s.service(key) != nil }

// HasAddress reports whether an address is registered.
func (s *Snapshot) HasAddress(address netip.Addr) bool {
	for range s.ServicesIn(netip.PrefixFrom(address, address.BitLen())) {
		return true
	}
	return false
}
