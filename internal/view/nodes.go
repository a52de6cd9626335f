package view

import (
	"cmp"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
)

// NodesUnknown returns why the cluster's nodes cannot be used, or nil.
func (c *Cluster) NodesUnknown() *Reason {
	if c.Unusable == nil && !c.Status.NodesLoaded {
		return nodesNotLoaded
	}
	return c.Unusable
}

// findNode answers from the first tier that has a node of the name. Unlike instances,
// nodes of one name cannot stand in for each other, so only an ID passes a tier that is unknown.
func (v *View) findNode(result *Result) {
	var unknown *Reason
	route := v.route(result.Name.Where)
	for _, tier := range route.Tiers {
		var found *catalog.Node
		unknownBefore := unknown
		for _, member := range tier {
			cluster := &v.Clusters[member.Cluster]
			if reason := cluster.NodesUnknown(); reason != nil {
				unknown = cmp.Or(unknown, reason)
				continue
			}
			result.Reason = cmp.Or(result.Reason, cluster.Stale)
			for node := range cluster.NodesNamed(result.Name.ID, route.place(member)) {
				if found != nil && found.IP != node.IP {
					result.unavailable(ambiguousNode)
					return
				}
				found = node
			}
		}
		switch {
		case found == nil:
		case unknownBefore != nil && found.ID != result.Name.ID:
			result.unavailable(unknownBefore)
			return
		case found.IP.IsValid():
			result.Address = found.IP
			return
		default:
			result.unavailable(nodeWithoutIP)
			return
		}
	}
	result.miss(unknown)
}

// nodePointer returns a name that leads to the node and no other, or "".
func (v *View) nodePointer(cluster int, node *catalog.Node) string {
	where := v.options.PerCluster[cluster].Name
	if cluster == HomeIndex && v.options.Localities[""] == v.options.Localities[Home] {
		where = ""
	}
	for _, label := range [...]string{node.Name, node.ID} {
		var result Result
		result.Name.ID, result.Name.Where = label, where
		v.findNode(&result)
		for i := range v.options.Forward {
			if name := v.options.Forward[i].NodeName(label, where); name != "" && result.Address == node.IP {
				return name
			}
		}
	}
	return ""
}
