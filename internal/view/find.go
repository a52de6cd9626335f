package view

import (
	"cmp"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// Find fills in an empty result for a lower-case name that the zone contains. With
// addresses, its set also has the addresses behind names in our own zones, and a name
// whose addresses are not known yet is Unknown.
func (v *View) Find(result *Result, zone *names.Zone, name string, addresses bool) {
	result.Name.Read(zone, name)
	switch kind := result.Name.Kind; {
	case kind == names.Instances:
		v.findInstances(result)
		if result.Set != nil && addresses && !result.Name.SRVOnly {
			v.completeAddresses(result)
		}
		if result.Set != nil || result.CNAME != "" {
			return
		}
	case kind == names.Endpoint:
		v.findEndpoint(result)
	case kind == names.Pointer:
		v.findPointers(result, v.config.Fall.Through(name))
	case v.config.Explain && (kind == names.Status || kind == names.Why):
		return
	default:
		// Without data, not even the apex is ours to vouch for.
		home := v.Home()
		result.Reason = home.Stale
		if home.Unusable != nil || kind != names.Apex && kind != names.NameServer {
			result.miss(home.Unusable)
		}
	}
	if result.Presence != Present && !result.existsButUnavailable {
		v.findDescendant(result, zone, name)
	}
}

// findDescendant makes a missing name Present if a name below it exists, and Unknown if one might.
func (v *View) findDescendant(result *Result, zone *names.Zone, name string) {
	if result.Presence == Absent && zone.IsAddrParent(name) {
		result.Presence, result.Name.Kind = Present, names.Nothing
		return
	}
	below := zone.Below(name)
	for i := range below {
		// Any label can be read as a namespace, so a name that has a reading of its
		// own is not unknown for each unreadable namespace that it resembles.
		exists, reason := v.exists(&below[i], result.Name.Kind == names.Nothing)
		if exists {
			result.Presence, result.Reason, result.Name.Kind = Present, reason, names.Nothing
			return
		}
		if result.Presence == Absent {
			result.miss(reason)
		}
	}
}

// exists reports whether a selector picks any instance. The reason is why the data is
// stale if it does, and why that is unknown if it does not.
func (v *View) exists(selector *names.Selector, checkScope bool) (bool, *Reason) {
	var unknown *Reason
	route := v.route(selector.Where)
	for _, tier := range route.Tiers {
		for _, member := range tier {
			switch cluster := &v.Clusters[member.Cluster]; {
			case cluster.Unusable != nil:
				unknown = cmp.Or(unknown, cluster.Unusable)
			case cluster.Has(*selector, route.place(member)):
				return true, cluster.Stale
			case checkScope && selector.Namespace != "" && !cluster.Status.Scope.Covers(selector.Namespace):
				unknown = cmp.Or(unknown, namespaceDenied)
			case cluster.MayHide(selector):
				unknown = cmp.Or(unknown, serviceUnread)
			}
		}
	}
	// Every untagged service name exists in a locality that ends in a CNAME.
	if route.CNAME != "" && selector.Tag == "" && selector.Group == names.ByService {
		return true, nil
	}
	return false, unknown
}

func (v *View) findEndpoint(result *Result) {
	var unknown *Reason
	for _, cluster := range v.Clusters {
		if cluster.Unusable == nil && cluster.HasEndpoint(result.Name.Endpoint, v.config.TTL) {
			result.Reason = cluster.Stale
			return
		}
		unknown = cmp.Or(unknown, cluster.Unusable)
		result.Reason = cmp.Or(result.Reason, cluster.Stale)
	}
	result.miss(unknown)
}

// KnownNamespace returns the name's namespace if a client cannot have made it up.
func (v *View) KnownNamespace(result *Result) string {
	namespace := result.Name.Namespace
	if result.Set != nil || namespace == "" || namespace == v.config.DefaultNamespace {
		return namespace
	}
	for _, cluster := range v.Clusters {
		if cluster.Has(names.Selector{Group: names.ByAlloc, Namespace: namespace}, catalog.Place{}) {
			return namespace
		}
	}
	return ""
}
