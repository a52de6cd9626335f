package view

import (
	"cmp"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// appendNamespaces appends those of a selector's namespaces in which it may pick instances.
func (c *Cluster) appendNamespaces(list []string, selector *names.Selector) []string {
	covered := names.Namespaces(selector.Namespace)
	if covered == names.AllNamespaces && selector.Service != "" {
		for namespace := range c.NamespacesOf(selector.Service) {
			list = append(list, namespace)
		}
		return list
	}
	for namespace := range covered.Each() {
		list = append(list, namespace)
	}
	return list
}

// covers reports whether all services of the selector's namespaces are known.
func (c *Cluster) covers(selector *names.Selector) bool {
	scope := &c.Status.Scope
	if !scope.Partial && len(scope.Denied) == 0 {
		return true
	}
	for namespace := range names.Namespaces(selector.Namespace).Each() {
		if namespace == "" || !scope.Covers(namespace) {
			return false
		}
	}
	return true
}

// findMerged is findInCluster for a service in several namespaces. Those that cannot be
// read matter only if no other has an instance.
func (v *View) findMerged(index int, selector *names.Selector, place catalog.Place) candidate {
	cluster := &v.Clusters[index]
	missing, found := candidate{Freshness: cluster.Freshness}, candidate{Freshness: Freshness{Demoted: true}}
	if missing.Unusable != nil {
		return missing
	}
	parts := make([]catalog.Part, 0, 4)
	for _, namespace := range cluster.appendNamespaces(make([]string, 0, 4), selector) {
		narrowed := selector.In(namespace)
		one := v.findInCluster(index, &narrowed, place)
		if one.set != nil {
			parts = append(parts, catalog.Part{Set: one.set})
			found.Stale, found.Demoted = cmp.Or(found.Stale, one.Stale), found.Demoted && one.Demoted
		}
		missing.Unusable, missing.Stale = cmp.Or(missing.Unusable, one.Unusable), cmp.Or(missing.Stale, one.Stale)
		missing.existsButUnavailable = missing.existsButUnavailable || one.existsButUnavailable
	}
	if len(parts) > 0 {
		found.set = catalog.Merge(parts)
		return found
	}
	if !cluster.covers(selector) {
		missing.Unusable = cmp.Or(missing.Unusable, namespaceDenied)
	}
	return missing
}

// narrow returns a selector for each namespace of one that may be merged.
func (c *Cluster) narrow(selector *names.Selector) []names.Selector {
	var all []names.Selector
	for _, namespace := range c.appendNamespaces(nil, selector) {
		all = append(all, selector.In(namespace))
	}
	return all
}
