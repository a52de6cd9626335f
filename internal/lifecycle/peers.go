package lifecycle

import (
	"context"
	"fmt"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// peersConflict refuses two stanzas that would each take some of the calls to one address.
func peersConflict(a, b *config.Config) error {
	shareClusters := clusterSpecOf(a, view.HomeIndex).Equal(clusterSpecOf(b, view.HomeIndex)) && slices.Equal(a.Resolvers, b.Resolvers)
	if a.Peers.Listen.IsValid() && a.Peers.Listen == b.Peers.Listen && !shareClusters {
		return fmt.Errorf("another block listens for peers at %s: expected the same zones, clusters and peers in both, "+
			"or an address for each", a.Peers.Listen)
	}
	return nil
}

// buildPeers gives each block the group that feeds its clusters, unless they came with one.
// It runs and is shared as a part of the home cluster.
func buildPeers(g *Generation) error {
	for _, b := range g.blocks {
		if !b.Peers.IsSet() {
			continue
		}
		home := b.home()
		if home.group == nil {
			if err := b.buildGroup(home); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *Block) buildGroup(home *cluster) error {
	job, account := b.Peers.Job, memory.Open(memory.Peers, shareOf(memory.Peers), Log)
	home.closers = append(home.closers, account.Close)
	options := peers.Options{
		Service: b.Peers.Service,
		Hubs:    b.Peers.Hubs,
		Node:    b.LocalNode.ID,
		Secrets: secret.Options{File: b.Peers.KeyFile, Log: Log},
		Job:     job,
		Choose: func(ctx context.Context, key registry.Key, most int) ([]registry.Registration, error) {
			return home.client.ChooseInJob(ctx, key, job, most)
		},
		Memory:   account,
		Dial:     peers.DialFrom(b.Peers.Listen.Addr()),
		Interner: registry.NewInterner(),
		Log:      Log,
	}
	if b.Peers.KeyVariable != "" {
		options.Secrets.Variable = nomadapi.Item{Client: home.client, Namespace: b.Peers.Service.Namespace, Path: b.Peers.KeyVariable, Name: "keys"}
	}
	for _, c := range b.clusters {
		options.Clusters = append(options.Clusters, c.forPeers())
	}
	if b.Peers.Listen.IsValid() {
		listener, err := peers.Listen(b.Peers.Listen)
		if err != nil {
			return fmt.Errorf("peers: %w", err)
		}
		options.Listener = listener
		home.closers = append(home.closers, func() { _ = listener.Close() })
	}
	home.group = peers.New(options)
	home.add(home.group.Run)
	return nil
}

func (c *cluster) forPeers() peers.Cluster {
	fed := peers.Cluster{
		Name:        c.spec.Name,
		Region:      c.spec.Connection.Region,
		Selection:   c.spec.Selection,
		Seed:        c.store.Snapshot().Dump(),
		OnUpdate:    c.apply,
		Watch:       c.watch,
		LeaderIndex: c.client.LeaderIndex,
		Missing:     c.missing,
		Records:     c.memory[memory.Records],
	}
	if c.health != nil {
		fed.Checker = c.health
	}
	return fed
}
