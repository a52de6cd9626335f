package view

import (
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

var otherNamespaceCase = &Reason{Other, "another namespace, which differs only in case, is served in place of the client's"}

// FindShort fills in an empty result for a service, in lower case, of a namespace as Nomad
// spells it. Its address is the virtual one if the zone has those. It returns false if
// there is certainly no such service, so that the name may be somebody else's.
func (v *View) FindShort(result *Result, zone *names.Zone, namespace, service string, addresses bool) bool {
	key := registry.Key{Namespace: names.Fold(namespace), Service: service}
	result.Name.Namespace, result.Name.Service = key.Namespace, key.Service
	if addresses && zone.Virtual {
		result.Name.Kind = names.Virtual
		v.findVirtual(result)
	} else {
		result.Name.Kind = names.Instances
		if v.findInstances(result); result.Set != nil && addresses {
			v.completeAddresses(result)
		}
	}
	spelled, registered := v.Home().NamespaceAsSpelled(key)
	if registered && spelled != namespace {
		*result = Result{}
		result.unavailable(otherNamespaceCase)
	}
	return registered || result.Presence != Absent
}

// IsNode reports whether an address is that of a node of the home cluster, or of an instance of its peers' service.
func (v *View) IsNode(ip netip.Addr, peers registry.Key) bool {
	home := v.Home()
	return home.HasNodeAt(ip) || slices.Contains(slices.Collect(home.ServicesIn(netip.PrefixFrom(ip, ip.BitLen()))), peers)
}
