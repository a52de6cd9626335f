package xfr

import (
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// owners returns the names that a transfer may hold, each once. It keeps no list of
// them: what several clusters have is left to the first.
func (p *Primary) owners(v *view.View, zone *names.Zone) iter.Seq[string] {
	if zone.Style == names.Reverse {
		return reverseNames(v, zone)
	}
	return func(yield func(string) bool) {
		for endpoint := range endpoints(v, p.TTL) {
			if name := zone.NameOf(endpoint); name != "" && !yield(name) {
				return
			}
		}
		wheres := p.wheres(v)
		for key := range services(v) {
			for selector := range selectorsOf(v, key, wheres) {
				for _, name := range slices.Compact(slices.Sorted(zone.Spell(selector))) {
					if !yield(name) {
						return
					}
				}
			}
		}
	}
}

func reverseNames(v *view.View, zone *names.Zone) iter.Seq[string] {
	return func(yield func(string) bool) {
		for address := range union(v,
			func(c view.Cluster) iter.Seq[netip.Addr] { return c.Addresses },
			func(c view.Cluster, address netip.Addr) bool { return c.HasAddress(address) },
		) {
			if !yield(zone.NameOf(netip.AddrPortFrom(address, 0))) {
				return
			}
		}
	}
}

func endpoints(v *view.View, ttl uint32) iter.Seq[netip.AddrPort] {
	return union(v,
		func(c view.Cluster) iter.Seq[netip.AddrPort] { return c.Endpoints(ttl) },
		func(c view.Cluster, endpoint netip.AddrPort) bool { return c.HasEndpoint(endpoint, ttl) })
}

func services(v *view.View) iter.Seq[registry.Key] {
	return union(v,
		func(c view.Cluster) iter.Seq[registry.Key] { return c.Services },
		func(c view.Cluster, key registry.Key) bool { return c.HasService(key) })
}

// union returns what each cluster lists and no earlier one has.
func union[T any](v *view.View, list func(view.Cluster) iter.Seq[T], has func(view.Cluster, T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		for i, cluster := range v.Clusters {
			for item := range list(cluster) {
				listed := slices.ContainsFunc(v.Clusters[:i], func(earlier view.Cluster) bool { return has(earlier, item) })
				if !listed && !yield(item) {
					return
				}
			}
		}
	}
}

// wheres returns the localities that a transfer spells out.
func (p *Primary) wheres(v *view.View) []string {
	// A secondary would take "*" for a wildcard, and "home" alone would only repeat the zone.
	return slices.DeleteFunc(slices.Collect(maps.Keys(p.Localities)), func(where string) bool {
		return where == names.Everywhere || where == config.Home && len(v.Clusters) == 1 && p.Localities[""] == p.Localities[where]
	})
}

// selectorsOf returns a service with each of its tags, in each <where>.
func selectorsOf(v *view.View, key registry.Key, wheres []string) map[names.Selector]bool {
	whole := names.Selector{Namespace: key.Namespace, Service: key.Service}
	selectors := map[names.Selector]bool{}
	addIn := func(where string, tags []string) {
		selector := whole
		selector.Where = where
		selectors[selector] = true
		for _, selector.Tag = range tags {
			selectors[selector] = true
		}
	}
	for i, cluster := range v.Clusters {
		for _, instance := range cluster.Instances(whole) {
			for _, where := range wheres {
				addIn(where, instance.Tags())
			}
			if i == config.HomeIndex && names.IsLabel(instance.Datacenter()) {
				addIn(instance.Datacenter(), instance.Tags())
			}
		}
	}
	return selectors
}
