package view

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// VirtualAddresses knows the virtual address of each service, by its lower-case key.
type VirtualAddresses interface {
	// Address takes no lock. Without an address, the problem says why, in words fit for any
	// DNS client, and nameless that the service is to have no virtual name at all.
	Address(key registry.Key) (ip netip.Addr, problem string, nameless bool)
	// Explain returns lines for a _why answer.
	Explain(key registry.Key) []string
}

// SetVirtual says where all views get their virtual addresses.
func (l *Live) SetVirtual(addresses VirtualAddresses) { l.virtual.Store(&addresses) }

// VirtualInstances returns a service's registrations, whatever their state, in the
// clusters that a virtual address can lead to. The key is in lower case.
func (v *View) VirtualInstances(key registry.Key) (instances []*catalog.Instance) {
	members := slices.Concat(v.route("").Tiers...)
	for i := range v.Clusters {
		if !slices.ContainsFunc(members, func(member Member) bool { return member.Cluster == i }) {
			continue
		}
		for _, instance := range v.Clusters[i].Instances(names.Selector{Namespace: key.Namespace, Service: key.Service}) {
			instances = append(instances, instance)
		}
	}
	return instances
}

// findVirtual gives an address to each service that has any registration, in whatever state.
func (v *View) findVirtual(result *Result) {
	key, found := v.findVirtualService(result)
	if !found {
		return
	}
	addresses := v.virtual.Load()
	if addresses == nil {
		result.unavailable(virtualNotReady)
		return
	}
	switch ip, problem, nameless := (*addresses).Address(key); {
	case ip.IsValid():
		result.Address = ip
	case nameless:
		result.Presence, result.Reason = Absent, &Reason{Other, problem}
	default:
		result.unavailable(&Reason{Other, problem})
	}
}

// findVirtualService returns the one service that a virtual name stands for. An address
// leads to one, so a name that merges namespaces must not choose among them.
func (v *View) findVirtualService(result *Result) (key registry.Key, found bool) {
	selector := &result.Name.Selector
	for i := range v.Clusters {
		cluster := &v.Clusters[i]
		if cluster.Unusable != nil {
			continue
		}
		for _, narrowed := range cluster.narrow(selector) {
			switch other := (registry.Key{Namespace: narrowed.Namespace, Service: narrowed.Service}); {
			case !cluster.HasService(other):
			case found && other != key:
				result.unavailable(ambiguousVirtual)
				return key, false
			default:
				key, found, result.Reason = other, true, cmp.Or(result.Reason, cluster.Stale)
			}
		}
	}
	if !found {
		result.Reason = v.Home().Stale
		result.miss(v.virtualUnknown(selector))
		return key, false
	}
	var plain Result
	plain.Name.Namespace, plain.Name.Service = key.Namespace, key.Service
	v.findInstances(&plain)
	result.Reason = cmp.Or(plain.Reason, result.Reason)
	if plain.Presence == Unknown {
		result.unavailable(plain.Reason)
	}
	return key, plain.Presence != Unknown
}

// virtualUnknown asks only the clusters that a virtual address can lead to. With a search
// domain, every outside name comes here first, and must not fail with a distant cluster.
func (v *View) virtualUnknown(selector *names.Selector) (unknown *Reason) {
	for _, member := range slices.Concat(v.route("").Tiers...) {
		cluster := &v.Clusters[member.Cluster]
		unknown = cmp.Or(unknown, cluster.Unusable)
		if !cluster.covers(selector) {
			unknown = cmp.Or(unknown, namespaceDenied)
		}
	}
	return unknown
}
