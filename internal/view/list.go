package view

import (
	"cmp"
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
	// Incomplete is set if there may be more, or if these are too old to use.
	Incomplete *Reason
	// Stale is set if some may no longer follow Nomad.
	Stale *Reason
}

// ConfirmsRemovals reports whether an instance that an earlier listing had, and this one lacks, has left
// Nomad. That holds outside the scope too: a watch drops nothing that it serves for want of memory or permission.
func (l Listing) ConfirmsRemovals() bool {
	return l.Incomplete == nil || l.Incomplete == namespaceDenied
}

// List lists a cluster's instances. The zero selector picks all, and Where is not read.
func (v *View) List(index int, selector names.Selector) Listing {
	cluster := &v.Clusters[index]
	staleSince := cluster.FirstStale(time.Time{})
	if selector.Service != "" {
		staleSince = cluster.Find(&selector, catalog.Place{}).StaleSince
	}
	freshness := v.withService(index, staleSince)
	incomplete := cmp.Or(freshness.Unusable, cluster.unreadable(&selector))
	return Listing{Instances: cluster.Instances(selector), Incomplete: incomplete, Stale: freshness.Stale}
}

// unreadable returns why the selector may pick instances that we cannot read, or nil.
func (c *Cluster) unreadable(selector *names.Selector) *Reason {
	switch {
	case c.MayHide(selector):
		return serviceUnread
	case !c.covers(selector):
		return namespaceDenied
	}
	return nil
}
