package lifecycle

import (
	"context"
	"fmt"
	"reflect"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/feed"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// A successor keeps the lease, so a reload neither interrupts the heartbeat nor makes a second writer.
var publishers = exclusive[leaseKey, *publish.Publisher]{inherit: (*publish.Publisher).Inherit, release: (*publish.Publisher).Release}

// leaseKey is the same for publish blocks that take part in the same lease.
type leaseKey struct {
	zone, owner, target string
	dryRun              bool
}

func leaseKeyOf(block *config.Publish) leaseKey {
	return leaseKey{block.Zone, block.Owner, block.Provider.Target, block.DryRun}
}

// publisherSpec is all that decides what a publisher writes.
type publisherSpec struct {
	block   config.Publish
	home    config.Cluster
	reading view.ClusterOptions
}

func publisherSpecOf(stanza *config.Config, block config.Publish) publisherSpec {
	return publisherSpec{block, stanza.Clusters[view.HomeIndex], stanza.PerCluster[view.HomeIndex]}
}

func (s publisherSpec) Equal(other publisherSpec) bool { return reflect.DeepEqual(s, other) }

// publishersConflict refuses two stanzas that would remove each other's records.
func publishersConflict(a, b *config.Config) error {
	for _, ours := range a.Publish {
		for _, theirs := range b.Publish {
			if leaseKeyOf(&ours) == leaseKeyOf(&theirs) && !publisherSpecOf(a, ours).Equal(publisherSpecOf(b, theirs)) {
				return fmt.Errorf("another block publishes in %s as %s with other settings: expected an owner for each", ours.Zone, ours.Owner)
			}
		}
	}
	return nil
}

// publishingHubs keeps the requests to a provider from growing with the cluster.
const publishingHubs = 3

func buildPublishers(g *Generation) error {
	leases := map[leaseKey]struct{}{}
	for _, b := range g.blocks {
		for _, block := range b.Publish {
			leases[leaseKeyOf(&block)] = struct{}{}
		}
	}
	for _, b := range g.blocks {
		group := b.home().group
		for _, block := range b.Publish {
			p := publish.New(publish.Options{
				Settings: block.Settings, Log: Log, Memory: shareOf(memory.Publish) / len(leases),
				Eligible: func() bool { return group == nil || group.AmongFirstHubs(publishingHubs) },
				Provider: block.Provider.Open(block.Zone),
			})
			current := publishers.add(g, leaseKeyOf(&block), p)
			g.run(func(ctx context.Context) { feed.Run(ctx, b.Live, block.Allow, p.Update) })
			b.Status.Publishers = append(b.Status.Publishers, current)
		}
	}
	return nil
}
