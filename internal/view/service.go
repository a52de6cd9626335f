package view

import (
	"github.com/corednsnomad/coredns-nomad/internal/catalog"
)

// Service is what all clusters have for one service, or one of its tags.
type Service struct {
	Name VirtualName
	// Instances has every registration, whatever its state.
	Instances []*catalog.Instance
	// Reachable has those in the clusters of the default locality.
	Reachable []*catalog.Instance
	// Set is what the plain name gives, through the default locality, and Served its members.
	Set    *catalog.Set
	Served []catalog.Member
	// ServedFrom lists the clusters of those.
	ServedFrom []int
	// UnknownIn lists the clusters that cannot say what has become of the instances that they had.
	UnknownIn []int
	// MayBeHidden is set if no cluster has an instance, but one may have some that we have never seen.
	MayBeHidden bool
	// Ageing is set if the service is stale on its own, so that time may change the rest.
	Ageing bool
}

// Service looks up what a virtual name stands for.
func (v *View) Service(name VirtualName) Service {
	found, plain := Service{Name: name}, v.findPlain(name)
	if plain.Set != nil {
		found.Set, found.Served = plain.Set, plain.Set.Members.Slice()
	}
	served := make(map[*catalog.Instance]bool, len(found.Served))
	for _, member := range found.Served {
		served[member.Instance] = true
	}
	unknown := plain.Presence == Unknown || plain.UnknownTier != nil
	for i, cluster := range v.Clusters {
		listing, serves, first := v.List(i, plain.Name.Selector), false, len(found.Instances)
		for _, instance := range listing.Instances {
			found.Instances = append(found.Instances, instance)
			serves = serves || served[instance]
		}
		if v.route("").includes(i) {
			found.Reachable = append(found.Reachable, found.Instances[first:]...)
		}
		if serves {
			found.ServedFrom = append(found.ServedFrom, i)
		}
		if unknown && !listing.ConfirmsRemovals() {
			found.UnknownIn = append(found.UnknownIn, i)
		}
		found.Ageing = found.Ageing || listing.Stale != cluster.Stale
	}
	found.MayBeHidden = unknown && len(found.Instances) == 0
	return found
}
