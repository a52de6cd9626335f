package view

import (
	"cmp"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// findDescendant makes a missing name Present if a name below it exists, and Unknown if one might.
func (v *View) findDescendant(result *Result, zone *names.Zone, name string) {
	if result.Presence == Absent && (zone.IsAddrParent(name) || v.options.Zones.AnyUnder(name) || v.holdsTargets(zone, name)) {
		result.Presence, result.Name.Kind = Present, names.Nothing
		return
	}
	below := zone.Below(name)
	for i := range below {
		// Any label can be read as a namespace, so a name that has a reading of its
		// own is not unknown for each unreadable namespace that it resembles.
		exists, reason := v.exists(&below[i], result.Name.Kind == names.Nothing)
		if exists || below[i].VirtualNames && len(v.virtualNamespaces(below[i].Namespace)) > 0 {
			result.Presence, result.Reason, result.Name.Kind = Present, reason, names.Nothing
			return
		}
		if result.Presence == Absent {
			result.miss(reason)
		}
	}
}

// holdsTargets reports whether srv_targets parent may have put SRV targets under the name.
func (v *View) holdsTargets(zone *names.Zone, name string) bool {
	parent := zone.TargetsOf(name)
	if parent == "" || zone.TargetsOf(parent) != "" {
		return false
	}
	var result Result
	v.Find(&result, zone, parent, false)
	return result.Presence != Absent
}

// exists reports whether a selector picks anything. The reason is why the data is
// stale if it does, and why that is unknown if it does not.
func (v *View) exists(selector *names.Selector, checkScope bool) (bool, *Reason) {
	var unknown *Reason
	route := v.route(selector.Where)
	for _, tier := range route.Tiers {
		for _, member := range tier {
			cluster := &v.Clusters[member.Cluster]
			found, reason := cluster.has(selector, route.place(member), checkScope)
			if found {
				return true, cluster.Stale
			}
			unknown = cmp.Or(unknown, reason)
		}
	}
	// Every untagged service name exists in a locality that ends in a CNAME.
	if route.CNAME != "" && selector.Tag == "" && selector.Group == names.ByService {
		return true, nil
	}
	return false, unknown
}

func (c *Cluster) has(selector *names.Selector, place catalog.Place, checkScope bool) (found bool, unknown *Reason) {
	switch {
	case c.Unusable != nil:
		return false, c.Unusable
	case selector.Group == names.ByNode && c.Status.NodesLoaded:
		return c.HasNodeBelow(selector.ID, place), nil
	case selector.Group == names.ByNode && checkScope:
		return false, nodesNotLoaded
	case selector.Group == names.ByNode:
		return false, nil
	}
	for _, namespace := range c.appendNamespaces(make([]string, 0, 4), selector) {
		narrowed := selector.In(namespace)
		if c.Has(narrowed, place) {
			return true, nil
		}
		if c.MayHide(&narrowed) {
			unknown = serviceUnread
		}
	}
	if checkScope && !c.covers(selector) {
		return false, namespaceDenied
	}
	return false, unknown
}
