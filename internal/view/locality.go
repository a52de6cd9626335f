package view

import (
	"cmp"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// route is the locality that a <where> stands for.
type route struct {
	*Locality
	// datacenter narrows the home cluster, if that is what the <where> names.
	datacenter string
}

func (v *View) route(where string) route {
	if locality := v.options.Localities[where]; locality != nil {
		return route{Locality: locality}
	}
	return route{v.options.Localities[Home], where}
}

func (r route) includes(cluster int) bool {
	return slices.ContainsFunc(r.Tiers, func(tier []Member) bool {
		return slices.ContainsFunc(tier, func(member Member) bool { return member.Cluster == cluster })
	})
}

func (r route) place(member Member) catalog.Place {
	return catalog.Place{Datacenter: cmp.Or(r.datacenter, member.Datacenter), Node: member.Node}
}

// demotes reports whether a set is used only if no tier has a better one: its cluster
// is out of contact, or it holds only instances in doubt, or only hostnames without an address.
func (v *View) demotes(r route, found *candidate, nested bool) bool {
	return !found.set.Sound || !r.KeepsAll && (found.Demoted || len(r.Tiers) > 1 && v.leadsNowhere(found.set, nested))
}

// findInstances answers from the first tier that has an instance. The query's type
// plays no part, so A, AAAA and SRV agree.
func (v *View) findInstances(result *Result) {
	selector := &result.Name.Selector
	var (
		buffer                 [4]catalog.Part
		fallback               []catalog.Part
		fallbackStale, unknown *Reason
	)
	route := v.route(selector.Where)
	if selector.Prefix != "" && !v.usesPrefix(selector, route) {
		selector.Prefix = ""
	}
	for _, tier := range route.Tiers {
		parts, needsFallback := buffer[:0], len(fallback) == 0
		var stale *Reason
		for _, member := range tier {
			var found candidate
			if selector.Merged {
				found = v.findMerged(member.Cluster, selector, route.place(member))
			} else {
				found = v.findInCluster(member.Cluster, selector, route.place(member))
			}
			switch part := (catalog.Part{Set: found.set, Share: member.Share}); {
			case found.Unusable == ambiguousAlloc:
				result.unavailable(ambiguousAlloc)
				return
			case found.set == nil:
				result.existsButUnavailable = result.existsButUnavailable || found.existsButUnavailable
				result.Reason = cmp.Or(result.Reason, found.Stale)
				if unknown == nil || unknown == namespaceDenied { // Which hides the least.
					unknown = cmp.Or(found.Unusable, unknown)
				}
			case !v.demotes(route, &found, result.nested):
				parts, stale = append(parts, part), cmp.Or(stale, found.Stale)
			case needsFallback:
				fallback, fallbackStale = append(fallback, part), cmp.Or(fallbackStale, found.Stale)
			}
		}
		if len(parts) > 0 {
			v.merge(result, parts, stale)
			return
		}
	}
	if len(fallback) > 0 {
		v.merge(result, fallback, fallbackStale)
		return
	}
	result.CNAME, result.UnknownTier = route.Target(selector), unknown
	if result.CNAME == "" {
		result.miss(unknown)
	}
}

// usesPrefix reports whether any instance of a name is tagged for the client's prefix. One that
// fails its checks counts, since the client has even less use for the service's other ports.
func (v *View) usesPrefix(selector *names.Selector, route route) bool {
	for _, tier := range route.Tiers {
		for _, member := range tier {
			if v.Clusters[member.Cluster].HasInAnyHealth(*selector, route.place(member)) {
				return true
			}
		}
	}
	return false
}

func (v *View) merge(result *Result, parts []catalog.Part, stale *Reason) {
	if result.Name.Group == names.ByAlloc {
		alloc := func(part catalog.Part) string { return part.Set.Members.At(0).Registration.Alloc }
		if slices.ContainsFunc(parts, func(part catalog.Part) bool { return alloc(part) != alloc(parts[0]) }) {
			result.unavailable(ambiguousAlloc)
			return
		}
	}
	result.Set, result.Reason = catalog.Merge(parts), stale
}

// candidate is what one member of a tier has. It has no set if it is Unusable.
type candidate struct {
	set *catalog.Set
	Freshness
	existsButUnavailable bool
}

func (v *View) findInCluster(index int, selector *names.Selector, place catalog.Place) candidate {
	cluster := &v.Clusters[index]
	found := candidate{Freshness: cluster.Freshness}
	if found.Unusable != nil {
		return found
	}
	match := cluster.Find(selector, place)
	if !match.StaleSince.IsZero() {
		found.Freshness = v.withService(index, match.StaleSince)
	}
	switch {
	case match.Ambiguous:
		found.Unusable = ambiguousAlloc
	case match.Set != nil && found.Unusable == nil:
		found.set = match.Set
	case !cluster.Status.Scope.Covers(selector.Namespace):
		found.Unusable = namespaceDenied
	case match.Unread:
		found.Unusable = serviceUnread
	}
	found.existsButUnavailable = match.Set != nil || match.Unread
	return found
}
