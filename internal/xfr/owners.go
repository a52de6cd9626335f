package xfr

import (
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// owners returns the names that a transfer may hold, each once. It keeps no list of
// them: what several clusters have is left to the first.
func (p *Primary) owners(v *view.View, zone *names.Zone) iter.Seq[string] {
	wheres := p.wheres(v)
	lists := []iter.Seq[string]{reverseNames(v, zone)}
	if zone.Style != names.Reverse {
		lists = []iter.Seq[string]{addrNames(v, zone, p.TTL), serviceNames(v, zone, wheres)}
	}
	if p.NodeNames {
		lists = append(lists, nodeNames(v, zone, wheres))
	}
	return func(yield func(string) bool) {
		for _, list := range lists {
			for name := range list {
				if !yield(name) {
					return
				}
			}
		}
	}
}

func addrNames(v *view.View, zone *names.Zone, ttl uint32) iter.Seq[string] {
	return func(yield func(string) bool) {
		for endpoint := range endpoints(v, ttl) {
			if name := zone.NameOf(endpoint); name != "" && !yield(name) {
				return
			}
		}
	}
}

// usualSelectors is the most that one service's map keeps room for, since the next goes through all of that.
const usualSelectors = 100

// serviceNames returns the names of each service, and the SRV targets that lie beside them.
// A target that two services share comes twice, which a secondary ignores (RFC 5936).
func serviceNames(v *view.View, zone *names.Zone, wheres []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		var spellings []string
		selectors := map[names.Selector]bool{}
		for key := range services(v) {
			if len(selectors) > usualSelectors {
				selectors = map[names.Selector]bool{}
			}
			clear(selectors)
			addSelectors(selectors, v, key.Service, namespacesFor(v, zone, key), wheres)
			targets := map[string]bool{}
			for selector := range selectors {
				spellings = spellings[:0]
				for name := range zone.Spell(selector) { // slices.AppendSeq would allocate.
					spellings = append(spellings, name)
				}
				slices.Sort(spellings)
				for _, name := range slices.Compact(spellings) {
					if !yield(name) {
						return
					}
					addParentTargets(targets, v, zone, name)
				}
			}
			for name := range targets {
				if !yield(name) {
					return
				}
			}
		}
	}
}

// namespacesFor returns the namespaces that a service's turn covers. Those that a zone merges have one turn.
func namespacesFor(v *view.View, zone *names.Zone, key registry.Key) (namespaces []string) {
	if zone.Style != names.Consul || !zone.Namespaces.Includes(key.Namespace) {
		return []string{key.Namespace}
	}
	for _, cluster := range v.Clusters {
		for namespace := range cluster.NamespacesOf(key.Service) {
			switch {
			case !zone.Namespaces.Includes(namespace):
			case namespace < key.Namespace:
				return nil
			default:
				namespaces = append(namespaces, namespace)
			}
		}
	}
	return namespaces
}

func addParentTargets(targets map[string]bool, v *view.View, zone *names.Zone, owner string) {
	suffix := names.AddrInfix + zone.TargetParent(owner)
	if suffix == zone.AddrSuffix {
		return
	}
	var result view.Result
	v.Find(&result, zone, owner, false)
	for i := 0; result.Set != nil && i < result.Set.Targets; i++ {
		if member := result.Set.Members.At(i); member.Host == nil {
			targets[member.Target+suffix] = true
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
		return where == names.Everywhere || where == view.Home && len(v.Clusters) == 1 && p.Localities[""] == p.Localities[where]
	})
}

// addSelectors adds a service with each of its tags, in each <where>. The first namespace stands for all.
func addSelectors(selectors map[names.Selector]bool, v *view.View, service string, namespaces, wheres []string) {
	addIn := func(where string, tags []string) {
		selector := names.Selector{Namespace: namespaces[0], Service: service, Where: where}
		selectors[selector] = true
		for _, selector.Tag = range tags {
			selectors[selector] = true
		}
	}
	for i, cluster := range v.Clusters {
		for _, namespace := range namespaces {
			for _, instance := range cluster.Instances(names.Selector{Namespace: namespace, Service: service}) {
				for _, where := range wheres {
					addIn(where, instance.Tags())
				}
				if i == view.HomeIndex && names.IsLabel(instance.Datacenter()) {
					addIn(instance.Datacenter(), instance.Tags())
				}
			}
		}
	}
}
