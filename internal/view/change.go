package view

import (
	"iter"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// InstanceChanges are the instances of a service that only one of two views has, by cluster.
type InstanceChanges struct {
	Left, Came [][]*catalog.Instance
}

// ChangesSince returns nil if more than its instances may have changed about a service: in
// either view, some cluster cannot read it, or has it stale on its own.
func (v *View) ChangesSince(earlier *View, key registry.Key) *InstanceChanges {
	changes, selector := &InstanceChanges{}, VirtualName{Key: key}.selector()
	for i := range v.Clusters {
		before, after := earlier.Clusters[i].Snapshot, v.Clusters[i].Snapshot
		for _, cluster := range [...]*catalog.Snapshot{before, after} {
			if match := cluster.Find(&selector, catalog.Place{}); match.Unread || !match.StaleSince.IsZero() {
				return nil
			}
		}
		left, came := after.ChangesSince(before, key)
		changes.Left, changes.Came = append(changes.Left, left), append(changes.Came, came)
	}
	return changes
}

// Tags returns, sorted, the tags of the instances that form virtual names.
func (c *InstanceChanges) Tags() []string {
	return virtualTags(slices.Values(slices.Concat(slices.Concat(c.Left, c.Came)...)))
}

// TagsThatCame is Tags without the instances that left.
func (c *InstanceChanges) TagsThatCame() []string {
	return virtualTags(slices.Values(slices.Concat(c.Came...)))
}

// Served returns the set of a Service, without a look at each instance.
func (v *View) Served(name VirtualName) *catalog.Set { return v.findPlain(name).Set }

// InstancesOfAlloc yields an allocation's instances under a name, whatever their state.
func (v *View) InstancesOfAlloc(name VirtualName, alloc string) iter.Seq[*catalog.Instance] {
	selector := name.selector()
	selector.Group, selector.ID = names.ByAlloc, alloc
	return v.instances(selector)
}

// instances yields those of all clusters.
func (v *View) instances(selector names.Selector) iter.Seq[*catalog.Instance] {
	return func(yield func(*catalog.Instance) bool) {
		for i := range v.Clusters {
			for _, instance := range v.Clusters[i].Instances(selector) {
				if !yield(instance) {
					return
				}
			}
		}
	}
}
