package view

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// findPointers finds the nodes and then the services at an address, or whether a prefix has any.
func (v *View) findPointers(result *Result, fallsThrough bool) {
	var (
		nodes, services []string
		exists          bool
		unknown         *Reason
	)
	prefix := result.Name.Network()
	for i := range v.Clusters {
		cluster := &v.Clusters[i]
		// Most addresses in a shared reverse zone are not ours, and another
		// cluster's outage must not keep them from falling through.
		if i == HomeIndex || !fallsThrough {
			unknown = cmp.Or(unknown, v.addressesUnknown(cluster, true, fallsThrough))
		}
		if cluster.Unusable != nil {
			continue
		}
		ownNodes, ownServices := v.nodePointers(i, prefix), v.servicePointers(i, prefix)
		if len(ownNodes)+len(ownServices) > 0 {
			exists, result.Reason = true, cmp.Or(result.Reason, cluster.Stale)
		}
		nodes, services = append(nodes, ownNodes...), append(services, ownServices...)
	}
	if virtual, known := v.virtualPointers(prefix); len(virtual) > 0 {
		exists, services = true, append(services, virtual...)
	} else if !known {
		unknown = cmp.Or(unknown, virtualNotReady)
	}
	slices.Sort(nodes)
	slices.Sort(services)
	result.Pointers = slices.DeleteFunc(slices.Compact(append(nodes, services...)), func(name string) bool { return name == "" })
	if !exists {
		result.Reason = v.Home().Stale
		result.miss(unknown)
	}
}

// nodePointers and servicePointers give "" for what has no name, and once for a prefix that holds anything.
func (v *View) nodePointers(cluster int, prefix netip.Prefix) (pointers []string) {
	if !v.options.NodeNames {
		return nil
	}
	for node := range v.Clusters[cluster].NodesIn(prefix) {
		if !prefix.IsSingleIP() {
			return []string{""}
		}
		pointers = append(pointers, v.nodePointer(cluster, node))
	}
	return pointers
}

func (v *View) servicePointers(cluster int, prefix netip.Prefix) (pointers []string) {
	where := ""
	if cluster != HomeIndex {
		where = v.options.PerCluster[cluster].Name
	}
	for key := range v.Clusters[cluster].ServicesIn(prefix) {
		if !prefix.IsSingleIP() {
			return []string{""}
		}
		pointers = append(pointers, v.options.Forward.MainForm(names.Selector{Namespace: key.Namespace, Service: key.Service, Where: where}))
	}
	return pointers
}
