package view

import (
	"cmp"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// demoteAfter is how long another cluster may be out of contact before localities
// prefer the rest. Traffic must have moved by 30 s, and a loss that falls between two
// lists is noticed up to 1.25 s late.
const demoteAfter = 28500 * time.Millisecond

// Freshness is how far some data may be used. Its zero value is for current data.
type Freshness struct {
	// Unusable is set if there is no data, or it is older than max_stale.
	Unusable *Reason
	// Stale is set if the data is usable but no longer follows Nomad.
	Stale   *Reason
	Demoted bool
}

func (v *View) clusterFreshness(cluster int) Freshness {
	status := &v.Clusters[cluster].Status
	switch {
	case !status.Loaded && status.Problem != "":
		return Freshness{Unusable: &Reason{NotReady, "nothing loaded yet: " + status.Problem}}
	case !status.Loaded:
		return Freshness{Unusable: &Reason{NotReady, "nothing loaded yet"}}
	}
	return v.freshnessSince(cluster, status.StaleSince, cmp.Or(status.Problem, "not yet confirmed by Nomad"))
}

// freshnessSince rates data of a cluster that has not followed Nomad since the given time.
func (v *View) freshnessSince(cluster int, since time.Time, why string) Freshness {
	if since.IsZero() {
		return Freshness{}
	}
	age := v.at.Sub(since)
	if limit := v.options.PerCluster[cluster].MaxStale; limit != 0 && age >= limit {
		return Freshness{Unusable: &Reason{Expired, "the data is older than max_stale: " + why}}
	}
	// An outage of the home cluster's servers must not move traffic.
	return Freshness{Stale: &Reason{Stale, why}, Demoted: cluster != HomeIndex && age >= demoteAfter}
}

// withService adds the age of a service that stopped following Nomad on its own.
func (v *View) withService(cluster int, staleSince time.Time) Freshness {
	whole := &v.Clusters[cluster].Freshness
	own := v.freshnessSince(cluster, staleSince, "the service cannot be read from Nomad")
	return Freshness{cmp.Or(whole.Unusable, own.Unusable), cmp.Or(whole.Stale, own.Stale), whole.Demoted || own.Demoted}
}

// nextTransition returns when the cluster, or one of its services, is next demoted or expires.
func (v *View) nextTransition(cluster int) (next time.Time) {
	snapshot := v.Clusters[cluster].Snapshot
	for _, limit := range [...]time.Duration{demoteAfter, v.options.PerCluster[cluster].MaxStale} {
		reached := v.at.Add(-limit)
		for _, since := range [...]time.Time{snapshot.Status.StaleSince, snapshot.FirstStale(reached.Add(time.Nanosecond))} {
			if since.After(reached) {
				next = registry.Earlier(next, since.Add(limit))
			}
		}
	}
	return next
}
