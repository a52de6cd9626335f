package view

import (
	"cmp"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// findAddress finds a name that spells out its address. It exists only if the address is
// ours: else anyone could have a trusted domain lead to a host of their choice.
func (v *View) findAddress(result *Result, fallsThrough bool) {
	var unknown *Reason
	for i := range v.Clusters {
		cluster := &v.Clusters[i]
		if cluster.Unusable == nil && v.hasAddress(cluster, &result.Name) {
			result.Address, result.Reason = result.Name.Endpoint.Addr(), cluster.Stale
			return
		}
		unknown = cmp.Or(unknown, v.addressesUnknown(cluster, result.Name.Kind == names.HexAddress, fallsThrough))
		result.Reason = cmp.Or(result.Reason, cluster.Stale)
	}
	result.miss(unknown)
}

func (v *View) hasAddress(cluster *Cluster, name *names.Name) bool {
	if name.Kind == names.Endpoint {
		return cluster.HasEndpoint(name.Endpoint, v.options.TTL)
	}
	ip := name.Endpoint.Addr()
	if !cluster.HasAddress(ip) && (!v.options.NodeNames || !cluster.HasNodeAt(ip)) {
		return false
	}
	// The <where> narrows nothing, as in Consul, but the name's ancestors must exist.
	exists, unknown := v.exists(&name.Selector, false)
	return name.Where == "" || exists || unknown != nil
}

// addressesUnknown returns why a cluster may have addresses that we do not know of, or nil.
func (v *View) addressesUnknown(cluster *Cluster, ofNodes, fallsThrough bool) *Reason {
	unknown := cluster.Unusable
	if ofNodes && v.options.NodeNames {
		unknown = cluster.NodesUnknown()
	}
	// What cannot be read may stay so for good, and would hide every address of the next plugin.
	if unknown != nil || fallsThrough {
		return unknown
	}
	return cluster.unreadable(&names.Selector{})
}
