package view

import (
	"iter"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Listing is what one cluster holds under a selector.
type Listing struct {
	// Instances come whatever their state, each with the lower-case key of its service.
	Instances iter.Seq2[registry.Key, *catalog.Instance]
	// Incomplete is set if there may be more, or if these are too old to use. Whatever
	// writes to the outside world must then remove nothing.
	Incomplete *Reason
	// Stale is set if some may no longer follow Nomad.
	Stale *Reason
}

// List lists a cluster's instances. The zero selector picks all, and Where is not read.
func (v *View) List(index int, selector names.Selector) Listing {
	cluster := &v.Clusters[index]
	staleSince := cluster.FirstStale(time.Time{})
	if selector.Service != "" {
		staleSince = cluster.Find(&selector, catalog.Place{}).StaleSince
	}
	freshness, scope := v.withService(index, staleSince), &cluster.Status.Scope
	listing := Listing{Instances: cluster.Instances(selector), Incomplete: freshness.Unusable, Stale: freshness.Stale}
	switch {
	case listing.Incomplete != nil:
	case !scope.Covers(selector.Namespace), selector.Namespace == "" && len(scope.Denied) > 0:
		listing.Incomplete = namespaceDenied
	case cluster.MayHide(&selector):
		listing.Incomplete = serviceUnread
	}
	return listing
}
