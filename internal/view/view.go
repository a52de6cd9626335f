// Package view finds names in the record sets of all clusters, and lists what they
// hold. It tells what is absent from what is unknown, and builds no DNS messages.
package view

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// View is all clusters of a stanza at one instant. It is never modified.
type View struct {
	// Clusters matches Options.PerCluster.
	Clusters []Cluster

	options *Options
	virtual *atomic.Pointer[VirtualAddresses]
	at      time.Time
	// validUntil is when the age of some data next changes an answer, or zero for never.
	validUntil time.Time
}

// Cluster is one cluster's part of a View.
type Cluster struct {
	*catalog.Snapshot
	Freshness
}

// Live gives the views of a stanza's clusters as they change.
type Live struct {
	options *Options
	stores  []*catalog.Store
	latest  atomic.Pointer[View]
	// virtual comes after the first views, since it is itself made from them.
	virtual atomic.Pointer[VirtualAddresses]
}

// NewLive takes a store for each of the stanza's clusters.
func NewLive(options *Options, stores []*catalog.Store) *Live {
	for _, locality := range options.Localities {
		for _, member := range slices.Concat(locality.Tiers...) {
			if member.Node != "" {
				stores[member.Cluster].IndexNode(member.Node)
			}
		}
	}
	return &Live{options: options, stores: stores}
}

// Current returns the view of this instant. It takes no lock.
func (l *Live) Current() *View {
	v := l.latest.Load()
	if v == nil || !l.isCurrent(v) {
		snapshots := make([]*catalog.Snapshot, len(l.stores))
		for i, store := range l.stores {
			snapshots[i] = store.Snapshot()
		}
		v = l.newView(snapshots)
		l.latest.Store(v) // If an older one wins a race, the next caller replaces it.
	}
	return v
}

func (l *Live) isCurrent(v *View) bool {
	for i, store := range l.stores {
		if store.Snapshot() != v.Clusters[i].Snapshot {
			return false
		}
	}
	return v.validUntil.IsZero() || time.Now().Before(v.validUntil)
}

func (l *Live) newView(snapshots []*catalog.Snapshot) *View {
	v := &View{Clusters: make([]Cluster, len(l.stores)), options: l.options, virtual: &l.virtual, at: time.Now()}
	for i, snapshot := range snapshots {
		v.Clusters[i].Snapshot = snapshot
		v.Clusters[i].Freshness = v.clusterFreshness(i)
		v.validUntil = registry.Earlier(v.validUntil, v.nextTransition(i))
	}
	return v
}

// Changes yields the current view, and then another after each change, until ctx ends.
// Changes that come while the loop's body runs are merged. The keys, in lower case, are
// of the services in any cluster that differ from the view before. There are none if only
// a status changed, or only time has passed. For the first view, list all instead.
func (l *Live) Changes(ctx context.Context) iter.Seq2[*View, []registry.Key] {
	return func(yield func(*View, []registry.Key) bool) {
		subscription := catalog.Subscribe(l.stores...)
		defer subscription.Close()
		for {
			l.Current() // Lets go of an old view that no query has replaced.
			snapshots, changed := subscription.Take()
			v := l.newView(snapshots)
			if !yield(v, changed) {
				return
			}
			var outdated <-chan time.Time
			if !v.validUntil.IsZero() {
				outdated = time.After(time.Until(v.validUntil))
			}
			select {
			case <-subscription.Changed:
			case <-outdated:
			case <-ctx.Done():
				return
			}
		}
	}
}

// Home returns the cluster that the stanza's own options describe.
func (v *View) Home() *Cluster { return &v.Clusters[HomeIndex] }
