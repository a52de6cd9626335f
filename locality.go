package nomad

import (
	"cmp"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// merges serves all stanzas, since a merge depends on its parts alone.
var merges catalog.MergeCache

// route is the locality that a <where> stands for.
type route struct {
	*config.Locality
	// datacenter narrows the home cluster, if that is what the <where> names.
	datacenter string
}

func (r records) route(where string) route {
	if locality := r.config.Localities[where]; locality != nil {
		return route{Locality: locality}
	}
	return route{r.config.Localities[config.Home], where}
}

func (r route) place(member config.Member) catalog.Place {
	return catalog.Place{Datacenter: cmp.Or(r.datacenter, member.Datacenter), Node: member.Node}
}

// reserves reports whether a set is used only if no tier has a better one: its cluster
// is out of contact, or it holds only hostnames without an address.
func (r route) reserves(set *catalog.Set, standing standing) bool {
	return !r.KeepsAll && (standing.passedOver || len(r.Tiers) > 1 && set.Addressless())
}

// findInstances answers from the first tier that has an instance. The query's type
// plays no part, so A, AAAA and SRV agree.
func (r records) findInstances(found *finding) {
	selector := &found.name.Selector
	var (
		partsRoom    [4]catalog.Part
		reserve      []catalog.Part
		reserveStale *remark
		doubt        *remark
	)
	route := r.route(selector.Where)
	for _, tier := range route.Tiers {
		parts, reserveOpen := partsRoom[:0], len(reserve) == 0
		var stale *remark
		for _, member := range tier {
			set, standing := r.findInCluster(member.Cluster, selector, route.place(member))
			switch part := (catalog.Part{Set: set, Share: member.Share}); {
			case standing.unusable == ambiguousAlloc:
				found.ambiguous()
				return
			case set == nil:
				found.concealed = found.concealed || standing.conceals
				doubt = cmp.Or(doubt, standing.unusable)
				found.remark = cmp.Or(found.remark, standing.stale)
			case !route.reserves(set, standing):
				parts = append(parts, part)
				stale = cmp.Or(stale, standing.stale)
			case reserveOpen:
				reserve, reserveStale = append(reserve, part), cmp.Or(reserveStale, standing.stale)
			}
		}
		if len(parts) > 0 {
			found.take(parts, stale)
			return
		}
	}
	if len(reserve) > 0 {
		found.take(reserve, reserveStale)
		return
	}
	if found.cname, found.doubt = route.Target(selector), doubt; found.cname == "" {
		found.miss(doubt)
	}
}

func (f *finding) ambiguous() {
	f.miss(ambiguousAlloc)
	f.concealed = true
}

func (f *finding) take(parts []catalog.Part, stale *remark) {
	if f.name.Group == names.ByAlloc {
		alloc := func(part catalog.Part) string { return part.Set.Members[0].Registration.Alloc }
		if slices.ContainsFunc(parts, func(part catalog.Part) bool { return alloc(part) != alloc(parts[0]) }) {
			f.ambiguous()
			return
		}
	}
	f.set, f.remark = merges.Merge(parts), stale
}

// findInCluster returns no set if the standing is unusable.
func (r records) findInCluster(cluster int, selector *names.Selector, place catalog.Place) (*catalog.Set, standing) {
	snapshot, standing := r.snapshots[cluster], r.standing(cluster)
	if standing.unusable != nil {
		return nil, standing
	}
	match := snapshot.Find(selector, place)
	standing = standing.and(r.standingSince(cluster, match.StaleSince, "the service cannot be read from Nomad"))
	switch {
	case match.Ambiguous:
		standing.unusable = ambiguousAlloc
	case match.Set != nil && standing.unusable == nil:
		return match.Set, standing
	case !snapshot.Status.Scope.Covers(selector.Namespace):
		standing.unusable = namespaceDenied
	case match.Unread:
		standing.unusable = serviceUnread
	}
	standing.conceals = match.Set != nil || match.Unread
	return nil, standing
}
