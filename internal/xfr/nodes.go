package xfr

import (
	"iter"
	"maps"
	"net/netip"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// nodeNames returns each node's name and ID in each <where>, or the reverse names that
// no service has already brought.
func nodeNames(v *view.View, zone *names.Zone, wheres []string) iter.Seq[string] {
	all := map[string]bool{}
	for _, cluster := range v.Clusters {
		for node := range cluster.Nodes {
			if zone.Style == names.Reverse {
				all[reverseNameOfNode(v, zone, node.IP)] = true
				continue
			}
			for _, where := range append([]string{node.Datacenter}, wheres...) {
				if where == "" || names.IsLabel(where) {
					all[zone.NodeName(node.ID, where)], all[zone.NodeName(node.Name, where)] = true, true
				}
			}
		}
	}
	delete(all, "")
	return maps.Keys(all)
}

func reverseNameOfNode(v *view.View, zone *names.Zone, ip netip.Addr) string {
	for _, cluster := range v.Clusters {
		if !ip.IsValid() || cluster.HasAddress(ip) {
			return ""
		}
	}
	return zone.NameOf(netip.AddrPortFrom(ip, 0))
}
