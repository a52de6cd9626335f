package view

import (
	"cmp"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// findPointers finds the services at an address, or whether a prefix has any.
func (v *View) findPointers(result *Result, fallsThrough bool) {
	prefix, forward := result.Name.Prefix, v.config.Zones.Forward()
	var (
		exists  bool
		unknown *Reason
	)
	for i, cluster := range v.Clusters {
		if cluster.Unusable != nil {
			// Most addresses in a shared reverse zone are not ours, and another
			// cluster's outage must not keep them from falling through.
			if i == config.HomeIndex || !fallsThrough {
				unknown = cmp.Or(unknown, cluster.Unusable)
			}
			continue
		}
		where := ""
		if i != config.HomeIndex {
			where = v.config.Clusters[i].Name
		}
		for key := range cluster.ServicesIn(prefix) {
			exists = true
			result.Reason = cmp.Or(result.Reason, cluster.Stale)
			if !prefix.IsSingleIP() {
				return
			}
			if name := forward.MainForm(names.Selector{Namespace: key.Namespace, Service: key.Service, Where: where}); name != "" {
				result.Pointers = append(result.Pointers, name)
			}
		}
	}
	slices.Sort(result.Pointers)
	result.Pointers = slices.Compact(result.Pointers)
	if !exists {
		result.Reason = v.Home().Stale
		result.miss(unknown)
	}
}
